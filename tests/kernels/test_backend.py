import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import pylann
from pylann import PylannError, kernels


@pytest.mark.skipif(not kernels.instruction_sets(), reason="no C++ kernels")
def test_the_widest_instruction_set_is_chosen_unless_one_is_forced(monkeypatch):
    monkeypatch.delenv("PYLANN_ISA", raising=False)
    assert kernels.select().instruction_set == kernels.instruction_sets()[-1]
    monkeypatch.setenv("PYLANN_ISA", "baseline")
    assert kernels.select("cpp").kernels.__name__.endswith("_baseline")
    monkeypatch.setenv("PYLANN_ISA", "sve")
    with pytest.raises(PylannError, match="this processor runs baseline"):
        kernels.select()


def test_without_compiled_kernels_numba_is_announced_and_cpp_is_an_error(tmp_path):
    without = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(Path(pylann.__file__).parent, tmp_path / "pylann", ignore=without)

    def run(*words):
        command = [sys.executable, "-m", "pylann", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    info, demo = run("info", "--json"), run("demo", "--backend", "cpp")
    assert json.loads(info.stdout)["backends"] == ["numba"]
    assert info.stderr.count("runs on Numba") == 1
    assert (demo.returncode, "cpp back end is missing" in demo.stderr) == (1, True)
