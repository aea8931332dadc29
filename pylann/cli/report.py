"""How `pylann measure` shows its results."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from pylann.cli.output import print_json, print_table
from pylann.files import write_csv
from pylann.lann.analysis.bootstrap import Bootstrap
from pylann.lann.analysis.tolerance import ToleranceCurve
from pylann.lann.description import (
    bootstrap_lines,
    data_lines,
    kink_lines,
    model_outline,
    report_lines,
)
from pylann.lann.result import LANN

_COLUMNS = ("model", "network", "complexity", "breakpoints", "error", "max_error")
SETTINGS = ("method", "tolerance", "relative", "output", "share")
_OF_A_BOOTSTRAP = ("standard_error", "interval", "samples")
_LISTS = ("folded", "left_out", "assumed", "left_exact")
_OPTIONAL_COLUMNS = (
    "standard_error",
    "interval_low",
    "interval_high",
    "proved_error",
    "held_out_error",
    "folded",
    "head",
    "left_out",
    "assumed",
    "left_exact",
    "warning",
    "group",
    "seed",
)


@dataclass(frozen=True)
class Measured:
    """One model's result. A `figure` or a `curve` is there if a picture needs it."""

    model: str
    lann: LANN
    held_out_error: float | None
    held_out_notes: tuple[str, ...]
    rows_in_bounds: int
    bootstrap: Bootstrap | None = None
    figure: Any = None
    curve: ToleranceCurve | None = None
    group: str | None = None
    seed: int | None = None

    def facts(self) -> dict[str, Any]:
        """What `--json` says of it."""
        facts = {"model": self.model, **self.lann.to_dict()}
        if self.held_out_error is not None:
            facts |= {"held_out_error": self.held_out_error, "held_out_notes": self.held_out_notes}
        if self.bootstrap:
            facts |= {name: getattr(self.bootstrap, name) for name in _OF_A_BOOTSTRAP}
        if self.seed is not None:
            facts |= {"group": self.group, "seed": self.seed}
        return facts


def print_results(results: Sequence[Measured], several: bool, as_json: bool) -> None:
    """Print one model's report, a table of several, or the JSON of either."""
    first = results[0]
    if as_json:
        print_json([result.facts() for result in results] if several else first.facts())
    elif several:
        header, rows = _table(results, ())
        print_table([[name.replace("_", " ") for name in header], *rows])
        lines = [line for result in results for line in data_lines(result.lann)]
        lines += [("held-out data", note) for result in results for note in result.held_out_notes]
        if not first.facts()["columns"] and len(set(lines)) == 1:  # A bare array needs no word.
            lines = []
        if lines := [*lines, *(line for result in results for line in kink_lines(result.lann))]:
            click.echo()
            print_table(dict.fromkeys(lines))
    else:
        error = first.held_out_error
        more = [] if error is None else [("held-out error", f"{error:.4g}")]
        more += [("held-out data", note) for note in first.held_out_notes]
        spread = bootstrap_lines(first.bootstrap) if first.bootstrap else []
        print_table([*report_lines(first.lann), *spread, *more])


def write_results(path: str, results: Sequence[Measured]) -> None:
    """Write a CSV file with a row for each model."""
    write_csv(path, *_table(results, SETTINGS))


def _table(results: Sequence[Measured], more: Sequence[str]) -> tuple[list[str], list[list[Any]]]:
    records = []
    for result in results:
        facts = result.facts()
        facts |= {name: "; ".join(facts.get(name, ())) or None for name in _LISTS}
        facts["proved_error"] = result.lann.certificate and result.lann.certificate.bound.max()
        facts["interval_low"], facts["interval_high"] = facts.get("interval", (None, None))
        warning = "data looks unscaled" if facts.get("looks_unscaled") else None
        records.append(facts | {"network": model_outline(result.lann), "warning": warning})
    used = [name for name in _OPTIONAL_COLUMNS if any(r.get(name) is not None for r in records)]
    header = [*_COLUMNS, *used, *more]
    return header, [["" if r.get(name) is None else r[name] for name in header] for r in records]
