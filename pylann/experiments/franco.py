"""The study of Franco, Jerez and Bravo (2005), and tests of what it claims."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pylann import boolean, plot
from pylann.boolean import SweepResult
from pylann.boolean.sweeps.settings import label
from pylann.files import RUNS_CSV, FilePath, require_replaceable, write_study_table
from pylann.plot.canvas import panels, save_figure

INPUTS = 8
ONE_LAYER = ("5", "10", "25", "50", "100", "250", "500")
WIDE = ("250-50", "250-250", "250-500")

# The paper's generalisation, best epoch and final training error.
TABLE_1 = {
    "5": (0.761, 256, 0.111),
    "50": (0.781, 167, 0.019),
    "250": (0.803, 132, 0.060),
    "500": (0.780, 291, 0.187),
    "250-5": (0.839, 192, 0.150),
    "250-10": (0.852, 186, 0.136),
    "250-25": (0.846, 159, 0.142),
}
TABLE_2 = {
    "5": (0.789, 79, 0.063),
    "50": (0.787, 58, 0.004),
    "250": (0.785, 132, 0.060),
    "5-5": (0.798, 19, 0.165),
    "5-10": (0.795, 44, 0.136),
    "5-50": (0.792, 83, 0.129),
}

Rows = list[dict[str, Any]]


@dataclass(frozen=True)
class Study:
    """The three sweeps. `wide` has the largest second layers, on some symmetric functions."""

    symmetric: SweepResult
    quasi_random: SweepResult
    wide: SweepResult


def plan(quick: bool) -> dict[str, dict[str, Any]]:
    """The arguments of each sweep."""
    symmetric = boolean.symmetric_functions(INPUTS)
    # A sample that is spread over all the bits of a function's index.
    shuffled = symmetric[np.arange(len(symmetric)) * 197 % len(symmetric)]
    quasi_random = [
        boolean.quasi_random_functions(INPUTS, level / 10, 1 if quick else 100, seed=level)
        for level in range(1, 11)
    ]
    epochs = 50 if quick else 800
    return {
        "symmetric": {
            "functions": shuffled[:16] if quick else symmetric,
            "architectures": [*ONE_LAYER, "250-5", "250-10", "250-25"],
            "repeats": 1 if quick else 5,
            "epochs": epochs,
        },
        "quasi_random": {
            "functions": np.concatenate(quasi_random),
            "architectures": [*ONE_LAYER, "5-5", "5-10", "5-50"],
            "repeats": 1,
            "epochs": epochs,
        },
        "wide": {
            "functions": shuffled[: 2 if quick else 32],
            "architectures": ["250-10", *WIDE],
            "repeats": 1,
            "epochs": epochs,
        },
    }


def reproduce(folder: FilePath, quick: bool = False, **options: Any) -> dict[str, Rows]:
    """Run the study, write its tables and figures into `folder`, and return the tables.

    Runs are kept there too, so a second call does only what is left. `options` go to each sweep.
    """
    out = Path(folder)
    out.mkdir(parents=True, exist_ok=True)
    store = out / ("quick.sqlite" if quick else "runs.sqlite")
    sweeps = {
        name: boolean.sweep(**arguments, store=store, **options)
        for name, arguments in plan(quick).items()
    }
    study = Study(**sweeps)
    tables = {
        "table1": beside_paper(study.symmetric, TABLE_1),
        "table2": beside_paper(study.quasi_random, TABLE_2),
        "claims": list(claims(study)),
        "trends": list(trends(study.symmetric)),
    }
    for name, rows in tables.items():
        write_study_table(out / f"{name}.csv", list(rows[0]), (list(row.values()) for row in rows))
    for name, result in sweeps.items():
        require_replaceable(out / f"{name}.csv", RUNS_CSV)
        result.to_csv(out / f"{name}.csv")
    _draw(study, out)
    return tables


def beside_paper(result: SweepResult, paper: dict[str, tuple[float, int, float]]) -> Rows:
    """Each architecture's means, with the paper's where it gives them."""
    rows = []
    for ours in result.by_architecture():
        row = {key: ours[key] for key in ("architecture", "generalization", "generalization_se")}
        theirs = paper.get(ours["architecture"], (None, None, None))
        for key, value in zip(("generalization", "best_epoch", "train_error"), theirs, strict=True):
            row |= {key: ours[key], f"paper_{key}": value}
        rows.append(row)
    return rows


def claims(study: Study) -> Iterator[dict[str, Any]]:
    """A paired test for each of the paper's claims that one architecture beats another.

    A difference is significant if its p-value is below 0.05 divided by the number of tests.
    """
    symmetric, random, wide = study.symmetric, study.quasi_random, study.wide
    is_complex = symmetric.levels >= 0.6
    tests = [
        *(("symmetric", symmetric, "250", h, None) for h in ONE_LAYER if h != "250"),
        *(("symmetric", symmetric, "250-10", h, None) for h in ("250", "250-5", "250-25")),
        ("symmetric, level >= 0.6", symmetric, "250-10", "250", is_complex),
        ("symmetric, level < 0.6", symmetric, "250-10", "250", ~is_complex),
        *(("symmetric, a sample", wide, "250-10", h, None) for h in WIDE),
        *(("quasi-random", random, "5", h, None) for h in ONE_LAYER[1:]),
        *(("quasi-random", random, "5-5", h, None) for h in ("5", "5-10", "5-50")),
    ]
    for family, result, better, worse, where in tests:
        test = result.compare(better, worse, where)
        verdict = "holds" if test.difference > 0 else "reversed"
        yield {
            "family": family,
            "better": better,
            "than": worse,
            **vars(test),
            "verdict": verdict if test.p_value < 0.05 / len(tests) else "not shown",
        }


def trends(result: SweepResult) -> Iterator[dict[str, Any]]:
    """The figures behind the paper's remarks on learned functions, training time and weights."""
    target = result.target_complexity
    for index, hidden in enumerate(result.architectures):
        epochs = result.best_epoch[index]
        weights = result.mean_weights[index][..., 0]
        with np.errstate(invalid="ignore"):
            yield {
                "architecture": label(hidden),
                "learned_more_complex": (target < result.learned_complexity[index].T).mean(),
                "epoch_with_complexity": np.corrcoef(epochs.mean(axis=1), target)[0, 1],
                "weights_with_epoch": np.corrcoef(weights.ravel(), epochs.ravel())[0, 1],
            }


def _draw(study: Study, out: Path) -> None:
    figures = [
        (study.symmetric, ONE_LAYER, "Symmetric functions, one hidden layer"),
        (study.symmetric, ("250", "250-5", "250-10"), "Symmetric functions, a second layer"),
        (study.quasi_random, ONE_LAYER, "Quasi-random functions, one hidden layer"),
    ]
    for number, (result, architectures, title) in enumerate(figures, 1):
        figure, (ax,) = panels(1, 1, (5.2, 3.6))
        plot.generalization(result, architectures, ax=ax).set_title(title)
        save_figure(figure, out / f"figure{number}.png")
