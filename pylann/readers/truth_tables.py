"""What the readers of truth-table files share: their result, and the file's text."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from pylann.errors import PylannError
from pylann.files import FilePath
from pylann.readers.bits import MAX_INPUTS

MAX_FILE_BYTES = 2**30
MAX_OUTPUTS = 2**20

# A table's words, and those of its known rows unless all are known.
Packed = tuple[np.ndarray, np.ndarray | None]


@dataclass(frozen=True)
class Outputs:
    """The functions in a file. A table is built only when `tables` reaches it."""

    inputs: int
    count: int
    tables: Iterator[Packed]
    input_names: Sequence[str] | None = None
    names: Sequence[str] | None = None


def line_error(path: FilePath, line: int, problem: str) -> PylannError:
    return PylannError(f"{os.fspath(path)}, line {line}: {problem}")


def require_size(path: FilePath, line: int, inputs: int = 0, outputs: int = 0) -> None:
    for what, count, most in ("inputs", inputs, MAX_INPUTS), ("outputs", outputs, MAX_OUTPUTS):
        if count > most:
            raise line_error(path, line, f"{count:,} {what}, but the limit is {most:,}")


def read_text(path: FilePath) -> str:
    """The whole file, with "\\n" for every kind of line end."""
    if os.path.getsize(path) <= MAX_FILE_BYTES:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            text = file.read(1024)
            if "\0" in text:
                raise PylannError(f"{os.fspath(path)} is binary or UTF-16: save it as UTF-8 text")
            text += file.read() if os.path.isfile(path) else file.read(MAX_FILE_BYTES)
        if len(text) <= MAX_FILE_BYTES:
            return text
    raise PylannError(f"{os.fspath(path)} is over the limit of {MAX_FILE_BYTES >> 30} GiB")
