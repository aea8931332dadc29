"""Files of data: .npy, .npz, and CSV or TSV."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import numpy as np

from pylann.columns import Columns, Opened, is_position
from pylann.data.spool import Held, as_matrix, spooled
from pylann.data.tables.delimited import open_table
from pylann.data.tables.numbers import NumberReader
from pylann.errors import PylannError
from pylann.limits import MAX_UNPACKED_DATA_BYTES, reading, require_within
from pylann.network import row_chunks


@dataclass(frozen=True)
class DataFile:
    """A file, and which part of it holds the inputs.

    Attributes:
        key: the array of an .npz file.
        columns: names, positions from 0, or ranges such as "1:785", which leave out their end.
        header: whether a table has a header, where that cannot be seen.
        key_option: what messages call `key`.
        held_out: whether the inputs' names are the columns of a build. A table with a header must
            then have those names, and `columns` serves only a file without one.
        decimal: "point" or "comma", where a table's numbers do not show their decimal mark.
        all_rows: whether a table's last rows are data even if they look like a summary.
    """

    path: str
    key: str | None = None
    columns: Sequence[str] = ()
    header: bool | None = None
    key_option: str = "--key"
    held_out: bool = False
    decimal: str | None = None
    all_rows: bool = False


@contextmanager
def open_array(
    file: DataFile, inputs: int, names: Sequence[str] | None, memory: int
) -> Iterator[Opened]:
    """The file's data. What must be unpacked or parsed goes to disk if it is over `memory`.

    Args:
        names: the names of the network's inputs, by which a table's columns are matched.
    """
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
                stored = (
                    _member(file, memory) if is_archive else nullcontext((_mapped(file.path), 0))
                )
                array, held = cleanup.enter_context(stored)
                opened = cleanup.enter_context(_array(file, array, held, inputs, memory))
            else:
                opened = cleanup.enter_context(_table(file, inputs, names, memory))
        yield opened


@contextmanager
def _array(
    file: DataFile, array: np.ndarray, held: int, inputs: int, memory: int
) -> Iterator[Opened]:
    if not file.columns:
        yield Opened(array, held)
        return
    if array.ndim != 2:
        raise PylannError(f"columns are chosen from a matrix, not from the shape {array.shape}")
    choice = Columns(None, array.shape[1]).choose(inputs, None, file.columns)
    with _columns_of(array, choice.positions, memory - held) as (chosen, more):
        yield Opened(chosen, held + more, None, choice.notes)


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


def _columns_of(array: np.ndarray, chosen: list[int], memory: int) -> AbstractContextManager[Held]:
    if chosen == list(range(chosen[0], chosen[-1] + 1)):
        return nullcontext((array[:, chosen[0] : chosen[-1] + 1], 0))
    blocks = (array[chunk][:, chosen] for chunk in row_chunks(*array.shape))
    return as_matrix(blocks, len(chosen), array.dtype, memory)


@contextmanager
def _table(
    file: DataFile, inputs: int, names: Sequence[str] | None, memory: int
) -> Iterator[Opened]:
    wanted = names or ()
    if file.columns and not (file.held_out and names):
        wanted = [item for item in file.columns if not is_position(item)]
    table = open_table(
        file.path, header=file.header, names=wanted, decimal_comma=file.decimal == "comma"
    )
    columns = Columns(table.header, table.width)
    try:
        choice = columns.choose(inputs, names, file.columns, file.held_out)
    except PylannError as error:
        if (table.separator, table.width, table.header, inputs) != (",", 2, None, 1):
            raise
        raise PylannError(f"{error}. If its commas are decimal, give --decimal comma") from None
    reader = NumberReader(table, choice.positions, file.decimal, file.all_rows)
    matrix = as_matrix(reader.blocks(), len(choice.positions), np.dtype(np.float64), memory)
    with matrix as (array, held):
        reader.ending.require_no_summary(array)
        columns.require_no_counter(choice, array)
        yield Opened(array, held, choice.columns, (*reader.notes, *choice.notes))
