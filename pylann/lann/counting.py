"""From the sites' pieces to the two measures: C, and the number of breakpoints."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from pylann.sites import Site, Structure

Hyperplanes = Sequence[tuple[int, Any]]  # (level, how many one row has there)


def sharing_sites(sites: Sequence[Site], share: str) -> list[list[int]]:
    """Groups of sites that have the same functions. Only "model" puts several in one."""
    groups: dict[Any, list[int]] = {}
    for index, site in enumerate(sites):
        groups.setdefault(site.curve if share == "model" else index, []).append(index)
    return list(groups.values())


def count_breakpoints(groups: Sequence[Sequence[int]], by_site: Sequence[Any]) -> Any:
    """Over distinct functions, from each site's Σ (k − 1) over its own."""
    return sum(by_site[group[0]] for group in groups)


def count_complexity(structure: Structure, share: str, by_site: Sequence[Any]) -> Any:
    """C = d · Σ ln(H + 1) over levels, where H counts one row's hyperplanes; None without a d.

    On a dense chain a level is a layer, and this is Eq. 23 of Hu et al.
    """
    if structure.inputs is None:
        return None
    levels = _by_level(_hyperplanes(structure, share, by_site))
    return structure.inputs * sum(np.log(count + 1.0) for count in levels.values())


def complexity_terms(structure: Structure, share: str, by_site: Sequence[int]) -> list[Any]:
    """Each site's term of C, and last that of the maxima; all None without a d.

    A level's term is divided in proportion to the hyperplanes that each has there.
    """
    parts = _hyperplanes(structure, share, by_site)
    if structure.inputs is None:
        return [None] * len(parts)
    each = {level: np.log(h + 1.0) / (h or 1) for level, h in _by_level(parts).items()}
    return [float(structure.inputs * sum(h * each[level] for level, h in part)) for part in parts]


def _hyperplanes(structure: Structure, share: str, by_site: Sequence[Any]) -> list[Hyperplanes]:
    """Those of each site, and last those of the maxima."""
    parts: list[Hyperplanes] = []
    for site, breakpoints in zip(structure.sites, by_site, strict=True):
        at_a_position = breakpoints * (1 if share == "neuron" else site.neurons)
        parts.append([(level, at_a_position * positions) for level, positions in site.calls])
    return [*parts, structure.maxima]


def _by_level(parts: Sequence[Hyperplanes]) -> Counter[int]:
    levels: Counter[int] = Counter()
    for level, count in chain(*parts):
        levels[level] += count
    return levels
