"""Every public docstring stands alone in help(). test_docs.py runs their examples."""

import inspect
import re
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec

import pytest

from pylann.experiments.moons import moons_network, two_moons

PACKAGES = ["pylann", "pylann.boolean", "pylann.dropin", "pylann.plot"]
if find_spec("torch"):
    PACKAGES.append("pylann.training")
if find_spec("lightning"):
    PACKAGES.append("pylann.training.lightning")

NUMBERED = re.compile(r"\b(Eqs?\.|(Algorithm|Theorem|Definition|Section|Figure)s?)\s+\(?\d")
PAPER = re.compile(r"(Hu\s+et\s+al\.,?\s+\(?2020|Franco\s+et\s+al\.,?\s+\(?2005)")


def exported():
    yield from {"two_moons": two_moons, "moons_network": moons_network}.items()
    for package in map(import_module, PACKAGES):
        for name in package.__all__:
            if callable(value := getattr(package, name)):
                yield f"{package.__name__}.{name}", value


def members(classes):
    """The public methods and properties that pylann defines, inherited ones too."""
    for owner, value in classes.items():
        for base in value.__mro__ if inspect.isclass(value) else ():
            for name in vars(base) if base.__module__.startswith("pylann") else ():
                member = getattr(base, name)
                is_code = inspect.isroutine(member) or isinstance(
                    member, property | cached_property
                )
                if is_code and (name == "__call__" or not name.startswith("_")):
                    yield f"{owner}.{name}", member


def arguments(value):
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    if is_error or not callable(value):
        return []
    names = inspect.signature(value).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


EXPORTED = dict(exported())
PUBLIC = EXPORTED | dict(members(EXPORTED))


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_each_argument(name):
    prose = (PUBLIC[name].__doc__ or "").partition(">>>")[0]
    assert prose.strip()
    assert set(arguments(PUBLIC[name])) - set(re.findall(r"\w+", prose)) == set()


@pytest.mark.parametrize("name", EXPORTED)
def test_a_function_or_class_has_an_example(name):
    assert ">>>" in (EXPORTED[name].__doc__ or "")


def test_a_numbered_reference_comes_with_its_paper():
    docs = {name: value.__doc__ or "" for name, value in PUBLIC.items()}
    docs |= {name: import_module(name).__doc__ for name in PACKAGES}
    assert [n for n, doc in docs.items() if NUMBERED.search(doc) and not PAPER.search(doc)] == []
