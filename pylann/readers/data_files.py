"""Files of data: .npy, .npz, and CSV or TSV."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice

import numpy as np

from pylann.errors import PylannError
from pylann.network import row_chunks
from pylann.readers.delimited import Table, open_table
from pylann.readers.limits import MAX_UNPACKED_DATA_BYTES, reading, require_within
from pylann.readers.spool import Held, as_matrix, spooled

_INDEX_NAMES = ("", "Unnamed: 0")  # What pandas calls the row numbers that it saves.
_RANGE = re.compile(r"(-?\d+)?:(-?\d+)?")


@dataclass(frozen=True)
class DataFile:
    """A file, and which part of it holds the inputs.

    Attributes:
        key: the array of an .npz file.
        columns: names, positions from 0, or ranges such as "1:785", which leave out their end.
        header: whether a table has a header, where that cannot be seen.
        key_option: what messages call `key`.
    """

    path: str
    key: str | None = None
    columns: Sequence[str] = ()
    header: bool | None = None
    key_option: str = "--key"


@contextmanager
def open_array(file: DataFile, inputs: int, memory: int) -> Iterator[Held]:
    """The file's data. What must be unpacked or parsed goes to disk if it is over `memory`."""
    with ExitStack() as cleanup:
        with reading(file.path, "a file of data"):
            with open(file.path, "rb") as stream:
                if not stream.seekable():
                    raise PylannError("a pipe cannot be read twice: save the data to a file")
                start = stream.read(6)
            is_archive = start.startswith(b"PK\x03\x04")
            if file.key is not None and not is_archive:
                raise PylannError("it is no .npz file, so it has no keys")
            if is_archive or start == b"\x93NUMPY":
                array, held = cleanup.enter_context(
                    _member(file, memory) if is_archive else nullcontext((_mapped(file.path), 0))
                )
                if file.columns:
                    chosen = _columns_of(array, file.columns, memory - held)
                    array, more = cleanup.enter_context(chosen)
                    held += more
            else:
                array, held = cleanup.enter_context(_table(file, inputs, memory))
        yield array, held


def _mapped(path: str) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))


@contextmanager
def _member(file: DataFile, memory: int) -> Iterator[Held]:
    with zipfile.ZipFile(file.path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not keys:
            raise PylannError("it is an archive without arrays: save the data as .npy, .npz or CSV")
        key = keys[0] if file.key is None and len(keys) == 1 else file.key
        if key not in keys:
            raise PylannError(
                f"choose one of its arrays with {file.key_option}: {', '.join(keys[:20])}"
            )
        size = archive.getinfo(f"{key}.npy").file_size
        require_within(size, MAX_UNPACKED_DATA_BYTES, "bytes when unpacked")
        with archive.open(f"{key}.npy") as member:
            old = np.lib.format.read_magic(member) == (1, 0)
            read_header = getattr(np.lib.format, f"read_array_header_{1 if old else 2}_0")
            shape, fortran, dtype = read_header(member)
            if dtype.kind not in "biuf":
                raise PylannError(f"{key} must hold real numbers, not {dtype}")
            with spooled(iter(lambda: member.read(2**20), b""), memory) as (raw, held):
                yield raw.view(dtype).reshape(shape, order="F" if fortran else "C"), held


def _columns_of(
    array: np.ndarray, columns: Sequence[str], memory: int
) -> AbstractContextManager[Held]:
    if array.ndim != 2:
        raise PylannError(f"columns are chosen from a matrix, not from the shape {array.shape}")
    chosen = _positions(columns, None, array.shape[1])
    if chosen == list(range(chosen[0], chosen[-1] + 1)):
        return nullcontext((array[:, chosen[0] : chosen[-1] + 1], 0))
    blocks = (array[chunk][:, chosen] for chunk in row_chunks(*array.shape))
    return as_matrix(blocks, len(chosen), array.dtype, memory)


def _table(file: DataFile, inputs: int, memory: int) -> AbstractContextManager[Held]:
    table = open_table(file.path, header=file.header)
    first = int(table.header is not None and table.header[0] in _INDEX_NAMES)
    chosen = _positions(file.columns or [f"{first}:"], table.header, table.width)
    if len(chosen) != inputs:
        names = f" ({_listed([table.header[i] for i in chosen])})" if table.header else ""
        advice = (
            f": choose them by name, or as in --columns {first}:{first + inputs} for the first "
            f"and --columns {table.width - inputs}: for the last"
        ) * (len(chosen) > inputs)
        raise PylannError(
            f"the network takes {inputs} input(s), but there are {len(chosen)} column(s)"
            f"{names}{advice}"
        )
    if first and 0 in chosen and _counts_rows(table):
        raise PylannError(
            "column 0 is pandas' index: choose from position 1 on, or give it a name in the file"
        )
    return as_matrix(table.numbers(chosen), inputs, np.dtype(np.float64), memory)


def _counts_rows(table: Table) -> bool:
    return all(cells[0].isdigit() for _, cells in islice(table.rows(), 20))


def _positions(columns: Sequence[str], header: Sequence[str] | None, width: int) -> list[int]:
    names = [_plain(name) for name in header or ()]
    chosen: list[int] = []
    for column in columns:
        if re.fullmatch(r"-?[0-9]+", column) and -width <= int(column) < width:
            if column in names and names.index(column) != int(column):
                raise PylannError(
                    f"{column} is the position of one column and the name of another: give "
                    f"positions as ranges, such as {names.index(column)}:{names.index(column) + 1}"
                )
            chosen.append(int(column) % width)
        elif matches := [i for i, name in enumerate(names) if name == _plain(column)]:
            exact = [i for i in matches if header and header[i] == column] or matches
            if len(exact) > 1:
                raise PylannError(f"columns {exact} are all called {column!r}: give a position")
            chosen += exact
        elif match := _RANGE.fullmatch(column):
            chosen += range(width)[int(match[1] or 0) : int(match[2] or width)]
        else:
            known = _listed(header) if header else f"0 to {width - 1}, without names"
            raise PylannError(f"there is no column {column!r}: the columns are {known}")
    if not chosen:
        raise PylannError(f"{','.join(columns)} chooses none of the {width} columns")
    return chosen


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 12 else [*names[:8], "...", *names[-2:]])
