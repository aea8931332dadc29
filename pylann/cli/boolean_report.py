"""How `pylann boolean` shows its results."""

from typing import Any

import click

from pylann.cli.output import print_table
from pylann.files import write_csv
from pylann.wording import counted, listed

Result = dict[str, Any]
ERRORS = "c1_error", "c2_error", "total_error"
_NODES = "bias", "average_sensitivity", "bias_error", "average_sensitivity_error"


def print_results(results: list[Result], terms: list[str], settings: dict[str, Any]) -> None:
    """Print what was read, and a table with a row for each output or node."""
    first, network = results[0], "bias" in results[0]
    inputs, names = first["inputs"], first["input_names"]
    count = counted(inputs, "input")
    if network:
        count = counted(len(results), "node")
    elif names:
        count += f": {' '.join(names) if inputs <= 32 else listed(names)}"
    print_table([[count]])
    print_table([text] for text in first["left_out"])
    if unknown := first.get("unknown_as"):
        click.echo(f"On your word, missing rows and blank outputs are {unknown}")
    headings = {term: term.replace("c", "C") for term in terms}
    if network:
        own = {"inputs": "in-degree", "bias": "bias", "average_sensitivity": "average sensitivity"}
        headings = own | headings
    elif "unknown_rows" in first:
        headings["unknown_rows"] = "unknown rows"
    if sampled := sum(not result.get("exact", True) for result in results):
        rows = f"{settings['samples']:,} random rows with seed {settings['seed']}"
        click.echo(f"{sampled:,} of {len(results):,} sampled, on {rows}: ± is a standard error")
    elif "exact" in first:
        click.echo("Every figure is exact")
    labels = [result["name"] or str(index) for index, result in enumerate(results)]
    lines = [[_shown(r[key], r.get(f"{key}_error")) for key in headings] for r in results]
    print_table(
        [
            ["node" if network else "output", *headings.values()],
            *([label, *line] for label, line in zip(labels, lines, strict=True)),
        ]
    )
    if network:
        mean = _shown(first["network_sensitivity"], first["network_sensitivity_error"])
        click.echo(f"Mean sensitivity {mean}: a network is ordered below 1, and chaotic above")
    if "activities" in first:
        click.echo()
        _print_activities(results, labels, network)


def _print_activities(results: list[Result], labels: list[str], network: bool) -> None:
    names = results[0]["input_names"] or range(results[0]["inputs"])
    lines = [["node", "activities"] if network else ["activity", *names]]
    for label, r in zip(labels, results, strict=True):
        cells = list(map(_shown, r["activities"], r.get("activity_errors", [0] * r["inputs"])))
        if network:  # Each node has inputs of its own.
            pairs = zip(r["input_names"], cells, strict=True)
            cells = [", ".join(f"{name} {cell}" for name, cell in pairs)]
        lines.append([label, *cells])
    print_table(lines)


def _shown(value: Any, error: float | None) -> str:
    if error:
        return f"{value:.4g} ± {error:.2g}"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def write_results(path: str, results: list[Result], terms: list[str]) -> None:
    """A row for each output. Activities have a column for each input, by its place in the row."""
    first = results[0]
    optional = "unknown_rows", "exact", *ERRORS, *_NODES
    keys = ["inputs", *terms, *(key for key in optional if key in first)]
    width = max(result["inputs"] for result in results)
    lists = {"activities": "activity", "activity_errors": "activity_error"}
    lists = {key: heading for key, heading in lists.items() if key in first}
    header = ["name", *keys, "input_names"] if lists else ["name", *keys]
    header += [f"{heading}_{place}" for heading in lists.values() for place in range(width)]

    def row(index: int, result: Result) -> list[Any]:
        cells = [result["name"] or index, *(result[key] for key in keys)]
        if lists:
            cells.append(" ".join(result["input_names"] or ()))
        for key in lists:
            cells += [*result[key], *[""] * (width - result["inputs"])]
        return cells

    write_csv(path, header, (row(*numbered) for numbered in enumerate(results)))
