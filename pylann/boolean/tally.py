"""Counts for any list of tables and circuits: exact where that is possible, and else sampled."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb
from typing import Any, NamedTuple

import numpy as np

from pylann.boolean import bits
from pylann.boolean.batch import stacked
from pylann.boolean.circuits.circuit import Circuit, Function
from pylann.boolean.circuits.exact import SLAB_INPUTS, count_circuit, tabulate
from pylann.boolean.circuits.netlist import BLOCK_INPUTS
from pylann.boolean.circuits.sampled import sample_circuit
from pylann.boolean.counts import Batch, Statistic, count
from pylann.boolean.sampling import Sampling
from pylann.errors import PylannError
from pylann.kernels import Backend

_JOINED_INPUTS = 16


class Tally(NamedTuple):
    """The counts of some functions, each over all its inputs.

    Attributes:
        places: the functions' indices in the list.
        counts: (functions, 2, terms), as `count` gives them, but with each pair once.
        errors: as `sample` gives them, or None if the counts are exact.
    """

    places: list[int]
    counts: np.ndarray
    errors: np.ndarray | None = None


def tally(
    statistic: Statistic,
    functions: Sequence[Function],
    exact: bool | None,
    sampling: Sampling,
    backend: Backend,
    threads: int | None,
) -> Iterator[Tally]:
    """Count together the tables of one size, and a netlist's outputs that read the same inputs."""
    if not (exact is None or isinstance(exact, bool | np.bool_)):
        raise PylannError(f"exact must be None, True or False, not {exact!r}")
    sampling, advice = sampling.checked(), "leave out exact=True (--exact)"
    for netlist, inputs, support, places in _groups(functions, exact, advice, backend):
        members: list[Any] = [functions[place] for place in places]
        if netlist is None:
            counts = count(statistic, stacked(members), backend, threads)
            yield Tally(places, counts >> 1 if statistic == "pairs" else counts)
            continue
        outputs = [member.output for member in members]
        if support is None:
            arguments = statistic, netlist, outputs, inputs, sampling, backend, threads
            yield Tally(places, *sample_circuit(*arguments))
            continue
        counts = count_circuit(statistic, netlist, outputs, support, backend, threads)
        if statistic == "pairs":
            counts >>= 1
        if len(support) < inputs and statistic != "ones":
            rows = np.full(len(outputs), 1 << len(support))
            if len(netlist.literals(outputs)) > 1:
                rows = count_circuit("ones", netlist, outputs, support, backend, threads)[:, 1, 0]
            if statistic == "pairs":
                unread = inputs - len(support)
                counts = np.stack([widen(counts, rows, unread, d) for d in (1, 2)], 2)
            else:  # Only the shares matter, and an input that is not read has none.
                read, counts = counts, np.zeros((len(counts), 2, inputs), np.int64)
                counts[:, 1] = rows[:, None]
                counts[:, :, list(support)] = read
        yield Tally(places, counts)


def batches(
    functions: Sequence[Function], backend: Backend, threads: int | None
) -> Iterator[tuple[list[int], Batch]]:
    """Some functions' places in the list, and their whole tables over the inputs that they read."""
    advice = "take only C1 and C2, from boolean.complexity or without --distance"
    for netlist, _, support, places in _groups(functions, True, advice, backend):
        members: list[Any] = [functions[place] for place in places]
        if netlist is None:
            yield places, stacked(members)
            continue
        height = 1 << max(SLAB_INPUTS - len(support), 0)
        for first in range(0, len(places), height):
            outputs = [member.output for member in members[first : first + height]]
            tables = tabulate(netlist, outputs, support, backend, threads)
            yield places[first : first + height], tables


def _groups(
    functions: Sequence[Function], exact: bool | None, advice: str, backend: Backend
) -> list[tuple[Any, int, Any, list[int]]]:
    """(netlist, N, support, places). Tables have no netlist, and what is sampled no support."""
    groups: dict[tuple[Any, int, Any], list[int]] = defaultdict(list)
    for place, f in enumerate(functions):
        netlist, support = None, None
        if isinstance(f, Circuit):
            netlist = f.netlist
            if exact is None or exact:
                support = _support(f, backend)
            if support and len(support) > bits.MAX_INPUTS:
                if exact:
                    name = repr(f.name) if f.name else f"output {f.output}"
                    raise PylannError(
                        f"{name} depends on {len(support):,} inputs, but exact counts stop at "
                        f"{bits.MAX_INPUTS}: to sample it, {advice}"
                    )
                support = None
        groups[netlist, f.inputs, support].append(place)
    # A large table of twice the size costs less than simulating the shared gates again.
    for netlist, inputs, support in sorted(groups, key=lambda key: -len(key[2] or ())):
        if support and len(support) > _JOINED_INPUTS and (netlist, inputs, support) in groups:
            for smaller in combinations(support, len(support) - 1):
                groups[netlist, inputs, support] += groups.pop((netlist, inputs, smaller), [])
    return [(*key, places) for key, places in groups.items()]


def _support(circuit: Circuit, backend: Backend) -> tuple[int, ...]:
    if circuit.inputs <= BLOCK_INPUTS:  # All rows cost no more than some.
        return tuple(range(circuit.inputs))
    return tuple(np.flatnonzero(circuit.netlist.reach(circuit.output, backend)).tolist())


def widen(pairs: np.ndarray, rows: np.ndarray, unread: int, distance: int) -> np.ndarray:
    """(functions, 2): the differing and known pairs at a distance, once unread inputs are added.

    `pairs` are (functions, 2, distances from 1), in tables that have `rows` known rows. Each
    unread input doubles a table, and any part of the distance may lie in those inputs.
    """
    wide = np.zeros((len(pairs), 2), object)
    wide[:, 1] = rows.astype(object) * (comb(unread, distance) << unread >> 1)
    for own in range(1, min(distance, pairs.shape[2]) + 1):
        wide += pairs[..., own - 1].astype(object) * (comb(unread, distance - own) << unread)
    return wide
