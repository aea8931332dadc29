"""Fixtures for every test: each back end in turn, the command, and optional outside files."""

import os
from pathlib import Path

import pytest

from pylann import kernels

try:
    from hypothesis import HealthCheck, settings
except ModuleNotFoundError:  # The GPU check runs where only pytest is installed.
    pass
else:
    settings.register_profile(
        "seeded",
        derandomize=True,
        deadline=None,
        max_examples=40,
        database=None,
        suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    )
    settings.load_profile("seeded")


@pytest.fixture(params=[*(f"cpp-{name}" for name in kernels.instruction_sets()), "numba"])
def backend(request, monkeypatch):
    """The name of each back end, and "cpp" once for each instruction set of this processor."""
    name, _, instruction_set = request.param.partition("-")
    if instruction_set:
        monkeypatch.setenv("PYLANN_ISA", instruction_set)
    return name


@pytest.fixture
def cli():
    """Runs the command in this process; the result has exit_code, stdout and stderr."""
    from click.testing import CliRunner

    from pylann.cli import main

    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


@pytest.fixture(scope="session")
def samples():
    """The folder of other people's models, data and truth tables that PYLANN_SAMPLES names."""
    folder = os.environ.get("PYLANN_SAMPLES")
    if not folder:
        pytest.skip("PYLANN_SAMPLES is not set")
    return Path(folder)
