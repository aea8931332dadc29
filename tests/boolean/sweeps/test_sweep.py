import hashlib
import pickle
import threading
import tracemalloc

import numpy as np
import pytest
from scipy import stats

from pylann import PylannError, boolean
from tests import reference_backprop as reference
from tests.boolean.sweeps.trials import FUNCTIONS, assert_same, small_sweep


def plain_run(values, care, hidden, name, epochs, rate, momentum, split, initial_scale, bipolar):
    """One run as docs/sweeps.md defines it."""

    def stream(purpose, count, dtype):
        shake = hashlib.shake_128(f"{name} {purpose}".encode())
        return np.frombuffer(shake.digest(count * np.dtype(dtype).itemsize), dtype)

    inputs = len(values).bit_length() - 1
    rows = [row for row in np.argsort(stream("rows", len(values), "<u8")) if care[row]]
    ends = np.cumsum([int(len(rows) * share) for share in split[:2]])
    training, validation, test = np.split(rows, ends)
    widths = (inputs, *hidden, 1)
    count = np.dot(np.add(widths[:-1], 1), widths[1:])
    start = stream("-".join(map(str, hidden)), count, "<i4") / 2**31 * initial_scale
    weights, epoch, error, outputs = reference.train(
        widths, start, values, training, validation, epochs, rate, momentum, bipolar
    )
    learned = outputs > 0.5
    complexity = boolean.complexity(boolean.TruthTable(learned, care)).total
    sizes = [abs(layer[:, :-1]).mean() for layer in reference.layers_of(widths, weights)]
    return [(learned == values)[test].mean(), epoch, error, complexity, *sizes]


@pytest.mark.parametrize("has_dont_cares", [False, True])
def test_every_figure_is_that_of_the_plain_protocol(backend, has_dont_cares):
    values = FUNCTIONS[2]
    care = np.arange(64) % 5 > 0 if has_dont_cares else np.ones(64, bool)
    options = {"epochs": 12, "rate": 0.9, "momentum": 0.5, "split": (0.6, 0.25, 0.15)}
    options |= {"initial_scale": 0.8, "bipolar": has_dont_cares}
    table = boolean.TruthTable(values, care)
    result = boolean.sweep([table] * 2, [(7, 3)], repeats=2, seed=4, backend=backend, **options)
    packed = np.packbits([values & care, care], bitorder="little")
    fingerprint = hashlib.shake_128(packed.tobytes()).hexdigest(16)
    for copy, repeat in np.ndindex(2, 2):
        expected = plain_run(values, care, (7, 3), f"4 {fingerprint} {copy} {repeat}", **options)
        arrays = result.generalization, result.best_epoch, result.train_error
        found = [array[0, copy, repeat] for array in (*arrays, result.learned_complexity)]
        found += list(result.mean_weights[0][copy, repeat])
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert result.target_complexity.tolist() == [boolean.complexity(table).total] * 2


def test_an_easy_function_is_learnt_and_parity_is_not():
    first_input, parity = np.arange(256) >> 7, np.bitwise_count(np.arange(256)) & 1
    result = boolean.sweep([first_input, parity], [5], repeats=3)
    assert (result.generalization[0, 0] == 1).all()
    assert (result.learned_complexity[0, 0] == 1 / 8 + 1 / 4).all()
    assert result.generalization[0, 1].mean() < 0.6


def test_a_run_depends_on_neither_threads_nor_other_runs(backend):
    whole = small_sweep(backend=backend, threads=1)
    assert_same(whole, small_sweep(backend=backend, threads=3))
    part = small_sweep(FUNCTIONS[[4, 1]], [(9, 3)], repeats=1, backend=backend)
    np.testing.assert_array_equal(part.train_error[0], whole.train_error[1, [4, 1], :1])


def test_repeats_copies_and_seeds_are_independent():
    errors = [small_sweep(FUNCTIONS[[1, 1]], seed=seed).train_error for seed in (0, 1)]
    assert len(np.unique(errors)) == np.size(errors)


def test_functions_with_different_dont_cares_share_a_sweep():
    tables = [boolean.TruthTable(FUNCTIONS[1], np.arange(64) < known) for known in (20, 64, 41)]
    together = small_sweep(tables)
    for index, table in enumerate(tables):
        assert (small_sweep(table).train_error[:, 0] == together.train_error[:, index]).all()


def test_what_a_dont_care_holds_changes_nothing():
    care = np.arange(64) < 40
    tables = [boolean.TruthTable(np.where(care, FUNCTIONS[1], fill), care) for fill in (0, 1)]
    assert_same(*map(small_sweep, tables))


def test_a_file_gives_its_functions_and_names(tmp_path):
    path = tmp_path / "two.pla"
    path.write_text(".i 3\n.o 2\n.ob =first b\n1-- 10\n-11 01\n")
    result = small_sweep(str(path))
    assert_same(result, small_sweep([[0, 0, 0, 0, 1, 1, 1, 1], [0, 0, 0, 1, 0, 0, 0, 1]]))
    result.to_csv(tmp_path / "runs.csv")
    assert (tmp_path / "runs.csv").read_text().splitlines()[1].startswith("4,0,'=first,0,")


