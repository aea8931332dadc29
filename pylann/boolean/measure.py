"""The complexity of Boolean functions (Franco, Jerez and Bravo, 2005), and its relatives."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pylann.boolean.batch import as_batch, as_functions
from pylann.boolean.bits import require_measurable
from pylann.boolean.callables import calling
from pylann.boolean.circuits.circuit import Circuit, Function
from pylann.boolean.circuits.netlist import MAX_INPUTS
from pylann.boolean.counts import Batch, Statistic, count
from pylann.boolean.results import Complexity, Shares
from pylann.boolean.sampling import SAMPLES, Sampling, sample_function
from pylann.boolean.spectrum import pairs_by_distance
from pylann.boolean.tally import Tally, batches, tally, widen
from pylann.errors import whole_number
from pylann.kernels import Backend, select, thread_count


def complexity(
    table: Any,
    *,
    exact: bool | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
    axis: int = -1,
    backend: str = "auto",
    threads: int | None = None,
) -> Complexity:
    """Measure the complexity C = C1 + C2 of one Boolean function, or of each in a batch.

    Take the pairs of rows of the truth table that differ in one input. C1 is the fraction of them
    whose values differ, and C2 is the same for two inputs (Franco et al. 2005). A pair with a
    don't-care is left out.

    Args:
        table: one function, as its 2**N values, a `TruthTable`, a `Circuit`, a CANA node or a
            boolforge function. Or a batch: a list of those, a network of CANA or boolforge, or an
            array of (functions, 2**N).
        exact: by default, a circuit is sampled only if it depends on more than 32 inputs. True
            refuses those, and False samples every circuit. A truth table is always counted.
        samples: how many random rows to sample.
        seed: the same seed gives the same rows.
        axis: the axis of an array that runs over the rows of a table.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
        threads: how many CPU threads to use; by default all cores.

    Returns:
        C1, C2 and their `total`, which is C. For a batch, each is an array of (functions,).

    Examples:
        >>> from pylann import boolean
        >>> boolean.complexity([0, 1, 1, 0])
        Complexity(c1=1.0, c2=0.0, total=1.0)
        >>> boolean.complexity([[0, 1, 1, 0], [0, 0, 0, 1]]).c2
        array([0. , 0.5])
    """
    chosen = select(backend)
    if (functions := as_functions(table, axis)) is None:
        return _of_batch(_batch_for(chosen, table, axis, threads), chosen, threads)
    tallies = tally("pairs", functions, exact, Sampling(samples, seed), chosen, threads)
    return _of_tallies(list(tallies), [f.inputs for f in functions], isinstance(table, Circuit))


def estimate(
    function: Any,
    inputs: int,
    *,
    samples: int = SAMPLES,
    seed: int = 0,
    threshold: float | None = None,
) -> Complexity:
    """Estimate the complexity of a vectorised Python function or a torch module, by sampling.

    Args:
        function: from (rows, inputs) of 0 and 1 to a value for each row, as for
            `TruthTable.from_function`.
        inputs: N, which may be far above 32. The function is run on N + 1 rows for each sample.
        samples: how many random rows to sample.
        seed: the same seed gives the same rows.
        threshold: for a function that gives real values, such as logits: those above it are true.

    Returns:
        C1, C2 and their total, with standard errors.

    Examples:
        >>> from pylann import boolean
        >>> majority = boolean.estimate(lambda x: x.sum(axis=1) > 50, inputs=101)
        >>> round(majority.c1, 2), round(majority.c1_error, 3)
        (0.08, 0.002)
    """
    inputs = whole_number(inputs, "inputs", 1, MAX_INPUTS)
    with calling(function, threshold) as packed:
        counts, errors = sample_function(packed, inputs, Sampling(samples, seed).checked())
    return _of_tallies([Tally([0], counts, errors)], [inputs], single=True)


def _batch_for(backend: Backend, table: Any, axis: int, threads: int | None) -> Batch:
    if packed := backend.arrays.packed_truth_values(table, axis):
        words, inputs, shape = packed
        require_measurable(inputs)
        return Batch(words, None, inputs, shape)
    return as_batch(table, axis, threads)


def _of_batch(batch: Batch, backend: Backend, threads: int | None) -> Complexity:
    twice, shape, inputs = count("pairs", batch, backend, threads), batch.shape, batch.inputs
    more: tuple[Any, ...] = (inputs,)
    if shape:
        twice >>= 1
        differing1, differing2, known1, known2 = np.moveaxis(twice.reshape(*shape, 4), -1, 0)
        more = np.full(shape, inputs), np.ones(shape, bool), *np.zeros((3, *shape))
    else:
        differing1, differing2, known1, known2 = [n >> 1 for n in twice.ravel().tolist()]
    c1 = _share(differing1, known1) if inputs >= 1 else differing1 * 0.0
    c2 = _share(differing2, known2) if inputs >= 2 else differing2 * 0.0
    return Complexity(c1, c2, c1 + c2, (differing1, differing2), (known1, known2), *more)


def _of_tallies(tallies: list[Tally], sizes: list[int], single: bool) -> Complexity:
    found, inputs = np.concatenate([each.counts for each in tallies]), np.array(sizes)
    if found.dtype == object and found.max() < 2**53:  # Else only Python's ints divide exactly.
        found = found.astype(np.int64)
    counts, errors = np.empty_like(found), np.zeros((3, len(sizes)))
    counts[[place for each in tallies for place in each.places]] = found
    exact = np.ones(len(sizes), bool)
    for places, _, error in tallies:
        if error is not None:
            exact[places], errors[:, places] = False, error.T
    c1, c2 = np.where(inputs >= [[1], [2]], _share(counts[:, 0], counts[:, 1]).T, 0.0)
    figures = [c1, c2, c1 + c2, *counts.reshape(-1, 4).T, inputs, exact, *errors]
    c1, c2, total, d1, d2, k1, k2, *more = [f.item() for f in figures] if single else figures
    return Complexity(c1, c2, total, (d1, d2), (k1, k2), *more)


def sensitivity(
    table: Any,
    distance: int | Iterable[int],
    *,
    axis: int = -1,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """Measure Cd, the chance that flipping d inputs flips the output.

    Pairs of rows with a don't-care are left out. It is always exact, so a circuit may depend on at
    most 32 inputs.

    Args:
        table: one function or a batch, as for `complexity`.
        distance: d, at least 1, or several distances, which cost no more than one.
        axis: the axis of an array that runs over the rows of a table.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
        threads: how many CPU threads to use; by default all cores.

    Returns:
        A float, or an array of (functions,) for a batch. Several distances add a last axis.

    Examples:
        >>> from pylann import boolean
        >>> boolean.sensitivity([0, 1, 1, 0, 1, 0, 0, 1], 3)
        1.0
        >>> boolean.sensitivity([0, 1, 1, 0, 1, 0, 0, 1], range(1, 5))
        array([1., 0., 1., 0.])
    """
    several = np.iterable(distance)
    wanted: Any = distance if several else [distance]
    distances = [whole_number(d, "distance", 1) for d in wanted]
    chosen = select(backend)
    if (functions := as_functions(table, axis)) is None:
        batch = _batch_for(chosen, table, axis, threads)
        shares = _sensitivities(batch, batch.inputs, distances, chosen, threads)
        shape = batch.shape
    else:
        shares = np.empty((len(functions), len(distances)))
        for places, batch in batches(functions, chosen, threads):
            inputs = functions[places[0]].inputs
            shares[places] = _sensitivities(batch, inputs, distances, chosen, threads)
        shape = () if isinstance(table, Circuit) else (len(functions),)
    shares = shares.reshape(*shape, len(distances))
    return shares if several else shares[..., 0] if shape else shares.item()


def _sensitivities(
    batch: Batch, inputs: int, distances: list[int], backend: Backend, threads: int | None
) -> np.ndarray:
    """(functions, distances), for functions of `inputs` inputs that read only the batch's."""
    if batch.inputs > 2 and any(2 < d <= inputs for d in distances):
        on_host = batch._replace(words=backend.arrays.get(batch.words).view(np.uint64))
        pairs = np.stack(pairs_by_distance(on_host, thread_count(threads)), 1)
    else:
        pairs = count("pairs", batch, backend, threads) >> 1
    rows = count("ones", batch, backend, threads)[:, 1, 0] if inputs > batch.inputs else None
    shares = np.zeros((len(pairs), len(distances)))
    for index, d in enumerate(distances):
        if d <= inputs:
            found = (
                pairs[..., d - 1] if rows is None else widen(pairs, rows, inputs - batch.inputs, d)
            )
            shares[:, index] = _share(found[:, 0], found[:, 1])
    return shares


