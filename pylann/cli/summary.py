"""The comparison of several models: a row and an error bar for each network, over its seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import click
import numpy as np

from pylann.cli.output import print_table
from pylann.cli.report import SETTINGS, Measured
from pylann.errors import PylannError
from pylann.files import write_csv
from pylann.lann.description import model_outline
from pylann.plot.canvas import save_figure
from pylann.plot.networks import comparison_figure
from pylann.plot.series import mean_and_deviation, plus_minus

Groups = Mapping[str, Sequence[Measured]]

_MEASURES = ("complexity", "breakpoints", "error", "held_out_error")
_PRINT_DPI = 300


def grouped(
    results: Sequence[Measured], seeds: Mapping[str, tuple[str, int | None]]
) -> tuple[list[Measured], Groups]:
    """The results with their groups and seeds, and those of each group, which has one shape."""
    results = [replace(r, group=seeds[r.model][0], seed=seeds[r.model][1]) for r in results]
    groups: dict[Any, list[Measured]] = {}
    for result in results:
        groups.setdefault(result.group, []).append(result)
        first = groups[result.group][0]
        ours, theirs = ([(s.curve.name, s.neurons) for s in r.lann.sites] for r in (first, result))
        if ours != theirs or model_outline(first.lann) != model_outline(result.lann):
            raise PylannError(
                f"{first.model} and {result.model} are named as seeds of one network, but their "
                "layers differ: rename one, or leave it out"
            )
    return results, groups


def print_summary(groups: Groups) -> None:
    """Print a row for each group, with each measure as its mean ± its standard deviation."""
    records = _records(groups)
    names = [n for n in records[0] if n not in SETTINGS and not n.endswith("_sd")]
    rows = [[_cell(record, name) for name in names] for record in records]
    click.echo("\nMean ± standard deviation over the seeds:")
    print_table([[name.replace("_", " ") for name in names], *rows])


def write_summary(path: str, groups: Groups) -> None:
    """Write that table as a CSV file, with each deviation in a column of its own."""
    records = _records(groups)
    write_csv(path, list(records[0]), [list(record.values()) for record in records])


def draw_summary(path: str, groups: Groups) -> None:
    """Write the figure that compares the groups."""
    results = {name: [r.bootstrap or r.lann for r in seeds] for name, seeds in groups.items()}
    curves = {name: [result.curve for result in seeds] for name, seeds in groups.items()}
    save_figure(comparison_figure(results, curves), path, _PRINT_DPI)


def _records(groups: Groups) -> list[dict[str, Any]]:
    records = []
    for name, results in groups.items():
        facts = [result.facts() for result in results]
        seeds = " ".join(str(result.seed) for result in results if result.seed is not None)
        outline = model_outline(results[0].lann)
        record: dict[str, Any] = {"group": name, "network": outline, "seeds": seeds}
        for measure in (each for each in _MEASURES if each in facts[0]):
            found = mean_and_deviation([each[measure] for each in facts])
            record[measure], record[f"{measure}_sd"] = (None if np.isnan(x) else x for x in found)
        if "standard_error" in facts[0]:
            record["bootstrap_se"] = np.mean([each["standard_error"] for each in facts])
        records.append(record | {setting: facts[0][setting] for setting in SETTINGS})
    return records


def _cell(record: Mapping[str, Any], name: str) -> Any:
    deviation = record.get(f"{name}_sd")
    if deviation is None:
        return "" if record[name] is None else record[name]
    return plus_minus(record[name], deviation)
