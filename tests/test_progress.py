"""What a terminal shows while Numba compiles."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.test_processes import ROOT

pty = pytest.importorskip("pty")
termios = pytest.importorskip("termios")

NOTICE = "pylann is compiling code for its first use, which takes a few seconds"
SCRIPT = """
import sys, numba
from pylann.kernels.jit import jit
from pylann.progress import progress_bar

def first(): return 1
def second(): return 2
first.__module__ = second.__module__ = "pylann.progress"

numba.njit(lambda: 0)()  # The user's own code is not pylann's to announce.
print("begin", file=sys.stderr)
with progress_bar("Proving", 4, "boxes", True) as advance:
    advance(1)
    advance(jit()(first)() + jit()(second)())
"""


def written(folder, is_terminal):
    """What the script writes to standard error."""
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    if is_terminal:
        termios.tcsetwinsize(writer, (24, 100))
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(folder)}
    subprocess.run(
        [sys.executable, folder / "script.py"], stderr=writer, env=environment, check=True
    )
    os.close(writer)
    text = b""
    with suppress(OSError):  # A terminal ends so.
        while more := os.read(reader, 4096):
            text += more
    os.close(reader)
    return text.decode()


def on_screen(text):
    """The lines that are left, now that each carriage return has let later text overwrite them."""
    lines = []
    for line in text.split("\n"):
        lines.append("")
        for part in line.split("\r"):
            lines[-1] = part + lines[-1][len(part) :]
    return [line.rstrip() for line in lines if line.strip()]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path


def test_compiling_is_announced_once_above_the_bar_and_loading_is_not(folder):
    text = written(folder, is_terminal=True)
    assert on_screen(text) == ["begin", NOTICE]
    assert all("Proving" in side for side in text.split(NOTICE))
    assert on_screen(written(folder, is_terminal=True)) == ["begin"]


def test_compiling_is_not_announced_to_a_pipe(folder):
    assert on_screen(written(folder, is_terminal=False)) == ["begin"]
