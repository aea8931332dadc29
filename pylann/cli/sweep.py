"""`pylann sweep`."""

import os
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from pylann import boolean
from pylann.boolean.files import FORMATS, read_several
from pylann.boolean.sweeps.driver import as_tables
from pylann.boolean.sweeps.result import spread
from pylann.cli.boolean import unknown_option
from pylann.cli.cluster import executor_at, scheduler_option
from pylann.cli.destinations import Destinations
from pylann.cli.options import backend_option, json_option, threads_option
from pylann.cli.output import print_json, print_table
from pylann.errors import PylannError
from pylann.files import JOURNAL_ENDINGS, PICTURE, RUNS_CSV

_FILE = click.Path(dir_okay=False)


def _split(context: click.Context, option: click.Parameter, text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError as error:
        raise click.BadParameter(f"give three shares with commas, not {text!r}") from error


@click.command("sweep", context_settings={"show_default": True})
@click.argument("files", nargs=-1, type=_FILE)
@click.option(
    "--symmetric",
    metavar="N",
    type=click.IntRange(2, 12),
    help="Train on every symmetric function of N inputs.",
)
@click.option(
    "--quasi-random",
    metavar="N",
    type=click.IntRange(2, 20),
    help="Train on quasi-random functions of N inputs, of complexity 0.1, 0.2, ... 1.",
)
@click.option(
    "--count",
    type=click.IntRange(1),
    default=10,
    help="How many quasi-random functions at each complexity.",
)
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The files' format, if their suffix does not say.",
)
@click.option(
    "--outputs",
    metavar="NAMES|N",
    help="A CSV file's output columns: their names, with commas, or N for the last N.",
)
@unknown_option
@click.option(
    "-a",
    "--architecture",
    "architectures",
    metavar="WIDTHS",
    multiple=True,
    default=("5", "250-10"),
    help="The widths of the hidden layers, such as 50 or 250-10. May be repeated.",
)
@click.option("--repeats", default=5, help="Runs for each function and architecture.")
@click.option("--epochs", default=800, help="Passes over the training rows.")
@click.option(
    "--seed",
    default=0,
    help="The seed of the splits, the first weights and the quasi-random functions.",
)
@click.option("--rate", default=0.05, help="The learning rate.")
@click.option("--momentum", default=0.3, help="The fraction of an update that the next one keeps.")
@click.option(
    "--split",
    default="0.5,0.25,0.25",
    callback=_split,
    help="The fractions of the rows for training, validation and test.",
)
@click.option(
    "--initial-scale",
    default=0.5,
    help="The first weights are drawn uniformly between minus and plus this.",
)
@click.option("--bipolar", is_flag=True, help="Feed the inputs as -1 and 1.")
@click.option(
    "--store",
    type=_FILE,
    help="Keep finished runs in this file, and skip those that it already has.",
)
@click.option("--csv", type=_FILE, help="Write every run to this CSV file.")
@click.option(
    "--plot",
    "picture",
    type=_FILE,
    help="Draw generalisation against complexity, as a PNG, PDF or SVG.",
)
@scheduler_option
@backend_option
@threads_option
@json_option
def command(
    files: tuple[str, ...],
    symmetric: int | None,
    quasi_random: int | None,
    count: int,
    format: str | None,
    outputs: str | None,
    unknown: str | None,
    csv: str | None,
    picture: str | None,
    scheduler: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Compare how well architectures learn Boolean functions.

    Networks are trained on some rows of each truth table, and tested on others. The functions are
    the outputs in FILES, as `pylann boolean` reads them, or one of the two families.
    """
    if bool(files) + bool(symmetric) + bool(quasi_random) != 1:
        raise click.UsageError("give one of FILES, --symmetric N and --quasi-random N")
    destinations = Destinations(files)
    if (store := options["store"]) is not None:  # It checks its own content as it opens.
        destinations.reserve(store)
        for ending in JOURNAL_ENDINGS:
            destinations.reserve(os.path.realpath(store) + ending)
    destinations.add(csv, RUNS_CSV)
    destinations.add(picture, PICTURE)
    if picture is not None:
        from pylann.plot.canvas import picture_format  # Plots load all the code of a LANN.

        picture_format(picture)
    functions: Any
    read: dict[str, list[Any]] = {}
    if symmetric:
        functions = boolean.symmetric_functions(symmetric)
    elif quasi_random:
        functions = _quasi_random(quasi_random, count, options["seed"])
    else:
        columns = int(outputs) if outputs and outputs.isdecimal() else outputs
        found = list(zip(files, read_several(files, format, columns, unknown), strict=True))
        functions = as_tables([table for _, tables in found for table in tables])
        read["unknown_rows"] = [table.unknown_rows for table in functions]
        read["left_out"] = [f"{f}: {text}" for f, tables in found for text in tables[0].left_out]
    with executor_at(scheduler) as executor:
        result = boolean.sweep(functions, executor=executor, **options)

    try:
        if as_json:
            summaries = {"architectures": result.by_architecture(), "levels": result.by_level()}
            sizes = {"inputs": result.inputs, "repeats": options["repeats"]}
            print_json(sizes | read | asdict(result.settings) | summaries)
        else:
            print_table([text] for text in read.get("left_out", ()))
            if rows := sum(read.get("unknown_rows", ())):
                click.echo(f"Unknown rows, not trained or tested on: {rows:,}")
            click.echo(result)
            _print_levels(result)
    finally:  # A closed pipe, as after `| head`, must not cost the files.
        if csv is not None:
            result.to_csv(csv)
        if picture is not None:
            _draw(result, picture)


def _draw(result: boolean.SweepResult, picture: str) -> None:
    from pylann.plot import generalization
    from pylann.plot.canvas import panels, save_figure

    figure, (ax,) = panels(1, 1, (5.2, 3.6))
    generalization(result, ax=ax)
    save_figure(figure, picture)


def _quasi_random(inputs: int, count: int, seed: int) -> np.ndarray:
    if (10 * count) << inputs > 2**29:
        raise PylannError(f"with {inputs} inputs, --count may be at most {2**29 // 10 >> inputs:,}")
    if seed < 0:
        raise PylannError(f"seed must be at least 0, not {seed}")
    return np.concatenate(
        [boolean.quasi_random_functions(inputs, n / 10, count, 10 * seed + n) for n in range(1, 11)]
    )


def _print_levels(result: boolean.SweepResult) -> None:
    rows: dict[float, list[object]] = {}
    for summary in result.by_level():
        level = summary["level"]
        row = rows.setdefault(level, [f"{level:.1f}", summary["functions"]])
        row.append(spread(summary, "generalization"))
    if len(rows) > 1:
        names = [summary["architecture"] for summary in result.by_architecture()]
        click.echo("\nGeneralisation by level of complexity")
        print_table([["level", "functions", *names], *rows.values()])
