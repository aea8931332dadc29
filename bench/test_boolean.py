"""Boolean complexity beside boolforge, CANA, plain NumPy and the speed of memory."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import scipy.stats

from pylann import backends, boolean, dropin
from tests import reference_boolean as reference

on_each_backend = pytest.mark.parametrize("backend", backends())


def random_values(*shape):
    return np.random.default_rng(0).integers(0, 2, shape, np.uint8)


def random_words(inputs, seed=0):
    return np.random.default_rng(seed).integers(0, 2**64, 1 << (inputs - 6), np.uint64)


def boolforge_c1(values):
    """C1 alone, which is all that boolforge computes, with its object made beforehand."""
    function = pytest.importorskip("boolforge").BooleanFunction(values)
    return partial(function.get_average_sensitivity, exact=True)


def cana_node(values):
    return pytest.importorskip("cana.boolean_node").BooleanNode.from_output_list(values.tolist())


@on_each_backend
@pytest.mark.parametrize("given", ["table", "uint8"])
def test_complexity_of_20_inputs(race, quick, backend, given):
    values = random_values(2 ** (12 if quick else 20))
    table = boolean.TruthTable(values) if given == "table" else values
    ours, theirs = race(
        lambda: boolean.complexity(table, backend=backend),
        {"boolforge": boolforge_c1(values)},
        rounds=3,
        calls=8,
    )
    assert ours.c1 == pytest.approx(theirs["boolforge"])


@on_each_backend
@pytest.mark.parametrize("given", ["table", "uint8", "list"])
def test_complexity_of_8_inputs(race, quick, backend, given):
    values = random_values(256)
    table = {"table": boolean.TruthTable(values), "uint8": values, "list": values.tolist()}[given]
    ours, theirs = race(
        lambda: boolean.complexity(table, backend=backend),
        {"boolforge": boolforge_c1(values)},
        rounds=3,
        calls=1 if quick else 2000,
    )
    assert ours.c1 == pytest.approx(theirs["boolforge"])


@on_each_backend
def test_complexity_of_100000_functions_of_8_inputs(race, quick, backend):
    values = random_values(1000 if quick else 100_000, 256)
    some = [boolforge_c1(function) for function in values[:1000]]
    ours, theirs = race(
        lambda: boolean.complexity(values, backend=backend),
        {"boolforge": lambda: [c1() for c1 in some]},
        scale={"boolforge": len(values) / len(some)},
    )
    assert ours.c1[: len(some)] == pytest.approx(theirs["boolforge"])


@on_each_backend
@pytest.mark.parametrize("threads", [1, None], ids=["one thread", "all threads"])
def test_complexity_of_28_inputs(race, quick, backend, threads):
    words = random_words(16 if quick else 28)
    table = boolean.TruthTable.from_words(words)
    rivals = {"reading the table once, on one thread": lambda: np.bitwise_xor.reduce(words)}
    if backend != "cpp" and "cpp" in backends():
        rivals["C++"] = lambda: boolean.complexity(table, backend="cpp", threads=threads)
    ours, _ = race(lambda: boolean.complexity(table, backend=backend, threads=threads), rivals)
    assert ours.c1 == pytest.approx(boolean.activities(table).mean(), rel=1e-12)


@on_each_backend
@pytest.mark.parametrize("inputs", [20, 28])
def test_complexity_with_dont_cares(race, quick, backend, inputs):
    words, care = (random_words(16 if quick else inputs, seed) for seed in (0, 1))
    full, table = (boolean.TruthTable.from_words(words, care=known) for known in (None, care))
    ours, theirs = race(
        lambda: boolean.complexity(table, backend=backend),
        {"no don't-cares": lambda: boolean.complexity(full, backend=backend)},
        rounds=3,
        calls=50 if inputs == 20 else 1,
    )
    assert ours.total == pytest.approx(theirs["no don't-cares"].total, abs=0.02)


PARITY = """
import sys
import numpy as np
from pylann import boolean
inputs = int(sys.argv[1])
words = np.full(1 << (inputs - 6), 0x6996966996696996, np.uint64)
for bit in range(inputs - 6):
    np.invert(words[: 1 << bit], out=words[1 << bit : 2 << bit])
