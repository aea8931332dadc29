"""Other libraries' names, calls and numbers on pylann's kernels. Only the import changes."""

import math
from abc import ABCMeta
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any, NoReturn, Self

import numpy as np

from pylann import boolean
from pylann.boolean.bits import inputs_of
from pylann.boolean.formats.arithmetic import expression_table
from pylann.boolean.packing import as_values
from pylann.errors import PylannError, positive_number, whole_number
from pylann.inputs import real_array
from pylann.lann.refine.density import kde

__all__ = ["BooleanFunction", "BooleanNode", "gaussian_kde", "hamming_comp", "hamming_comp_cum"]


class _NotCovered(PylannError, AttributeError):
    """It is an AttributeError too, so that `hasattr` and `getattr` with a default still work."""


class _DropInClass(ABCMeta):
    def __getattr__(cls, name: str) -> NoReturn:
        raise _not_covered(name, cls)


def _not_covered(what: str, drop_in: Any) -> PylannError:
    return _NotCovered(f"{what} is not covered by pylann's drop-in: use {drop_in._original} for it")


class _DropIn(metaclass=_DropInClass):
    """Names the original for whatever a drop-in lacks."""

    _original = "the original"

    def __getattr__(self, name: str) -> NoReturn:
        raise _not_covered(name, self)


class BooleanNode(_DropIn):
    """A replacement for CANA's `cana.boolean_node.BooleanNode`, for its sensitivities.

    Args:
        id: the node's number. It is only kept as an attribute.
        name: its name. It is only kept.
        k: the number of inputs.
        inputs: the nodes that it reads. They are only kept.
        state: its present value. It is only kept.
        outputs: the 2**k values of the truth table.
        constant: treat the node as constant, so that `c_sensitivity` is 0.
        network: the network that it belongs to. It is only kept.
        verbose: it is only kept.

    Examples:
        >>> from pylann.dropin import BooleanNode
        >>> BooleanNode.from_output_list([0, 0, 0, 1]).activities()
        [0.5, 0.5]
    """

    _original = "CANA's cana.boolean_node.BooleanNode"

    def __init__(
        self,
        id: int = 0,
        name: str = "x",
        k: int = 1,
        inputs: Sequence[int] = (1,),
        state: Any = False,
        outputs: Any = (0, 1),
        constant: bool = False,
        network: Any = None,
        verbose: bool = False,
    ) -> None:
        self.id, self.name, self.k, self.inputs = id, name, k, list(inputs)
        self.network, self.verbose = network, verbose
        self._table = boolean.TruthTable(outputs)
        self._outputs: list[str] | None = None
        if k not in (0, self._table.inputs):  # CANA lets a node with no inputs list any outputs.
            raise PylannError(f"k is {k}, but the outputs are those of {self._table.inputs} inputs")
        values = self._table.values
        self.constant = bool(constant or values.min() == values.max())
        self.state = str(int(values[0] if self.constant else state))
        self._frozen = self.constant or not k

    @classmethod
    def from_output_list(cls, outputs: Any, **labels: Any) -> Self:
        """A node from its 2**k `outputs`. `labels` are the constructor's other arguments."""
        k = inputs_of(len(outputs))
        return cls(k=k, outputs=outputs, **{"inputs": range(1, k + 1), **labels})

    @property
    def outputs(self) -> list[str]:
        """The outputs as "0" and "1". As in CANA, a change to this list changes the node."""
        if self._outputs is None:
            self._outputs = list((self._table.values + ord("0")).tobytes().decode())
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: list[str]) -> None:
        self._outputs = outputs

    def _current(self) -> Any:
        return self._table if self._outputs is None else self._outputs

    def bias(self) -> float:
        """The fraction of the outputs that are 1."""
        return int(boolean.TruthTable(self._current()).values.sum()) / 2**self.k

    def activities(self) -> list[float]:
        """Each input's influence. As in CANA, a node with no inputs has one activity, of 1."""
        if not self.k:
            return [1.0]
        return boolean.activities(self._current()).tolist()

    def sensitivity(self, norm: bool = False) -> float:
        """The sum of the activities, or with `norm` their mean."""
        if not self.k:
            return 1.0
        c1 = boolean.complexity(self._current()).c1
        return c1 if norm else c1 * self.k

    def c_sensitivity(self, c: int, mode: str = "default", max_k: int = 0) -> float:
        """The chance that flipping `c` inputs flips the output.

        With `mode="forceK"` they are drawn from `max_k` inputs, of which the node reads k.
        """
        c = whole_number(c, "c")
        if self._frozen or not c:
            return 0.0
        if mode != "forceK":
            return boolean.sensitivity(self._current(), c)
        max_k = whole_number(max_k, "max_k", max(self.k, c))
        own = range(1, min(c, self.k) + 1)
        draws = [math.comb(self.k, d) * math.comb(max_k - self.k, c - d) for d in own]
        chances = [count / math.comb(max_k, c) for count in draws]
        return float(boolean.sensitivity(self._current(), own) @ chances)


