"""How large a model or a packed file may be. Past these, readers refuse before they unpack."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pylann.errors import PylannError
from pylann.wording import cause_of

MAX_MODEL_BYTES = 2**30  # a model's file, and what it unpacks to
MAX_VALUES = 2**28  # the numbers in a model's tensors
MAX_NODES = 4096  # operations, layers or tensors
MAX_NESTING = 32
MAX_UNPACKED_DATA_BYTES = 2**36  # a compressed array of data


def require_within(size: int, limit: int, what: str) -> None:
    """Refuse a `size` over `limit`. `what` names the unit, as in "nodes in the graph"."""
    if size > limit:
        raise PylannError(f"{size:,} {what} is over the limit of {limit:,}")


def require_tensors_within(shapes: Sequence[Sequence[int]]) -> None:
    """Refuse too many tensors, or too many numbers in them."""
    require_within(len(shapes), MAX_NODES, "tensors")
    require_within(sum(map(math.prod, shapes)), MAX_VALUES, "weights")


@contextmanager
def reading(path: str, kind: str) -> Iterator[None]:
    """Start each error with the file's name, and turn a library's failure into one line."""
    os.stat(path)
    try:
        yield
    except PylannError as error:
        if str(error).startswith(path):
            raise
        raise type(error)(f"{path}: {error}") from error
    except (MemoryError, PermissionError, IsADirectoryError):
        raise
    except Exception as error:  # Libraries raise all kinds of things on a damaged file.
        cause = cause_of(error)[:120]
        raise PylannError(f"{path} is cut short, damaged or not {kind} ({cause})") from error