measured = boolean.complexity(boolean.TruthTable.from_words(words), backend=sys.argv[2])
assert measured.differing_pairs == (inputs << (inputs - 1), 0)
status = open("/proc/self/status").read()
print(status.partition("VmHWM:")[2].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@on_each_backend
def test_memory_for_32_inputs(record, quick, backend):
    inputs = 20 if quick else 32
    peak = subprocess.check_output([sys.executable, "-c", PARITY, str(inputs), backend])
    record("the packed table", int(peak) / 2**10, 2 ** (inputs - 23), "MiB")


@on_each_backend
def test_activities_of_20_inputs(race, quick, backend):
    values = random_values(2 ** (12 if quick else 20))
    function = pytest.importorskip("boolforge").BooleanFunction(values)
    ours, theirs = race(
        lambda: boolean.activities(values, backend=backend),
        {"boolforge": lambda: function.get_activities(exact=True)},
        rounds=3,
        calls=4,
    )
    assert np.array_equal(ours, theirs["boolforge"])


def test_complexity_of_12_inputs(race, quick):
    values = random_values(2 ** (6 if quick else 12))
    node = cana_node(values)
    ours, theirs = race(
        lambda: boolean.complexity(values),
        {
            "CANA": lambda: node.c_sensitivity(1) + node.c_sensitivity(2),
            "NumPy, pair by pair": lambda: sum(
                reference.sensitivity(values, None, d) for d in (1, 2)
            ),
        },
        rounds=3,
        patience=1,
    )
    assert list(theirs.values()) == pytest.approx([ours.total] * 2)


@pytest.mark.parametrize("inputs", [10, 16])
def test_sensitivity_at_distance_3(race, quick, inputs):
    values = random_values(2 ** (inputs // 2 if quick else inputs))
    rivals = {"NumPy, pair by pair": lambda: reference.sensitivity(values, None, 3)}
    if inputs == 10:
        rivals["CANA"] = partial(cana_node(values).c_sensitivity, 3)
    ours, theirs = race(lambda: boolean.sensitivity(values, 3), rivals, rounds=3, patience=1)
    assert list(theirs.values()) == pytest.approx([ours] * len(rivals))


def read_cube_by_cube(path):
    """A .pla file's one output, by one NumPy assignment a cube."""
    lines = path.read_text().splitlines()
    values = np.zeros([2] * int(lines[0].split()[1]), np.uint8)
    meaning = {"0": 0, "1": 1, "-": slice(None)}
    for line in lines[2:]:
        values[tuple(map(meaning.get, line.split()[0]))] = 1
    return values.ravel()


@pytest.mark.parametrize(
    ("inputs", "cubes", "free"), [(20, 200_000, 0), (26, 2000, 0.5)], ids=["rows", "wide cubes"]
)
def test_reading_pla(race, quick, tmp_path, inputs, cubes, free):
    shape = (100, 12) if quick else (cubes, inputs)
    rows = np.random.default_rng(0).choice(list("-01"), shape, p=[free, *[(1 - free) / 2] * 2])
    path = tmp_path / "cubes.pla"
    path.write_text(
        f".i {shape[1]}\n.o 1\n" + "".join("".join(row) + " 1\n" for row in rows.tolist())
    )
    (ours,), theirs = race(
        lambda: boolean.read(path),
        {"NumPy, cube by cube": lambda: read_cube_by_cube(path)},
        rounds=3,
        patience=1,
    )
    assert np.array_equal(ours.values, theirs["NumPy, cube by cube"])


def test_gaussian_kde_dropin(race, quick):
    samples = np.random.default_rng(0).normal(size=100 if quick else 50_000)
    points = np.linspace(-4, 4, 200)
    ours, theirs = race(
        lambda: dropin.gaussian_kde(samples)(points),
        {"SciPy": lambda: scipy.stats.gaussian_kde(samples)(points)},
        rounds=3,
    )
    assert ours == pytest.approx(theirs["SciPy"], rel=1e-8)
