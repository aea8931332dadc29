"""What the readers of circuits share: putting gates in order, and naming the outputs."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import TRUE, Netlist
from pylann.data.text import line_error
from pylann.files import FilePath

MAX_FILE_BYTES = 2**28

Signal = TypeVar("Signal", int, str)


def in_order(
    path: FilePath,
    gates: Mapping[Signal, Sequence[Any]],
    inputs: Container[Signal],
    outputs: Iterable[tuple[int, Signal]],
) -> Iterator[Signal]:
    """Every gate, after those that it reads. A cycle or an undefined signal is refused.

    Args:
        gates: for each signal, a tuple that starts with its line and the signals that it reads.
        outputs: the line that names each, and its signal.
    """
    for line, signal in outputs:
        if signal not in gates and signal not in inputs:
            raise line_error(path, line, f"signal {signal!r} is not defined")
    done: set[Signal] = set()
    for start in gates:
        waiting = {} if start in done else {start: iter(gates[start][1])}
        while waiting:
            reader, reads = waiting.popitem()
            for signal in reads:
                if signal in done or signal in inputs:
                    continue
                waiting[reader] = reads
                if signal not in gates:
                    raise line_error(path, gates[reader][0], f"signal {signal!r} is not defined")
                if signal in waiting:
                    cycle = list(map(repr, waiting))[list(waiting).index(signal) :]
                    shown = ", ".join(cycle[:8]) + (", ..." if len(cycle) > 8 else "")
                    raise line_error(path, gates[signal][0], f"a cycle runs through {shown}")
                waiting[signal] = iter(gates[signal][1])
                break
            else:
                done.add(reader)
                yield reader


def latches_cut(count: int) -> list[str]:
    text = f"{count:,} latch(es) cut: each is one of the last inputs, and next(it) an output"
    return [text] if count else []


def circuits(
    netlist: Netlist,
    input_names: Sequence[str] | None,
    names: Sequence[str] | None,
    left_out: Sequence[str],
) -> list[Circuit]:
    """Each output, as a function of all the inputs."""
    if partial := np.count_nonzero(netlist.outputs[:, 1] != TRUE):
        left_out = [*left_out, f"don't-care rows left out, in {partial:,} output(s)"]
    shared = None if input_names is None else tuple(input_names), tuple(left_out)
    return [
        Circuit(netlist, output, netlist.inputs, names[output] if names else None, *shared)
        for output in range(len(netlist.outputs))
    ]
