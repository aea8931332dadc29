"""Benchmarks are races: pylann and its rivals take turns in one run, and the ratios are printed."""

import time

import pytest

_RATIOS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="small inputs, one round, no figures")
    parser.addoption("--reference-rows", type=int, help="race plain NumPy on so many MNIST rows")


@pytest.fixture(scope="session")
def quick(request):
    """Whether to run on small inputs, only to show that the benchmarks still work."""
    return request.config.getoption("--quick")


@pytest.fixture
def record(request):
    """record(rival, ours, theirs, unit) adds a row to the table of ratios."""

    def add(rival, ours, theirs, unit):
        case = request.node.name.removeprefix("test_")
        request.config.stash.setdefault(_RATIOS, []).append((case, rival, ours, theirs, unit))

    return add


@pytest.fixture
def race(benchmark, record, quick):
    """race(ours, {name: rival}) times each function and returns (our result, {name: result}).

    Each side's time is its best round. Rivals run between our rounds, so that both meet the same
    machine; one that has used up `patience` seconds sits out the remaining rounds. `calls` repeats
    a function too short to time alone. `scale[name]` multiplies the time of a rival that does
    only a part of our work.
    """

    def run(ours, rivals, rounds=7, calls=1, patience=5.0, scale=None):
        times = {name: [] for name in rivals}
        results = {}

        def repeated(function):
            for _ in range(calls):
                result = function()
            return result

        def rivals_turn():
            for name, rival in rivals.items():
                if sum(times[name]) < patience:
                    start = time.perf_counter()
                    results[name] = repeated(rival)
                    times[name].append(time.perf_counter() - start)
            # Thread pools spin for a while after their work, and would slow whoever runs next.
            time.sleep(0 if quick else 0.15)

        ours()
        result = benchmark.pedantic(
            lambda: repeated(ours), setup=rivals_turn, rounds=1 if quick else rounds
        )
        for name in rivals:
            theirs = min(times[name]) * (scale or {}).get(name, 1)
            record(name, 1e3 * benchmark.stats["min"] / calls, 1e3 * theirs / calls, "ms")
        return result, results

    return run


def pytest_terminal_summary(terminalreporter, config):
    write = terminalreporter.write_line
    write("| case | beside | pylann | the other | other ÷ pylann |")
    write("|---|---|--:|--:|--:|")
    for case, rival, ours, theirs, unit in config.stash.get(_RATIOS, []):
        ratio = theirs / ours if ours else float("inf")
        figures = f"{_round(ours)} {unit} | {_round(theirs)} {unit} | {_round(ratio)}"
        write(f"| `{case}` | {rival} | {figures} |")


def _round(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