def activities(
    table: Any,
    *,
    exact: bool | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
    axis: int = -1,
    backend: str = "auto",
    threads: int | None = None,
) -> Any:
    """Measure each input's influence: the chance that flipping it alone flips the output.

    Args:
        table: one function or a batch, as for `complexity`.
        exact: whether to count or to sample a circuit, as for `complexity`.
        samples: how many random rows to sample.
        seed: the same seed gives the same rows.
        axis: the axis of an array that runs over the rows of a table.
        backend: which kernels to run: "auto", "cuda", "cpp" or "numba".
        threads: how many CPU threads to use; by default all cores.

    Returns:
        An array of (N,), or of (functions, N) for a batch. Its `exact` says whether it was counted,
        and its `error` has the standard errors. Functions that differ in N give a list of arrays.

    Examples:
        >>> from pylann import boolean
        >>> boolean.activities([0, 0, 0, 1, 0, 0, 1, 1])
        array([0.25, 0.75, 0.25])
    """
    chosen = select(backend)
    if (functions := as_functions(table, axis)) is None:
        batch = _batch_for(chosen, table, axis, threads)
        counts = count("flips", batch, chosen, threads)
        values = _share(counts[:, 0], counts[:, 1]).reshape(*batch.shape, batch.inputs)
        counted = np.ones(batch.shape, bool) if batch.shape else True
        return Shares.of(values, counted, np.zeros(values.shape))
    each = _shares_of("flips", functions, exact, Sampling(samples, seed), chosen, threads)
    if isinstance(table, Circuit):
        return each[0]
    if len(set(map(len, each))) > 1:
        return each
    errors = np.array([one.error for one in each])
    return Shares.of(np.array(each), np.array([one.exact for one in each]), errors)


def biases(
    functions: Sequence[Function],
    exact: bool | None,
    samples: int,
    seed: int,
    backend: str,
    threads: int | None,
) -> list[Shares]:
    """For each function, the one share of its known rows that are 1."""
    return _shares_of("ones", functions, exact, Sampling(samples, seed), select(backend), threads)


def _shares_of(statistic: Statistic, functions: Sequence[Function], *settings: Any) -> list[Shares]:
    """Each function's shares. The settings are those of `tally`."""
    each = {}
    for places, counts, errors in tally(statistic, functions, *settings):
        shares = _share(counts[:, 0], counts[:, 1])
        found = np.zeros(shares.shape) if errors is None else errors
        for place, values, error in zip(places, shares, found, strict=True):
            each[place] = Shares.of(values, errors is None, error)
    return [each[place] for place in range(len(functions))]


def _share(differing: Any, known: Any) -> Any:
    if isinstance(known, int):
        return differing / known if known else math.nan
    if known.dtype == object:  # Python's ints, which may be too long for a float.
        return np.frompyfunc(_share, 2, 1)(differing, known).astype(float)
    with np.errstate(invalid="ignore"):
        return differing / known