class BooleanFunction(_DropIn):
    """A replacement for boolforge's `BooleanFunction`, whose sensitivities are always exact.

    Args:
        f: the 2**n values of the truth table, or an expression such as "a and not b".
        variables: a label for each input. An expression names its own inputs.
        name: a label for the function.

    Examples:
        >>> from pylann.dropin import BooleanFunction
        >>> BooleanFunction([0, 0, 0, 1]).get_average_sensitivity(normalized=False)
        1.0
    """

    _original = "boolforge.BooleanFunction"

    def __init__(self, f: Any, variables: Sequence[str] | None = None, name: str = "") -> None:
        table = (
            expression_table(f)
            if isinstance(f, str)
            else boolean.TruthTable(f, input_names=variables)
        )
        self.f, self.n, self.name = np.asarray(table), table.inputs, name
        self.variables = np.array(table.input_names or [f"x{i}" for i in range(self.n)], str)

    def __str__(self) -> str:
        return str(self.f)

    def __len__(self) -> int:
        return len(self.f)

    def __getitem__(self, index: Any) -> Any:
        values = self.f[index]
        return values if values.ndim else int(values)

    def _operator(self, *_: Any) -> NoReturn:
        """Not covered."""
        raise _not_covered("calling, changing or combining functions", self)

    __call__ = __setitem__ = __invert__ = __and__ = __or__ = __xor__ = _operator
    __mul__ = __rmul__ = _operator

    @property
    def bias(self) -> float:
        """The fraction of the values that are 1."""
        return int(np.count_nonzero(self.f)) / len(self.f)

    def get_activities(
        self, nsim: int = 10000, exact: bool | None = None, *, rng: Any = None
    ) -> np.ndarray:
        """Each input's influence, (n,). Nothing is sampled: `nsim`, `exact`, `rng` are ignored."""
        return boolean.activities(self.f)

    def get_average_sensitivity(
        self,
        nsim: int = 10000,
        exact: bool | None = None,
        normalized: bool = True,
        *,
        rng: Any = None,
    ) -> float:
        """The mean of the activities, or with `normalized=False` their sum.

        Nothing is sampled, so `nsim`, `exact` and `rng` are ignored.
        """
        c1 = boolean.complexity(self.f).c1
        return c1 if normalized else c1 * self.n


def hamming_comp(inputs_str: Sequence[str], f: Any, h: int) -> float:
    """Ch: the fraction of pairs of rows at Hamming distance h whose outputs differ.

    Args:
        inputs_str: every row of the truth table once, as a string of bits, in any order.
        f: their outputs, as a string, list or array.
        h: the distance, at least 1.

    Examples:
        >>> from pylann.dropin import hamming_comp
        >>> hamming_comp(["11", "00", "01", "10"], "1000", 1)
        0.5
    """
    return boolean.sensitivity(_in_row_order(inputs_str, f), whole_number(h, "h", 1))


def hamming_comp_cum(inputs_str: Sequence[str], f: Any, hh: int) -> float:
    """C1 + ... + Chh: the sum of `hamming_comp` over the distances from 1 to `hh`.

    Args:
        inputs_str: every row of the truth table once, as a string of bits, in any order.
        f: their outputs, as a string, list or array.
        hh: the greatest distance.

    Examples:
        >>> from pylann.dropin import hamming_comp_cum
        >>> hamming_comp_cum(["11", "00", "01", "10"], "1000", 2)
        1.0
    """
    values = _in_row_order(inputs_str, f)
    farthest = min(whole_number(hh, "hh"), inputs_of(len(values)))
    return float(boolean.sensitivity(values, range(1, farthest + 1)).sum())


