"""A LANN as the constraints of a mixed-integer linear programme, with one binary a breakpoint.

The breakpoints cut a neuron's proved range into segments. A variable from 0 to 1 says how much of
each segment z covers, and a binary between two neighbours lets the second start only once the first
is full. Neurons that are straight within their range are multiplied out, and get no variable.

Solvers drop small coefficients and have absolute tolerances. So every variable but the inputs and
outputs runs from 0 to 1, whatever the user's units.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import Bounds, LinearConstraint
from scipy.sparse import coo_array

from pylann.errors import PylannError, import_extra
from pylann.lann.analysis.windows import box
from pylann.lann.pieces import Neuron, PieceTable
from pylann.lann.summary import DataSummary
from pylann.lann.verify.bounds import layer_bounds
from pylann.lann.verify.certificate import Certificate
from pylann.lann.verify.proofs import require_no_head
from pylann.network import Network

# Below this share of a neuron's range, a jump at a breakpoint is the rounding of its two lines.
_LEAST_JUMP = 1e-12
# Below this, an output's range nears the absolute gap at which solvers stop.
_LEAST_RANGE = 1e-3


@dataclass(frozen=True, eq=False)
class Milp:
    """The graph of g over a box, as `scipy.optimize.milp` takes it. It has no objective.

    Attributes:
        constraints: a `LinearConstraint`, with the sparse matrix `A` between `lb` and `ub`.
        bounds: the variables' `Bounds`.
        integrality: (variables,): 1 for a binary, and else 0.
        inputs: the numbers of the variables that are g's inputs.
        outputs: the numbers of those that are its outputs.
    """

    constraints: LinearConstraint
    bounds: Bounds
    integrality: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray


class _Programme:
    """Variables and rows, as they are added."""

    def __init__(self) -> None:
        self._variables: list[tuple[float, float, int]] = []
        self._rows: list[tuple[np.ndarray, np.ndarray, float, float]] = []

    def variables(self, low: Any, high: Any, is_binary: bool = False) -> np.ndarray:
        """Add one for each pair of bounds, and return their numbers."""
        first = len(self._variables)
        self._variables += [(a, b, is_binary) for a, b in zip(low, high, strict=True)]
        return np.arange(first, len(self._variables))

    def shares(self, count: int, is_binary: bool = False) -> np.ndarray:
        """Add so many from 0 to 1."""
        return self.variables([0] * count, [1] * count, is_binary)

    def row(
        self, terms: Sequence[tuple[Any, Any]], low: float, high: float, scale: float = 1
    ) -> None:
        """low ≤ Σ coefficients·variables ≤ high, for pairs of those two, all divided by `scale`."""
        coefficients, columns = (np.hstack(part) for part in zip(*terms, strict=True))
        used = coefficients != 0
        self._rows.append((coefficients[used] / scale, columns[used], low / scale, high / scale))

    def result(self, inputs: np.ndarray, outputs: np.ndarray) -> Milp:
        coefficients, columns, low, high = zip(*self._rows, strict=True)
        rows = np.repeat(np.arange(len(low)), list(map(len, columns)))
        places = rows.astype(np.int32), np.concatenate(columns).astype(np.int32)
        shape = len(low), len(self._variables)
        matrix = coo_array((np.concatenate(coefficients), places), shape).tocsr()
        least, most, integrality = np.array(self._variables, np.float64).T
        constraints = LinearConstraint(matrix, low, high)
        return Milp(constraints, Bounds(least, most), integrality.astype(np.int64), inputs, outputs)


def trusted_box(
    network: Network, proof: Certificate | None, data: DataSummary | None, low: Any, high: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The user's box, or else the proof's. It must lie where the LANN's error is known."""
    if proof:
        low, high = proof.low if low is None else low, proof.high if high is None else high
    elif low is None or high is None:
        raise PylannError("a solver needs bounds on the inputs: give low and high")
    ends = box(low, high, network.widths[0], network.inputs.names)
    if proof:
        proof.require_covers(*ends)
    elif data:
        data.require_overlap(*ends)
    return ends


