"""Text files in the encodings that people's programs save."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from pylann.errors import PylannError
from pylann.files import FilePath

# The likeliest first, since nearly any bytes are valid Windows-1252.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_SAMPLE_BYTES = 2**16


@contextmanager
def open_text(path: FilePath, encoding: str | None = None) -> Iterator[TextIO]:
    """A file in UTF-8, UTF-16 or Windows-1252, without a byte-order mark, with "\\n" for line ends.

    Args:
        encoding: the `.encoding` of an earlier stream of this file, which saves looking again.
    """
    with open(path, "rb", _SAMPLE_BYTES) as file:
        assert isinstance(file, io.BufferedReader)
        encoding = encoding or _encoding(os.fspath(path), _sample(file))
        with io.TextIOWrapper(file, encoding, errors="replace") as text:
            yield text


def line_error(path: FilePath, line: int, problem: str) -> PylannError:
    """An error that names the file, and the line counting from 1."""
    return PylannError(f"{os.fspath(path)}, line {line}: {problem}")


def _encoding(path: str, sample: bytes) -> str:
    if sample.isascii():  # Nothing to decide, and no need to import the library.
        return "utf-8"
    from charset_normalizer import from_bytes

    # Its measure of mess is made for prose, and would reject a table of symbols.
    found = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    fitting = [name for match in found for name in match.could_be_from_charset]
    if not fitting:
        raise PylannError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252: save it as UTF-8")
    return min(fitting, key=_ENCODINGS.index).replace("utf_8", "utf-8-sig")


def _sample(file: io.BufferedReader) -> bytes:
    """The first part of the file that is not ASCII, since only that tells encodings apart."""
    if not file.seekable():
        return file.peek()
    sample = b""
    for _ in range(0, os.fstat(file.fileno()).st_size, _SAMPLE_BYTES):
        if not (sample := file.read(_SAMPLE_BYTES)).isascii():
            break
    for _ in range(_SAMPLE_BYTES):  # Do not end within a character, in UTF-16 either.
        if sample[-1:].isascii() or not (more := file.read(2)):
            break
        sample += more
    file.seek(0)
    return sample