def _in_row_order(inputs_str: Sequence[str], f: Any) -> np.ndarray:
    values = as_values(f, "f")
    if values.shape not in ((len(inputs_str),), (len(inputs_str), 1)):
        raise PylannError(f"f has shape {values.shape}, for {len(inputs_str):,} inputs")
    inputs = inputs_of(len(values))
    order = np.full(len(values), -1)
    if set(map(type, inputs_str)) <= {str, np.str_} and set(map(len, inputs_str)) == {inputs}:
        digits = as_values("".join(inputs_str), "inputs_str")
        if digits.size == len(values) * inputs:
            rows = digits.reshape(len(values), inputs) @ (1 << np.arange(inputs))[::-1]
            order[rows] = np.arange(len(values))
    if order.min() < 0:
        raise PylannError(f"inputs_str must list every string of {inputs} bits once")
    return values.reshape(-1)[order]


class gaussian_kde(_DropIn):
    """SciPy's `scipy.stats.gaussian_kde`, in one dimension. Call it on points for their density.

    Args:
        dataset: (n,) or (1, n) samples.
        bw_method: "scott" (the default), "silverman", a factor, or a function of this object that
            returns one. The kernel's standard deviation is that factor times the data's.
        weights: not covered, and must be None.

    Examples:
        >>> from pylann.dropin import gaussian_kde
        >>> gaussian_kde([0.0, 1.0, 3.0])([1.0]).round(4)
        array([0.2149])
    """

    _original = "scipy.stats.gaussian_kde"
    d = 1

    def __init__(self, dataset: Any, bw_method: Any = None, weights: None = None) -> None:
        if weights is not None:
            raise PylannError("weights are not covered: use SciPy's gaussian_kde for them")
        self.dataset = _one_row(dataset, "the dataset")
        self.n = self.neff = self.dataset.size
        if not (self.n and -math.inf < self.dataset.min() < self.dataset.max() < math.inf):
            raise PylannError("the dataset needs finite values, of which at least two differ")
        self.set_bandwidth(bw_method)

    def scotts_factor(self) -> float:
        """Scott's bandwidth factor, n^(−1/5)."""
        return self.n**-0.2

    def silverman_factor(self) -> float:
        """Silverman's bandwidth factor, (0.75 n)^(−1/5)."""
        return (0.75 * self.n) ** -0.2

    # Programs override this, in a subclass or on the object, to choose the bandwidth.
    covariance_factor: Callable[..., Any] = scotts_factor

    def set_bandwidth(self, bw_method: Any = None) -> None:
        """Choose the bandwidth anew, by a `bw_method` of the constructor. None keeps the method."""
        if isinstance(bw_method, str) and bw_method in ("scott", "silverman"):
            scott = bw_method == "scott"
            self.covariance_factor = self.scotts_factor if scott else self.silverman_factor
        elif callable(bw_method):
            self.covariance_factor = partial(bw_method, self)
        elif isinstance(bw_method, Real):
            self.covariance_factor = partial(float, bw_method)
        elif bw_method is not None:
            raise PylannError('bw_method must be "scott", "silverman", a number or a function')
        self.factor = positive_number(self.covariance_factor(), "the bandwidth factor")
        self.covariance = np.array([[self.dataset.var(ddof=1) * self.factor**2]])

    _compute_covariance = set_bandwidth  # Private in SciPy, yet widely called after an override.

    def evaluate(self, points: Any) -> np.ndarray:
        """The density, (m,), at `points`: a number, (m,) or (1, m)."""
        bandwidth = math.sqrt(self.covariance[0, 0])
        return kde(self.dataset[0], _one_row(points, "the points")[0], bandwidth, exact=True)

    __call__ = pdf = evaluate


def _one_row(values: Any, what: str) -> np.ndarray:
    row = np.atleast_2d(real_array(values, what)).astype(np.float64, copy=False)
    if row.ndim != 2 or len(row) != 1:
        raise PylannError(f"only one dimension is covered, but {what} has shape {row.shape}")
    return row