def to_milp(
    network: Network, tables: Sequence[PieceTable], low: np.ndarray, high: np.ndarray, head: bool
) -> Milp:
    """See `LANN.to_milp`."""
    require_no_head(network, head)
    network, programme = network.in_float64(), _Programme()
    ranges = layer_bounds(network, tables, low, high)[:-1]
    if not all(np.isfinite(each).all() for each in ranges):
        raise PylannError("the box is too large for the neurons' ranges to be proved: narrow it")
    # The rows bound the outputs. With bounds of their own past 10⁸, HiGHS returns wrong optima.
    unbounded = np.full(network.widths[-1], np.inf)
    inputs, outputs = programme.variables(low, high), programme.variables(-unbounded, unbounded)
    free = np.flatnonzero(low < high)
    columns = programme.shares(len(free))
    for i, column in zip(free, columns, strict=True):
        width = high[i] - low[i]
        programme.row([(1.0, inputs[i]), (-width, column)], low[i], low[i], width**0.5)

    # A layer's sums are `matrix` times the variables of `columns`, plus `offsets`.
    matrix = network.weights[0][:, free] * (high - low)[free]
    offsets = network.weights[0] @ low + network.biases[0]
    for table, ends, weights, bias in zip(
        tables, ranges, network.weights[1:], network.biases[1:], strict=True
    ):
        (slopes, levels, spans), heights = np.zeros((3, len(table))), np.full(len(table), -1)
        for j, (least, most) in enumerate(ends.T):
            neuron = table[j].between(least, most)
            if len(neuron.breakpoints):
                z = (matrix[j], columns), offsets[j]
                heights[j], levels[j], spans[j] = _add_neuron(programme, neuron, least, most, *z)
            else:
                slopes[j], levels[j] = neuron.slopes[0], neuron.intercepts[0]
        matrix = np.hstack([(weights * slopes) @ matrix, (weights * spans)[:, heights >= 0]])
        offsets = weights @ (slopes * offsets + levels) + bias
        columns = np.append(columns, heights[heights >= 0])
    for output, coefficients, offset in zip(outputs, matrix, offsets, strict=True):
        if 0 < (reach := abs(coefficients).sum()) < _LEAST_RANGE and reach > 1e-9 * abs(offset):
            warnings.warn(
                f"output {output - len(low)} varies by {reach:.2g} at most, and a solver takes so "
                "little for nothing: divide it by that in your objective and constraints",
                stacklevel=3,
            )
        scale = abs(coefficients).max(initial=0) ** 0.5 or 1
        programme.row([(1.0, output), (-coefficients, columns)], offset, offset, scale)
    return programme.result(inputs, outputs)


def _add_neuron(
    programme: _Programme, neuron: Neuron, low: float, high: float, terms: Any, offset: float
) -> tuple[int, float, float]:
    """For z = terms + offset: a variable v, and the numbers that make ℓ(z) = least + span·v."""
    z = np.concatenate([[low], neuron.breakpoints, [high]])
    starts, ends = (neuron.slopes * side + neuron.intercepts for side in (z[:-1], z[1:]))
    least, span = np.min([starts, ends]), np.ptp([starts, ends])
    jumps = starts[1:] - ends[:-1]
    jumps[abs(jumps) <= _LEAST_JUMP * span] = 0
    (height,), covered = programme.shares(1), programme.shares(len(starts))
    is_past = programme.shares(len(jumps), is_binary=True)
    programme.row([terms, (-np.diff(z), covered)], low - offset, low - offset, high - low)
    rises = [(span, height), (starts - ends, covered), (-jumps, is_past)]
    programme.row(rises, starts[0] - least, starts[0] - least, span or 1)
    for before, binary, after in zip(covered, is_past, covered[1:], strict=False):
        programme.row([(1.0, before), (-1.0, binary)], 0, np.inf)
        programme.row([(1.0, binary), (-1.0, after)], 0, np.inf)
    return height, least, span


def to_pyomo(milp: Milp) -> Any:
    """See `LANN.to_pyomo`."""
    pyomo = import_extra("pyomo.environ", "pyomo", "to_pyomo")
    block, matrix = pyomo.Block(concrete=True), milp.constraints.A
    ours = np.arange(len(milp.inputs) + len(milp.outputs), len(milp.integrality))
    variables = []
    for name, numbers in {"inputs": milp.inputs, "outputs": milp.outputs, "shares": ours}.items():
        block.add_component(name, added := pyomo.Var(range(len(numbers))))
        variables += added.values()
    facts = (each.tolist() for each in (milp.bounds.lb, milp.bounds.ub, milp.integrality))
    for variable, low, high, is_binary in zip(variables, *facts, strict=True):
        variable.domain, variable.bounds = pyomo.Binary if is_binary else pyomo.Reals, (low, high)
        variable.value = None if low < high else low  # A solver skips one that is in no row.
    block.rows = pyomo.ConstraintList()
    for row, (low, high) in enumerate(zip(milp.constraints.lb, milp.constraints.ub, strict=True)):
        some = slice(*matrix.indptr[row : row + 2])
        terms = zip(matrix.data[some].tolist(), matrix.indices[some], strict=True)
        total = pyomo.quicksum(coefficient * variables[column] for coefficient, column in terms)
        block.rows.add(total == float(low) if low == high else total >= float(low))
    return block
