"""Running a graph's nodes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pylann.models.onnx.interpreter.nodes import Node, as_tensor, run_node

Tensors = dict[str, Tensor]
Runner = Callable[[Node, list[Any], torch.device], Sequence[Any]]


@dataclass
class Program:
    """Nodes, with their constants.

    Attributes:
        weights: the module that holds each, and its name there.
        last_reads: for each node, the values that no later one needs.
    """

    nodes: list[Node]
    arrays: dict[str, np.ndarray]
    weights: dict[str, tuple[nn.Module, str]]
    outputs: dict[str, str]
    last_reads: list[list[str]] = field(init=False)

    def __post_init__(self) -> None:
        last = {x: i for i, node in enumerate(self.nodes) for x in (*node.outputs, *node.reads)}
        self.last_reads = [[] for _ in self.nodes]
        for name in last.keys() - self.outputs.values():
            self.last_reads[last[name]].append(name)

    def run(self, inputs: Tensors, runner: Runner = run_node) -> Tensors:
        """The outputs by name."""
        device = next(iter(inputs.values())).device
        values: dict[str, Any] = {name: getattr(*place) for name, place in self.weights.items()}
        values |= self.arrays | inputs
        for node, finished in zip(self.nodes, self.last_reads, strict=True):
            if all(bool(values.get(name)) == wanted for name, wanted in node.conditions):
                operands = [values.get(name) if name else None for name in node.inputs]
                values.update(zip(node.outputs, runner(node, operands, device), strict=False))
            for name in finished:
                values.pop(name, None)
        results = {output: values[name] for output, name in self.outputs.items()}
        return {k: y if isinstance(y, Tensor) else as_tensor(y, device) for k, y in results.items()}
