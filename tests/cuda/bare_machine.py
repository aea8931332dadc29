"""A pytest plugin for tools/gpu-check: a test that needs a package that is absent is skipped."""

import sys

import pytest


def _skip_for(error):
    if isinstance(error, ModuleNotFoundError) and not error.name.startswith(("pylann", "tests")):
        pytest.skip(f"needs {error.name}", allow_module_level=True)


class _Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            # pytest leaves the half-run module where another test could import it.
            sys.modules.pop(self.nodeid.removesuffix(".py").replace("/", "."), None)
            _skip_for(error.__cause__)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except ModuleNotFoundError as error:
        _skip_for(error)
        raise


pytest_runtest_setup = pytest_runtest_call
