"""Writing files safely: whole or not at all, and with users' names kept as text.

Nothing is written over a sweep store. Where a command chooses or is told a path, it also replaces
nothing but an earlier result of the same kind, which it knows by how the file begins.
"""

import csv
import io
import math
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pylann.errors import PylannError

FilePath = str | os.PathLike[str]

# SQLite keeps a store's unfinished work under its name with these endings, and deletes such files.
JOURNAL_ENDINGS = ("-journal", "-wal", "-shm")
# What tells an ONNX file that `--export` wrote from a model, which pylann can write too.
EXPORT_NOTE = "A LANN, exported by pylann."

# How each kind of result begins.
LANN_FILE = rb"PK.{28}header\.npy.*" + "pylann-lann".encode("utf-32-le")
ONNX_EXPORT = rb"\x08.\x12\x06pylann.{,64}" + re.escape(EXPORT_NOTE.encode())
MODELS_CSV = rb"model,network,complexity,"
SEEDS_CSV = rb"group,network,seeds,"
FUNCTIONS_CSV = rb"name,inputs,c1,c2,total,"
RUNS_CSV = rb"architecture,function,(name,)?repeat,"
PIECES_CSV = rb"layer,neuron,piece,"
PIECES_JSON = rb'\{"format": "pylann-pieces"'
PICTURE = rb"\x89PNG|\xff\xd8\xff|%PDF-|<\?xml.*<svg"


def require_replaceable(path: FilePath, result: bytes) -> None:
    """Refuse a file that holds anything but a result, whose start matches this pattern."""
    _protect_store(path)
    if (start := _start_of(path)) and not re.match(result, start, re.DOTALL):
        raise PylannError(
            f"{path} exists, and is not an earlier result of this kind: choose another path, or "
            "delete that file"
        )


def protect_journal(path: FilePath) -> None:
    """Refuse the names that SQLite uses beside a store."""
    real = os.path.realpath(path)
    if real.endswith(JOURNAL_ENDINGS) and _is_database(store := real.rpartition("-")[0]):
        raise PylannError(f"{path} is a journal of the sweep store {store}: choose another path")


def _protect_store(path: FilePath) -> None:
    protect_journal(path)
    if _is_database(path):
        raise PylannError(
            f"{path} is a sweep store or another database, which would be lost: choose another path"
        )


def _is_database(path: FilePath) -> bool:
    return _start_of(path).startswith(b"SQLite format 3\0")


def _start_of(path: FilePath) -> bytes:
    if not os.path.isfile(path):  # Reading a pipe would wait, or take what another reader wants.
        return b""
    with open(path, "rb") as file:
        return file.read(1024)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """A binary file that replaces `path` only once it is complete and on disk."""
    _protect_store(path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or device is not replaced.
        with open(path, "wb") as file:
            yield file
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".pylann-{os.urandom(8).hex()}.part")
    try:
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        draft.unlink(missing_ok=True)


def write_csv(path: FilePath, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    with atomic_write(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace", newline="")
        writer = csv.writer(text)
        writer.writerow(map(_inert, header))
        writer.writerows(map(_inert, row) for row in rows)
        text.detach()


def write_study_table(path: FilePath, header: Sequence[str], rows: Iterable[Any]) -> None:
    """`write_csv` under a name that the user did not choose, so only over the same table."""
    require_replaceable(path, re.escape(",".join(header[:2]).encode()))
    write_csv(path, header, rows)


def _inert(cell: object) -> object:
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def json_ready(value: Any) -> Any:
    """`value` as strict JSON holds it: arrays become lists, and NaN and infinity become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
