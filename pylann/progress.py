"""Progress bars and notices, on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Advance = Callable[[int], None]

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar(label: str, total: int | None, unit: str, show: bool | None) -> Iterator[Advance]:
    """Yield a function that any thread calls with the number of units that it has finished.

    With `show=None` the bar appears only on a terminal, and only once the work has proved long.
    """
    if not (show or (show is None and _is_on_terminal())):
        yield lambda units: None
        return
    visible_from = time.monotonic() + (0 if show else _QUIET_SECONDS)
    lock = threading.Lock()
    bar: Any = None
    done = 0

    def advance(units: int) -> None:
        nonlocal bar, done
        with lock:
            done += units
            if bar is not None:
                bar.update(units)
            elif time.monotonic() >= visible_from:
                from tqdm import tqdm

                bar = tqdm(desc=label, total=total, unit=f" {unit}", initial=done, leave=False)

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()


def announce(text: str) -> None:
    """Show a line on a terminal, above any progress bar. Logs and pipes do not get it."""
    if _is_on_terminal():
        from tqdm import tqdm

        tqdm.write(text, file=sys.stderr)


def _is_on_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
