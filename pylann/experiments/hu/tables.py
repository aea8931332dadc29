"""The study's numbers, beside the paper's where it prints any."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from pylann.experiments.convolutional import ARCHITECTURES
from pylann.experiments.hu.beyond import answer, series
from pylann.experiments.hu.protocol import (
    ABLATED,
    GROWTH,
    OVERFITTING,
    QUESTIONS,
    REGULARISERS,
    STABILITY,
    TOLERANCES,
    TRAININGS,
    USUAL,
)
from pylann.experiments.hu.ranking import kendall_taus, predictors
from pylann.experiments.hu.runs import Recorded, Trained, by_seed

# Table 2: C and the number of regions.
_TABLE_2 = {
    "NM": (34.24, 73_423),
    "PR": (25.98, 835),
    "C-L1": (25.70, 802),
    "L1": (26.22, 1_052),
    "L2": (26.91, 1_235),
}
# Table 3: the error on the training and the test rows.
_TABLE_3 = {
    ("MNIST", "L3M100T"): (0.0999, 0.0988),
    ("MNIST", "L6M100T"): (0.0979, 0.0971),
    ("MNIST", "L3M200T"): (0.0911, 0.0907),
    ("MNIST", "L3M300S"): (0.0944, 0.0942),
    ("CIFAR", "L3M300T"): (0.0989, 0.0977),
    ("CIFAR", "L3M200T"): (0.0979, 0.0984),
    ("CIFAR", "L6M200T"): (0.0973, 0.0970),
    ("CIFAR", "L3M400T"): (0.0984, 0.0976),
    ("CIFAR", "L3M(768,256,128)T"): (0.0970, 0.0979),
}

_MEASURES = ("complexity", "breakpoints")

Row = dict[str, Any]


@dataclass(frozen=True)
class Table:
    """Rows by column name. A cell that is a list has one value for each seed."""

    name: str
    title: str
    rows: list[Row]

    def cells(self) -> list[list[str]]:
        """The header and the rows as text, with each list as its mean ± standard deviation."""
        header = [name.replace("_", " ") for name in self.rows[0]]
        return [header, *([_text(cell) for cell in row.values()] for row in self.rows)]

    def by_seed(self) -> tuple[list[str], list[list[Any]]]:
        """The header and the rows, unrounded, with a row for each seed where there are seeds."""
        header = list(self.rows[0])
        seeds = [len(cell) for cell in self.rows[0].values() if isinstance(cell, list)]
        if not seeds:
            return header, [list(row.values()) for row in self.rows]
        return ["seed", *header], [
            [seed, *(cell[seed] if isinstance(cell, list) else cell for cell in row.values())]
            for row in self.rows
            for seed in range(seeds[0])
        ]


def tables(results: list[Trained], convolutional: list[Recorded]) -> Iterator[Table]:
    """Each table that these results have rows for."""
    for name, title, rows in (
        ("table2", "Table 2: regularisation on two moons", _two_moons),
        ("table3", "Table 3: the error on training and test rows", _errors),
        ("stability", "Figures 3 to 5: layer by layer", _stability),
        ("growth", "Figure 6: C during training", _growth),
        ("overfitting", "Figures 8, 10 and 14: regularisation on CIFAR-10", _overfitting),
        ("tolerance", "Theorem 1 and Figures 11 to 13: errors and tolerances", _tolerances),
        ("ranking", "Kendall's tau with the gap between training and test accuracy", _ranking),
        ("ranked", "The networks that were ranked", _ranked),
    ):
        if results and (found := list(rows(results))):
            yield Table(name, title, found)
    if convolutional:
        yield Table("convolutional", "Convolutional networks", list(_convolutional(convolutional)))
        yield Table("questions", "Three questions about their C", list(_questions(convolutional)))


def _last(seeds: Sequence[Recorded], *keys: str) -> Row:
    return {key: [each.history[-1][key] for each in seeds] for key in keys}


def _two_moons(results: list[Trained]) -> Iterator[Row]:
    for name in USUAL:
        seeds = by_seed(results, "MOON", OVERFITTING["MOON"], name)
        yield {
            "training": name,
            "paper_complexity": _TABLE_2[name][0],
            **_last(seeds, "complexity"),
            "paper_regions": _TABLE_2[name][1],
            "regions": [each.lann.count_regions(*each.box, progress=False) for each in seeds],
            **_last(seeds, "test_accuracy", "gap"),
        }


def _errors(results: list[Trained]) -> Iterator[Row]:
    for (data, network), paper in _TABLE_3.items():
        if seeds := by_seed(results, data, network):
            yield {
                "data": data,
                "network": network,
                "paper_train": paper[0],
                "train": [each.lann.error for each in seeds],
                "paper_test": paper[1],
                "test": [each.lann.error_on(each.data.x_test) for each in seeds],
            }


def _stability(results: list[Trained]) -> Iterator[Row]:
    for data, network in STABILITY.items():
        seeds = by_seed(results, data, network)
        for layer in range(len(seeds[0].network.activations) if seeds else 0):
            yield {
                "data": data,
                "network": network,
                "layer": layer,
                "amplification": [each.lann.amplification()[layer].mean() for each in seeds],
                "accumulated_error": [each.propagation.accumulated[layer].mean() for each in seeds],
                "flipped_by_a_fifth": [
                    each.ablated.flipped[layer, ABLATED.index(0.2)].mean() for each in seeds
                ],
            }


def _growth(results: list[Trained]) -> Iterator[Row]:
    for data, networks in GROWTH.items():
        for network in networks:
            if seeds := by_seed(results, data, network):
                yield {
                    "data": data,
                    "network": network,
                    "first_epoch": [each.history[0]["complexity"] for each in seeds],
                    "last_epoch": [each.history[-1]["complexity"] for each in seeds],
                    **_last(seeds, "test_accuracy"),
                }


def _overfitting(results: list[Trained]) -> Iterator[Row]:
    for name in REGULARISERS:
        if seeds := by_seed(results, "CIFAR", OVERFITTING["CIFAR"], name):
            measures = _last(seeds, "complexity", "train_accuracy", "test_accuracy", "gap")
            yield {"training": name, **measures}


def _tolerances(results: list[Trained]) -> Iterator[Row]:
    for data, network in [("MOON", OVERFITTING["MOON"]), *_TABLE_3]:
        if seeds := by_seed(results, data, network):
            ranges = [each.curve.stable_range for each in seeds]
            yield {
                "data": data,
                "network": network,
                "predicted_error": [each.propagation.predicted for each in seeds],
                "measured_error": [each.propagation.measured for each in seeds],
                "stable_below": [found[1] if found else math.nan for found in ranges],
            }


def _ranking(results: list[Trained]) -> Iterator[Row]:
    if ranked := [each for each in results if each.run.ranked]:
        yield from kendall_taus(ranked)


def _ranked(results: list[Trained]) -> Iterator[Row]:
    for each in results:
        if (run := each.run).ranked:
            names = {"network": run.network, "training": run.regulariser, "epochs": run.epochs}
            yield {**names, **predictors(each), "gap": each.history[-1]["gap"]}


def _convolutional(results: list[Recorded]) -> Iterator[Row]:
    keys = [f"{kind}_{measure}" for kind, measure in product(TOLERANCES, _MEASURES)]
    for network, training in product(ARCHITECTURES, TRAININGS):
        last = _last(series(results, network, training), "train_accuracy", "test_accuracy", *keys)
        yield {"network": network, "training": training, **last}


def _questions(results: list[Recorded]) -> Iterator[Row]:
    for question, network, kind in product(QUESTIONS, ARCHITECTURES, TOLERANCES):
        row: Row = {"question": question, "network": network, "tolerance": kind}
        for measure in _MEASURES:
            first, second = (
                [each.history[at][f"{kind}_{measure}"] for each in series(results, network, name)]
                for name, at in QUESTIONS[question]
            )
            if measure == "complexity":
                row |= {"expected_lower": first, "expected_higher": second}
            row[f"by_{measure}"] = answer(first, second)
        yield row


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, int):
        return f"{cell:,}"
    mean = float(np.mean(cell))
    if not math.isfinite(mean):
        return "-"
    decimals = 0 if abs(mean) >= 1000 else 2 if abs(mean) > 1 else 4
    spread = f" ± {np.std(cell, ddof=1):,.{decimals}f}" if np.size(cell) > 1 else ""
    return f"{mean:,.{decimals}f}{spread}"
