"""A fully connected network as plain arrays (Eq. 1 and 2 of Hu et al. 2020)."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.activations import Activation, as_curve
from pylann.errors import PylannError
from pylann.export.layers import HeadOperation, Layer, named_head
from pylann.export.onnx import to_onnx
from pylann.export.torch import to_torch
from pylann.files import FilePath
from pylann.frames import by_name
from pylann.inputs import (
    Inputs,
    is_lone_row,
    real_array,
    require_same_axes,
    rounded,
    shaped_as_rows,
)
from pylann.notebook import html_tables

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Network:
    """A dense chain: fully connected layers in a row, with an activation after each but the last.

    `as_network` reads one from a trained model, or you can give the weights yourself. It cannot be
    changed. Each argument becomes an attribute.

    Args:
        weights: an (outputs, inputs) matrix for each layer. They are copied. The network computes
            in float64 if any of them has that type, and otherwise in float32.
        biases: an (outputs,) vector for each layer, or None for a layer that has none.
        activations: one for all hidden layers, or a list with one for each. Each is a name, a torch
            module, or a continuous function that acts on each value of an array or a tensor. The
            attribute holds their names.
        head: what followed the last layer in the original model, such as "softmax". Calling the
            network stops before it.
        head_steps: how an export rebuilds a head that is more than one name. Each entry is (an
            activation or softmax,), ("select", indices), or "mul", "add", "maximum" or "minimum"
            with one number or one for each output.
        folded: notes on what a reader folded into the weights, such as batch normalisation.
        left_out: notes on what else the original model holds.
        assumed: notes on what the source could not show, and was taken on the user's word.
        inputs: the names, shape and type that the model gives its inputs.

    Attributes:
        curves: each hidden layer's activation, with its `function` and `slope`.

    Examples:
        >>> import pylann
        >>> from pylann.network import Network
        >>> net = pylann.Network([[[1.0], [2.0]], [[1.0, -1.0]]], [[0.0, 0.0], [0.5]], "tanh")
        >>> net
        Network(1-2-1, tanh, float64)
        >>> net([[0.0]])
        array([[0.5]])
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    curves: tuple[Activation, ...]
    head: str | None
    head_steps: tuple[HeadOperation, ...]
    folded: tuple[str, ...]
    left_out: tuple[str, ...]
    assumed: tuple[str, ...]
    inputs: Inputs

    def __init__(
        self,
        weights: Sequence[Any],
        biases: Sequence[Any],
        activations: Any = (),
        *,
        head: str | None = None,
        head_steps: Sequence[Sequence[Any]] = (),
        folded: Sequence[str] = (),
        left_out: Sequence[str] = (),
        assumed: Sequence[str] = (),
        inputs: Inputs | None = None,
    ) -> None:
        matrices, vectors = _checked_layers(weights, biases)
        hidden = len(matrices) - 1
        is_list = isinstance(activations, list | tuple)
        if is_list and len(activations) != hidden:
            raise PylannError(
                f"the network has {hidden} hidden layer(s) but {len(activations)} activation(s): "
                "give one name, or one for each hidden layer"
            )
        vars(self).update(
            weights=matrices,
            biases=vectors,
            curves=tuple(map(as_curve, activations if is_list else [activations] * hidden)),
            head=head,
            head_steps=tuple((name, *map(tuple, values)) for name, *values in head_steps),
            folded=tuple(folded),
            left_out=tuple(left_out),
            assumed=tuple(assumed),
            inputs=inputs or Inputs(),
        )

    def replaced(self, **fields: Any) -> "Network":
        """Copy the network with some fields changed.

        Args:
            fields: any of `Network`'s arguments.

        Returns:
            A new network. It shares the weights, unless a layer or an activation has changed.

        Examples:
            >>> Network([[[1.0]], [[2.0]]], [None, None], "tanh").replaced(activations="relu")
            Network(1-1-1, relu, float64)
        """
        if "head" in fields:
            fields.setdefault("head_steps", ())
        if fields.keys() & {"weights", "biases", "activations"}:
            kept = dict(vars(self))
            return Network(**{"activations": kept.pop("curves")} | kept | fields)
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    def in_float64(self) -> "Network":
        """Return a copy of the network that computes in float64.

        Examples:
            >>> Network([np.ones((1, 2), np.float32)], [None]).in_float64()
            Network(2-1, linear, float64)
        """
        return self.replaced(weights=[matrix.astype(np.float64) for matrix in self.weights])

    @property
    def activations(self) -> tuple[str, ...]:
        """The name of each hidden layer's activation."""
        return tuple(curve.name for curve in self.curves)

    @property
    def widths(self) -> tuple[int, ...]:
        """The number of inputs, then each layer's number of neurons."""
        return (self.weights[0].shape[1], *(len(matrix) for matrix in self.weights))

    @property
    def used_inputs(self) -> int:
        """The number of inputs that reach a layer: d in Eq. 23 of Hu et al. 2020."""
        return self.widths[0] - len(self.inputs.unused)

    @property
    def dtype(self) -> np.dtype:
        """The type of float that the network computes in."""
        return self.weights[0].dtype

    def __call__(self, x: Any) -> np.ndarray:
        """Run the network up to its last affine layer, without the head.

        Args:
            x: an array or tensor whose first axis is rows, or one row alone. A DataFrame or a
                Series is matched with the inputs' names, if they have any.

        Returns:
            An array of (rows, outputs), or of (outputs,) for one row alone.

        Examples:
            >>> Network([[[1.0, 2.0]]], [[0.5]])([[1.0, 1.0], [0.0, 2.0]])
            array([[3.5],
                   [4.5]])
        """
        x = real_array(by_name(x, self.inputs.names), "the data")
        rows = shaped_as_rows(x, self.widths[0])
        require_same_axes(self.inputs.shape, rows.shape[1:])
        outputs = np.empty((len(rows), self.widths[-1]), self.dtype)
        for chunk in row_chunks(len(rows), max(self.widths)):
            values = rounded(rows[chunk], self.inputs.rounded_to).astype(self.dtype, copy=False)
            for _, outputs_so_far in self.layer_values(values.reshape(-1, self.widths[0])):
                values = outputs_so_far
            outputs[chunk] = values
        return outputs[0] if is_lone_row(x, self.widths[0]) else outputs

    def layer_values(self, x: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Run the network a layer at a time.

        Args:
            x: a (rows, inputs) matrix. It is taken as it is, without a check or a conversion.

        Yields:
            Each affine layer's inputs, and its outputs before the activation.

        Examples:
            >>> net = Network([[[-1.0]], [[2.0]]], [None, [0.5]], "relu")
            >>> [(h.item(), z.item()) for h, z in net.layer_values(np.array([[3.0]]))]
            [(3.0, -3.0), (0.0, 0.5)]
        """
        for layer, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            yield x, (z := x @ weight.T + bias)
            if layer < len(self.curves):
                x = self.curves[layer].function(z)

    def to_torch(self, *, head: bool = True) -> "torch.nn.Sequential":
        """Rebuild the network in torch.

        Args:
            head: whether to end with the original model's head, such as its softmax. A head that
                cannot be rebuilt is an error.

        Returns:
            A module from (rows, inputs) to (rows, outputs), with its own copy of the weights.

        Examples:
            >>> net = Network([[[1.0]], [[2.0]]], [None, None], "tanh", head="sigmoid")
            >>> [type(module).__name__ for module in net.to_torch()]
            ['Linear', 'Tanh', 'Linear', 'Sigmoid']
        """
        return to_torch(self._layers(), self._head(head), self.inputs.rounded_to)

    def to_onnx(self, path: FilePath, *, head: bool = True, note: str = "") -> None:
        """Write the network as an ONNX model from "input", (rows, inputs), to "output".

        Args:
            path: the file to write.
            head: whether to end with the original model's head, such as its softmax. A head that
                cannot be rebuilt is an error.
            note: a text to keep as the model's doc string.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     Network([[[1.0]], [[2.0]]], [None, None], "tanh").to_onnx(f"{folder}/net.onnx")
        """
        to_onnx(self._layers(), self._head(head), self.inputs.rounded_to, path, note)

    def _layers(self) -> list[Layer]:
        if own := [curve.name for curve in self.curves if curve.is_own]:
            raise PylannError(
                f"the {own[0]} is code, which cannot be exported: export a LANN's to_relu() instead"
            )
        return list(map(Layer, self.weights, self.biases, [*self.activations, None]))

    def _head(self, wanted: bool) -> Sequence[HeadOperation]:
        return (self.head_steps or named_head(self.head)) if wanted and self.head else ()

    def __repr__(self) -> str:
        parts = [*outline(self), self.dtype.name, *map(": ".join, remarks(self))]
        return f"Network({', '.join(parts)})"

    def _repr_html_(self) -> str:
        layers = {
            "layer": range(len(self.weights)),
            "inputs": self.widths[:-1],
            "neurons": self.widths[1:],
            "activation": [*self.activations, None],
        }
        return html_tables("Network", [("type", self.dtype.name), *remarks(self)], layers)


def outline(network: Network) -> tuple[str, str]:
    """Its widths and activations, such as "2-32-2" and "tanh"."""
    names = network.activations[:1] if len(set(network.activations)) == 1 else network.activations
    return "-".join(map(str, network.widths)), "/".join(names) or "linear"


def remarks(network: Network) -> list[tuple[str, str]]:
    """How it differs from the model that it was read from, under a heading for each way."""
    lines = {
        "folded in": "; ".join(network.folded),
        "head left out": network.head,
        "left out": "; ".join(network.left_out),
        "on your word": "; ".join(network.assumed),
    }
    return [(name, text) for name, text in lines.items() if text]


def row_chunks(rows: int, width: int, values: int = 2**20) -> Iterator[slice]:
    """Slices of rows that hold about `values` numbers each."""
    size = max(1, values // width)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def _checked_layers(
    weights: Sequence[Any], biases: Sequence[Any]
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    try:
        weights, biases = list(weights), list(biases)
    except TypeError:
        raise PylannError(
            "weights and biases must be lists, with a matrix and a bias (or None) for each layer"
        ) from None
    if len(weights) == 0 or len(weights) != len(biases):
        raise PylannError(
            "a network needs at least one layer, and a bias (or None) for each: "
            f"got {len(weights)} weight matrices and {len(biases)} biases"
        )
    given = [real_array(matrix, f"layer {i}'s weights") for i, matrix in enumerate(weights)]
    double = any(matrix.dtype.itemsize >= 8 for matrix in given)
    dtype = np.float64 if double else np.float32
    matrices, vectors = [], []
    for layer, (matrix, bias) in enumerate(zip(given, biases, strict=True)):
        if matrix.ndim != 2 or matrix.size == 0:
            raise PylannError(
                f"layer {layer}'s weights must be an (outputs, inputs) matrix, "
                f"not of shape {matrix.shape}"
            )
        if layer and matrix.shape[1] != len(given[layer - 1]):
            raise PylannError(
                f"layer {layer} takes {matrix.shape[1]} inputs, but layer {layer - 1} gives "
                f"{len(given[layer - 1])}; each weight matrix is (outputs, inputs)"
            )
        vector = (
            np.zeros(len(matrix)) if bias is None else real_array(bias, f"layer {layer}'s bias")
        )
        if vector.shape != (len(matrix),):
            raise PylannError(
                f"layer {layer} has {len(matrix)} outputs, but a bias of shape {vector.shape}; "
                "each weight matrix is (outputs, inputs)"
            )
        matrices.append(_frozen(matrix, dtype, f"layer {layer}'s weights"))
        vectors.append(_frozen(vector, dtype, f"layer {layer}'s bias"))
    return tuple(matrices), tuple(vectors)


def _frozen(array: np.ndarray, dtype: type, what: str) -> np.ndarray:
    with np.errstate(over="ignore"):
        copy: np.ndarray = np.array(array, dtype, order="C")
    if not np.isfinite(copy).all():
        fault = f"a value past {copy.dtype}" if np.isfinite(array).all() else "NaN or infinity"
        raise PylannError(f"there is {fault} in {what}")
    copy.flags.writeable = False
    return copy
