"""Boolean functions from files."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib import import_module

from pylann.boolean.circuits.circuit import Function
from pylann.boolean.formats.contents import Outputs
from pylann.boolean.table import TruthTable
from pylann.data.text import open_text
from pylann.errors import PylannError
from pylann.files import FilePath

Columns = int | str | Sequence[str] | None
Unknown = int | str | None
_Found = Outputs | Sequence[Function]

UNKNOWN = ("0", "1", "dont-care")
GENE_NETWORKS = ("bnet", "cnet")
FORMATS = ("pla", "truth", "hex", "csv", "aiger", "blif", *GENE_NETWORKS)
_SUFFIXES = {"tsv": "csv", "aig": "aiger", "aag": "aiger"}
# Gene networks are often kept as .txt. This is their first line that is no comment.
_OPENING = re.compile(
    r"(?:\s*+#.*+)*+\s*+(?:(?P<cnet>\.v\s+\d)|(?P<bnet>\W?targets\W+f|\w++[\s*]*+=))", re.IGNORECASE
)
# The rows of all the tables that `read` returns at once: 4 GiB, and as much again for don't-cares.
MAX_ROWS = 2**35
# The rows of a file: minutes of work, which a few bytes of .pla could otherwise make days.
MAX_FILE_ROWS = 2**40


def read(
    path: FilePath, format: str | None = None, outputs: Columns = None, unknown: Unknown = None
) -> list[Function]:
    """Read the Boolean functions in a file: truth tables, a circuit or a gene network.

    Args:
        path: the file.
        format: "pla" (Espresso), "truth", "hex" (.truth in hexadecimal), "csv", "aiger", "blif",
            "bnet" or "cnet". The default is the file's suffix.
        outputs: the names of a CSV file's output columns, or how many there are at its right.
            It is needed only where the table does not show that.
        unknown: what a CSV file's missing rows and blank outputs are: 0, 1 or "dont-care". By
            default they are don't-cares, but an output whose other rows all agree is refused.

    Returns:
        A `TruthTable` or `Circuit` for each output or node, with the names that the file gives.
        An output is a function of all the file's inputs, and a node of those in its own rule.

    Examples:
        >>> import pathlib
        >>> from pylann.boolean import read
        >>> _ = pathlib.Path("and.truth").write_text("1000")
        >>> read("and.truth")
        [<TruthTable of 2 inputs: 0001>]
    """
    found = _open(path, format, outputs, unknown)
    if isinstance(found, Outputs) and found.count << found.inputs > MAX_ROWS:
        raise PylannError(
            f"{os.fspath(path)} has {found.count:,} outputs of {found.inputs} inputs, over "
            f"{MAX_ROWS >> 33} GiB in all: boolean.read_each gives them one at a time"
        )
    return list(_tables(found))


def read_each(
    path: FilePath, format: str | None = None, outputs: Columns = None, unknown: Unknown = None
) -> Iterator[Function]:
    """Read the Boolean functions in a file one at a time, so that only one takes memory.

    Args:
        path: the file.
        format: its format, as for `read`.
        outputs: a CSV file's output columns, as for `read`.
        unknown: what a CSV file's missing rows are, as for `read`.

    Returns:
        An iterator over what `read` returns.

    Examples:
        >>> import pathlib
        >>> from pylann.boolean import read_each
        >>> _ = pathlib.Path("half_adder.truth").write_text("0110\\n1000")
        >>> list(read_each("half_adder.truth"))
        [<TruthTable of 2 inputs: 0110>, <TruthTable of 2 inputs: 0001>]
    """
    return _tables(_open(path, format, outputs, unknown))


def read_several(
    paths: Sequence[FilePath], format: str | None, outputs: Columns, unknown: Unknown
) -> list[list[Function]]:
    """Each file's tables. In a mix of formats, `outputs` and `unknown` are for the CSV files."""
    csv = [path for path in paths if format_of(path, format) == "csv"] or paths
    return [read(p, format, outputs, unknown) if p in csv else read(p, format) for p in paths]


def _open(path: FilePath, format: str | None, outputs: Columns, unknown: Unknown) -> _Found:
    found = _parse(path, format, outputs, unknown)
    if isinstance(found, Outputs) and found.count << found.inputs > MAX_FILE_ROWS:
        raise PylannError(
            f"{os.fspath(path)} has {found.count:,} outputs, but the limit at {found.inputs} "
            f"inputs is {MAX_FILE_ROWS >> found.inputs:,}"
        )
    return found


def format_of(path: FilePath, format: str | None) -> str:
    kind = str(format or os.path.splitext(path)[1]).lower().lstrip(".")
    kind = _SUFFIXES.get(kind, kind)
    if kind not in FORMATS and not format and os.path.isfile(path):
        with suppress(PylannError), open_text(path) as file:
            if opening := _OPENING.match(file.read(2**16)):
                return str(opening.lastgroup)
    return kind


def _parse(path: FilePath, format: str | None, outputs: Columns, unknown: Unknown) -> _Found:
    os.stat(path)  # A missing file is reported as that, whatever its suffix.
    kind = format_of(path, format)
    if unknown is not None and str(unknown) not in UNKNOWN:
        raise PylannError(f'unknown must be 0, 1 or "dont-care", not {unknown!r}')
    if kind == "csv":
        from pylann.boolean.formats.csv_table import read_csv

        return read_csv(path, outputs, None if unknown is None else str(unknown))
    if kind not in FORMATS:
        cause = f"unknown format {format!r}" if format else f"{os.fspath(path)} has no known suffix"
        raise PylannError(
            f"{cause}: give the format as one of {', '.join(FORMATS)}, with --format or "
            "boolean.read's format="
        )
    if outputs is not None or unknown is not None:
        what = "unknown rows" if outputs is None else "outputs"
        raise PylannError(f"only a CSV file needs to be told its {what}: {kind} states its own")
    if kind in ("truth", "hex"):
        from pylann.boolean.formats.truth import read_truth

        return read_truth(path, hexadecimal=kind == "hex")
    return getattr(import_module(f"pylann.boolean.formats.{kind}"), f"read_{kind}")(path)


def _tables(found: _Found) -> Iterator[Function]:
    if not isinstance(found, Outputs):
        yield from found
        return
    for output, (words, care) in enumerate(found.tables):
        name = found.names[output] if found.names else None
        table = TruthTable.from_words(words, found.inputs, care, name, found.input_names)
        vars(table).update(left_out=found.left_out)
        yield table
