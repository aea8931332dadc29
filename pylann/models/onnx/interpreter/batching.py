"""Running a graph that was saved for a fixed number of rows on any number.

Groups of that size always work, but are slow. To run all rows at once, the nodes that have the
number built in must be changed. Which and how is a guess, so the result needs a check.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from pylann.errors import UnsupportedModel
from pylann.models.onnx.interpreter.nodes import Node, run_node
from pylann.models.onnx.interpreter.program import Program, Tensors
from pylann.models.onnx.interpreter.sizes import as_sizes

# By a node's output: the axis of a Reshape that holds the rows, or 0 for a lookup by row.
RowAxes = dict[str, int]


def count_rows(inputs: Tensors) -> int:
    """How many rows a batch has."""
    return next(iter(inputs.values())).shape[0]


def in_groups(inputs: Tensors, size: int) -> Iterator[Tensors]:
    """The rows, `size` at a time. The last group is filled up with the first rows."""
    rows = count_rows(inputs)
    for start in range(0, rows, size):
        places = [row % rows for row in range(start, start + size)]
        yield {name: x[places] for name, x in inputs.items()}


def joined(groups: Sequence[Tensors], size: int, rows: int) -> Tensors:
    """The outputs of `in_groups`, as those of one batch."""
    outputs = {}
    for name, y in groups[0].items():
        parts = [group[name] for group in groups]
        if y.shape[:1] != (size,) and size > 1:
            raise UnsupportedModel(f"the output {name} does not have the rows along its first axis")
        outputs[name] = torch.cat(parts)[:rows] if y.shape[:1] == (size,) else torch.stack(parts)
    return outputs


def run_at_once(program: Program, inputs: Tensors, size: int, axes: RowAxes) -> Tensors:
    """Run a graph that was saved for `size` rows on all of `inputs`."""
    rows = count_rows(inputs)
    return program.run(inputs, partial(_run_scaled, axes=axes, rows=rows, size=size))


def find_row_axes(program: Program, inputs: Tensors, size: int) -> RowAxes:
    """Run the graph on one group and on two, to see which nodes ignore that their input grows."""
    seen: dict[Node, tuple[torch.Size, Any]] = {}
    axes: RowAxes = {}

    def record(node: Node, operands: list[Any], device: torch.device) -> Sequence[Any]:
        if node.kind in ("Reshape", "Gather", "GatherND") and isinstance(operands[0], Tensor):
            seen[node] = operands[0].shape, _setting(node, operands)
        return run_node(node, operands, device)

    def choose(node: Node, operands: list[Any], device: torch.device) -> Sequence[Any]:
        if node in seen and (setting := _setting(node, operands)) and setting == seen[node][1]:
            before = seen[node][0]
            pairs = enumerate(zip(before, operands[0].shape, strict=False))
            grown = next((axis for axis, (a, b) in pairs if a != b), None)
            if node.kind == "Reshape" and grown is not None:
                if setting[axis := _row_axis(before, grown, setting, size)] > 0:
                    axes[node.outputs[0]] = axis
            elif grown == 0 and setting[0] == size == 1 and not any(node.attributes.values()):
                axes[node.outputs[0]] = 0
        return _run_scaled(node, operands, device, axes, 2 * size, size)

    group = next(in_groups(inputs, size))
    program.run(group, record)
    program.run({name: torch.cat([x, x]) for name, x in group.items()}, choose)
    return axes


def _setting(node: Node, operands: list[Any]) -> list[int]:
    return operands[1].tolist() if node.kind == "Reshape" else list(operands[1].shape)


def _run_scaled(
    node: Node, operands: list[Any], device: torch.device, axes: RowAxes, rows: int, size: int
) -> Sequence[Any]:
    if (axis := axes.get(node.outputs[0])) is None:
        return run_node(node, operands, device)
    x, setting = operands
    if node.kind == "Reshape":
        shape = setting.tolist()
        shape[axis] = shape[axis] * rows // size
        return run_node(node, [x, as_sizes(shape)], device)
    # The indices are those of the first row, as in a mask that is looked up by position.
    indices = torch.as_tensor(setting.tolist()) if not isinstance(setting, Tensor) else setting
    places = indices.unbind(-1) if node.kind == "GatherND" else (indices,)
    return (x.unflatten(0, (rows, -1))[(slice(None), *places)].flatten(0, 1),)


def _row_axis(before: torch.Size, axis: int, shape: list[int], rows: int) -> int:
    """The axis of `shape` that the rows go to, from `axis` of a tensor of the shape `before`."""
    sizes = [size or before[i] for i, size in enumerate(shape)]
    sizes = [size if size > 0 else math.prod(before) // -math.prod(sizes) for size in sizes]
    outer, merged = math.prod(before[:axis]), before[axis] // rows
    starts = [math.prod(sizes[:i]) for i in range(len(sizes))]
    for i, start in enumerate(starts):
        if sizes[i] == rows and outer <= start <= outer * merged:
            return i
    # They are merged with another axis, which is not that of the features, the last.
    return max((i for i, start in enumerate(starts[:-1]) if start <= outer), default=0)
