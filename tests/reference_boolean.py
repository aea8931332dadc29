"""The Boolean measure counted pair by pair, as its definition reads."""

from itertools import combinations

import numpy as np


def flip_counts(values, care, mask):
    """(differing, known) among the pairs of rows that differ in just the bits of `mask`."""
    values = np.asarray(values)
    care = np.ones(len(values), bool) if care is None else np.asarray(care, bool)
    other = np.arange(len(values)) ^ mask
    known = care & care[other]
    return int((known & (values != values[other])).sum()) // 2, int(known.sum()) // 2


def input_count(values):
    return len(values).bit_length() - 1


def pair_counts(values, care, distance):
    """(differing, known) among the pairs of rows at a Hamming distance."""
    flips = combinations(range(input_count(values)), distance)
    counts = [flip_counts(values, care, sum(1 << bit for bit in flip)) for flip in flips]
    return sum(count[0] for count in counts), sum(count[1] for count in counts)


def share(differing, known):
    return differing / known if known else np.nan


def sensitivity(values, care, distance):
    return share(*pair_counts(values, care, distance)) if distance <= input_count(values) else 0.0


def activities(values, care):
    bits = reversed(range(input_count(values)))
    return np.array([share(*flip_counts(values, care, 1 << bit)) for bit in bits])
