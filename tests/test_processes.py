"""Forks, threads, torch, read-only installs and Ctrl-C."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import pylann
from pylann import boolean
from tests.circuits import tribes
from tests.networks import random_network, random_rows

ROOT = Path(__file__).parents[1]
CPU_BACKENDS = [name for name in pylann.backends() if name != "cuda"]


def some_of_everything(backend="auto"):
    options = {"backend": backend, "threads": 2}
    lann = pylann.build(random_network((4, 20, 2)), random_rows(3000, 4), 0.05, **options)
    table = np.random.default_rng(0).integers(0, 2, 2**23, dtype=np.uint8)
    sweep = boolean.sweep(boolean.symmetric_functions(4), [(3,)], repeats=1, epochs=20, **options)
    circuits = [boolean.formula(tribes(inputs)) for inputs in (24, 90)]
    return (
        *boolean.complexity(circuits, **options).total.tolist(),
        lann.error,
        pylann.kde(random_rows(3000, 40), [0.5], **options).sum(),
        boolean.complexity(table, **options).total,
        sweep.train_error.sum(),
    )


def python(script, cwd=ROOT, **options):
    return subprocess.run(
        [sys.executable, "-c", script], cwd=cwd, capture_output=True, text=True, **options
    )


@pytest.mark.parametrize("name", CPU_BACKENDS)
@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_work_after_a_fork(name):
    expected = some_of_everything(name)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(some_of_everything, [name]).get(timeout=120) == expected


@pytest.mark.parametrize("name", CPU_BACKENDS)
def test_calls_work_from_several_threads_at_once(name):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(some_of_everything, [name] * 6)) == {some_of_everything(name)}


@pytest.mark.parametrize("imports", ["torch, pylann", "pylann, torch"])
def test_calls_work_beside_torch_in_either_import_order(imports):
    pytest.importorskip("torch")
    result = python(f"""
import {imports}
from tests.test_processes import some_of_everything
torch.set_num_threads(2)
torch.ones(500, 500) @ torch.ones(500, 500)
print(some_of_everything(), torch.get_num_threads() == 2)
""")
    assert result.stdout == f"{some_of_everything()} True\n", result.stderr


def test_numba_runs_where_no_cache_can_be_written(tmp_path):
    package = tmp_path / "pylann"
    shutil.copytree(ROOT / "pylann", package, ignore=shutil.ignore_patterns("__pycache__"))
    # A file in the way of each cache folder stops even the superuser.
    for module in package.rglob("__init__.py"):
        module.with_name("__pycache__").touch()
    blocked = str(package / "__pycache__")
    environment = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked)
    script = "import pylann; print(pylann.kde([0], [0], 1, backend='numba')[0].round(4))"
    result = python(script, tmp_path, env=environment)
    assert result.stdout == "0.3989\n", result.stderr


def test_importing_and_building_load_nothing_heavy():
    result = python("""
import sys, pylann
heavy = {"scipy", "numba", "torch", "click", "tqdm", "matplotlib", "pandas", "threadpoolctl"}
print(heavy & set(sys.modules))
pylann.build(pylann.Network([[[1.0]], [[1.0]]], [None, None], "tanh"), [-2, 2], 0.1)
print(heavy & set(sys.modules) if pylann.kernels.instruction_sets() else {"threadpoolctl"})
""")
    assert result.stdout == "set()\n{'threadpoolctl'}\n", result.stderr


def test_the_boolean_commands_load_neither_plots_nor_networks():
    result = python("""
import sys, pylann.cli.boolean, pylann.cli.sweep
print({"pylann.plot", "pylann.lann", "pylann.models"} & set(sys.modules))
""")
    assert result.stdout == "set()\n", result.stderr


ENDLESS = {
    "build": "pylann.build(network, random_rows(10**6, 4), 1e-3, exhaustive=True)",
    "proof": "pylann.output_range(network, -1, 1, max_boxes=10**7)",
    "kde": "pylann.kde(random_rows(10**6, 1), np.linspace(-1, 1, 10**6), exact=True)",
    "circuit": "boolean.complexity(boolean.formula('^'.join([tribes(30)] * 3000)))",
    "sampling": "boolean.complexity(boolean.formula(tribes(900)), samples=10**9)",
    "sweep": "boolean.sweep(boolean.symmetric_functions(8), [(500, 500)], epochs=10**5)",
}


@pytest.mark.parametrize("call", ENDLESS)
def test_ctrl_c_stops_work_that_would_take_hours(call):
    script = f"""
import numpy as np, pylann
from pylann import boolean
from tests.circuits import tribes
from tests.networks import random_network, random_rows
network = random_network((4, 300, 300, 2))
print(flush=True)
{ENDLESS[call]}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=ROOT, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()


def test_every_public_name_loads():
    assert all(getattr(pylann, name) is not None for name in dir(pylann))
    assert not hasattr(pylann, "biuld")
