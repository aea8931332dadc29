"""`pylann reproduce franco`."""

from typing import Any

import click

from pylann.cli.cluster import executor_at, scheduler_option
from pylann.cli.options import backend_option, json_option, threads_option
from pylann.cli.output import print_json, print_table
from pylann.errors import import_extra

_TITLES = {
    "table1": "Table 1: symmetric functions",
    "table2": "Table 2: quasi-random functions",
    "claims": "The paper's claims, by paired t-tests",
    "trends": "Symmetric functions: the share learnt as more complex, and two correlations",
}
_FORMATS = {"best_epoch": ".0f", "p_value": ".1g", "difference": "+.4f", "standard_error": ".4f"}


@click.command("franco")
@click.option(
    "--out",
    type=click.Path(file_okay=False),
    help="The folder for all results.  [default: franco-results, or franco-quick with --quick]",
)
@click.option("--quick", is_flag=True, help="Few functions and epochs: a trial, not a result.")
@scheduler_option
@backend_option
@threads_option
@json_option
def command(
    out: str | None, quick: bool, scheduler: str | None, as_json: bool, **options: Any
) -> None:
    """Repeat the study of Franco et al. (2005) on architectures and Boolean complexity.

    Finished runs are kept, so the same command goes on where it was stopped.
    """
    import_extra("matplotlib", "plot", "this study")
    from pylann.experiments.franco import reproduce

    out = out or ("franco-quick" if quick else "franco-results")
    with executor_at(scheduler) as executor:
        tables = reproduce(out, quick, executor=executor, **options)
    if as_json:
        print_json({"quick": quick} | tables)
        return
    for name, rows in tables.items():
        click.echo(_TITLES[name])
        cells = ([_cell(*item) for item in row.items()] for row in rows)
        print_table([list(map(_heading, rows[0])), *cells])
        click.echo()
    print_table([[f"Figures and tables are in {out}."]])
    if quick:
        click.echo("This was a quick trial: its numbers are not the study's.")


def _heading(column: str) -> str:
    if column.startswith("paper_"):
        return "paper"
    return "±" if column.endswith(("_se", "standard_error")) else column.replace("_", " ")


def _cell(column: str, value: object) -> object:
    if isinstance(value, float):
        return format(value, _FORMATS.get(column, ".3f"))
    return "" if value is None else value
