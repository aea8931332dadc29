"""Lists of cubes with too many inputs for a truth table, as circuits."""

from collections.abc import Callable, Sequence

import numpy as np

from pylann.boolean.circuits.circuit import Circuit
from pylann.boolean.circuits.netlist import TRUE, Builder, require_size
from pylann.boolean.formats.contents import at_line
from pylann.boolean.formats.cubes import FREE, ONE, ZERO, contradiction
from pylann.boolean.formats.signals import circuits
from pylann.files import FilePath


def wide_circuits(
    path: FilePath,
    codes: np.ndarray,
    inputs: int,
    listed: str,
    line_of: Callable[[int], int],
    input_names: Sequence[str] | None,
    names: Sequence[str] | None,
    left_out: Sequence[str],
) -> list[Circuit]:
    """Each output as a circuit. The first arguments are those of `fill_tables`."""
    cubes, outputs = codes[:, :inputs], codes[:, inputs:].T
    both_listed = "f" in listed and "r" in listed
    with at_line(path, line_of(len(codes) - 1) if len(codes) else 1):
        require_size(inputs, len(outputs), int(np.count_nonzero(cubes != FREE)) - len(cubes))
        builder = Builder(inputs)
        text = np.frombuffer(b"01-", np.uint8)[cubes]
        literals = np.array([builder.cube(row.tobytes().decode(), builder.inputs) for row in text])

        def union(chosen: np.ndarray) -> int:
            return builder.any_of(literals[chosen].tolist())

        values, known = [], []
        for said in outputs:
            values.append(union(said == ONE) if "f" in listed else union(said == ZERO) ^ 1)
            stated = builder.either(values[-1], union(said == ZERO)) if both_listed else TRUE
            known.append(builder.both(stated, union(said == FREE) ^ 1) if "d" in listed else stated)
        netlist = builder.netlist(values, known)
    if both_listed:
        _require_consistent(path, cubes, outputs, line_of)
    return circuits(netlist, input_names, names, left_out)


def _require_consistent(
    path: FilePath, cubes: np.ndarray, outputs: np.ndarray, line_of: Callable[[int], int]
) -> None:
    """A cube that is 1 and a cube that is 0 must have opposite values of some input."""
    zeros, ones = np.packbits(cubes == ZERO, axis=1), np.packbits(cubes == ONE, axis=1)
    for output, said in enumerate(outputs):
        off = np.flatnonzero(said == ZERO)
        off_zeros, off_ones = zeros[off], ones[off]
        for on in np.flatnonzero(said == ONE).tolist():
            apart = ((off_zeros & ones[on]) | (off_ones & zeros[on])).any(axis=1)
            if not apart.all():
                lines = line_of(off[apart.argmin()]), line_of(on)
                raise contradiction(path, output, " of some row", *lines)