def test_the_table_of_runs_holds_each_run_in_its_place(tmp_path):
    pandas = pytest.importorskip("pandas")
    result = small_sweep()
    result.to_csv(tmp_path / "runs.csv")
    frame = result.to_dataframe()
    pandas.testing.assert_frame_equal(pandas.read_csv(tmp_path / "runs.csv"), frame, False)
    row = frame.set_index(["architecture", "function", "repeat"]).loc["9-3", 4, 1]
    assert row["train_error"] == result.train_error[1, 4, 1]
    assert row["mean_weight_3"] == result.mean_weights[1][4, 1, 2]
    assert frame["mean_weight_3"].isna().sum() == len(frame) / 2


def test_standard_errors_are_over_functions():
    result = small_sweep()
    means = result.generalization[1].mean(axis=1)
    summary = result.by_architecture()[1]
    assert summary["generalization"] == pytest.approx(means.mean())
    assert summary["generalization_se"] == pytest.approx(stats.sem(means))
    for summary in result.by_level():
        chosen = abs(result.target_complexity - summary["level"]) < 0.05
        epochs = result.best_epoch[result.index(summary["architecture"]), chosen]
        assert (summary["functions"], summary["best_epoch"]) == (
            chosen.sum(),
            pytest.approx(epochs.mean()),
        )


def test_one_function_has_the_error_of_its_repeats():
    result = small_sweep(FUNCTIONS[1], repeats=4)
    expected = stats.sem(result.train_error[0, 0])
    assert result.by_architecture()[0]["train_error_se"] == pytest.approx(expected)
    assert "nan" not in repr(small_sweep(FUNCTIONS[1], repeats=1))


def test_a_half_rounds_up_to_the_next_level():
    result = small_sweep(np.arange(256) == 0), small_sweep(np.arange(16) < 4)
    result[1].target_complexity[0] = 0.1 + 0.35  # 0.44999999999999996
    assert [r.levels[0] for r in result] == [0.0, 0.5]


def test_a_comparison_is_scipys_paired_test():
    result = small_sweep(rate=2)
    chosen = np.arange(len(FUNCTIONS)) > 0
    first, second = result.generalization[:, chosen].mean(axis=2)
    found = result.compare(4, "9-3", chosen)
    assert found.difference == pytest.approx((first - second).mean())
    assert found.p_value == pytest.approx(stats.ttest_rel(first, second).pvalue)
    assert result.compare(4, 4).p_value == 1
    with pytest.raises(PylannError, match="no architecture 5, only 4, 9-3"):
        result.compare(4, 5)


def test_a_result_pickles_and_prints():
    result = small_sweep()
    copy = pickle.loads(pickle.dumps(result))
    assert_same(copy, result)
    assert repr(copy).startswith("6 functions of 6 inputs, 2 repeats, 10 epochs\n")


def test_sweeps_run_from_several_threads_at_once():
    results = []
    threads = [threading.Thread(target=lambda: results.append(small_sweep())) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(results) == 3
    for result in results:
        assert_same(result, small_sweep())


def test_memory_grows_only_with_the_results():
    def peak(repeats):
        tracemalloc.start()
        boolean.sweep([0, 1, 1, 0], [1], repeats=repeats, epochs=1, threads=1)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(1)
    assert (peak(25_000) - peak(5_000)) / 20_000 < 2 * 44  # The results take 44 bytes a run.


def test_the_progress_bar_goes_to_standard_error(capsys):
    small_sweep(progress=True)
    printed = capsys.readouterr()
    assert "Training" in printed.err
    assert printed.out == ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"functions": np.zeros((0, 8))}, "at least one function"),
        ({"functions": [0, 1]}, "2 known rows is too small"),
        ({"functions": np.zeros(2**21, bool)}, "at most 20 inputs"),
        ({"architectures": []}, "at least one architecture"),
        ({"architectures": [()]}, "1 to 100 hidden layers"),
        ({"architectures": (250, 10)}, "ambiguous"),
        ({"architectures": [5, "5"]}, "listed twice"),
        ({"architectures": ["5,10"]}, "as 50 or 250-10"),
        ({"architectures": [0]}, "width"),
        ({"architectures": [2.5]}, "width"),
        ({"architectures": [(5000, 5000)]}, "parameters"),
        ({"repeats": 0}, "repeats"),
        ({"repeats": 10**12}, "at most 20,000,000 runs"),
        ({"epochs": 0}, "epochs"),
        ({"seed": -1}, "seed"),
        ({"rate": float("nan")}, "rate"),
        ({"momentum": 1}, "momentum"),
        ({"split": (0.5, 0.5)}, "three shares"),
        ({"split": (50, 25, 25)}, "add up to 1"),
        ({"initial_scale": 1e30}, "initial_scale"),
        ({"bipolar": "no"}, "bipolar"),
        ({"executor": "dask"}, "get_executor"),
    ],
)
def test_bad_arguments_are_refused_before_a_store_is_made(arguments, message, tmp_path):
    with pytest.raises(PylannError, match=message):
        small_sweep(**arguments, store=tmp_path / "runs.sqlite")
    assert not list(tmp_path.iterdir())
