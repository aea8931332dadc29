"""`pylann boolean`."""

from collections.abc import Iterator
from typing import Any

import click

from pylann import boolean
from pylann.boolean.circuits.circuit import Function
from pylann.boolean.files import FORMATS, GENE_NETWORKS, UNKNOWN, format_of
from pylann.boolean.measure import biases
from pylann.boolean.sampling import SAMPLES
from pylann.cli.boolean_report import ERRORS, Result, print_results, write_results
from pylann.cli.destinations import Destinations
from pylann.cli.options import backend_option, json_option, threads_option
from pylann.cli.output import print_json
from pylann.files import FUNCTIONS_CSV
from pylann.progress import progress_bar

unknown_option = click.option(
    "--unknown",
    type=click.Choice(UNKNOWN, case_sensitive=False),
    help="The value of a CSV file's missing rows and blank outputs.",
)


@click.command("boolean")
@click.argument("file", type=click.Path(dir_okay=False))
@click.option(
    "--format",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="The file's format. hex is .truth in hexadecimal.  [default: the file's suffix]",
)
@click.option(
    "--outputs",
    metavar="NAMES|N",
    multiple=True,
    help="A CSV file's output columns: their names, with commas, or N for the last N.",
)
@unknown_option
@click.option(
    "--distance",
    "distances",
    type=click.IntRange(1),
    multiple=True,
    help="Also report the chance that flipping this many inputs flips the output. May be repeated.",
)
@click.option(
    "--activities", is_flag=True, help="Also report each input's influence on the output."
)
@click.option(
    "--exact/--sampled",
    default=None,
    help="Always count a circuit's rows, or always sample them.  [default: sample above 32 inputs]",
)
@click.option(
    "--samples", default=SAMPLES, show_default=True, help="How many random rows to sample."
)
@click.option("--seed", default=0, show_default=True, help="The seed of the sampled rows.")
@click.option(
    "--csv", type=click.Path(dir_okay=False), help="Also write the results to this CSV file."
)
@backend_option
@threads_option
@json_option
def command(
    file: str,
    format: str | None,
    outputs: tuple[str, ...],
    unknown: str | None,
    distances: tuple[int, ...],
    activities: bool,
    csv: str | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure the complexity of the Boolean functions in a file.

    FILE holds truth tables (.pla, .truth, CSV), a circuit (AIGER, BLIF) or a gene network (.bnet,
    .cnet). For each output, C1 is the chance that flipping one input flips it, C2 is the same for
    two inputs, and the complexity is their sum.
    """
    Destinations([file]).add(csv, FUNCTIONS_CSV)
    further = sorted(set(distances) - {1, 2})
    named = ",".join(outputs)
    functions = boolean.read_each(
        file, format, int(named) if named.isdecimal() else named or None, unknown
    )
    network = format_of(file, format) in GENE_NETWORKS
    results: list[Result] = []
    with progress_bar("Measuring", None, "outputs", None) as advance:
        for first in functions:
            # Tables come one at a time, to save memory. A circuit's outputs share their gates.
            together = [first]
            if network or isinstance(first, boolean.Circuit):
                together += functions
            results += _measure(together, network, further, activities, settings)
            advance(len(together))
    if unknown:
        results = [result | {"unknown_as": unknown} for result in results]
    terms = ["c1", "c2", "total", *(f"c{d}" for d in further)]
    try:
        if as_json:
            print_json(results)
        else:
            print_results(results, terms, settings)
    finally:  # A closed pipe, as after `| head`, must not cost the file.
        if csv is not None:
            write_results(csv, results, terms)


def _measure(
    functions: list[Function],
    network: bool,
    distances: list[int],
    activities: bool,
    settings: dict[str, Any],
) -> Iterator[Result]:
    columns: dict[str, Any] = {}
    if distances:  # First, since it may refuse.
        running = {key: settings[key] for key in ("backend", "threads")}
        shares = boolean.sensitivity(functions, distances, **running)
        columns |= {f"c{d}": share for d, share in zip(distances, shares.T, strict=True)}
    measured = boolean.complexity(functions, **settings)
    columns = {key: getattr(measured, key) for key in ("c1", "c2", "total")} | columns
    may_sample = network or isinstance(functions[0], boolean.Circuit)
    if may_sample:
        columns |= {key: getattr(measured, key) for key in ("exact", *ERRORS)}
    if network:
        each, errors = measured.average_sensitivity, measured.inputs * measured.c1_error
        ones = biases(functions, **settings)
        columns["bias"] = [share.item() for share in ones]
        columns["average_sensitivity"] = each
        columns["bias_error"] = [share.error.item() for share in ones]
        columns["average_sensitivity_error"] = errors
        columns["network_sensitivity"] = [each.mean()] * len(each)
        # Nodes are sampled on the same rows, so their errors may add up.
        columns["network_sensitivity_error"] = [errors.mean()] * len(each)
    if activities:
        columns["activities"] = found = boolean.activities(functions, **settings)
        if may_sample:
            errors = [one.error for one in found] if isinstance(found, list) else found.error
            columns["activity_errors"] = errors
    for index, f in enumerate(functions):
        result: Result = {"name": f.name, "inputs": f.inputs, "input_names": f.input_names}
        if isinstance(f, boolean.TruthTable) and not network:
            result["unknown_rows"] = f.unknown_rows
        yield result | {"left_out": f.left_out} | {key: v[index] for key, v in columns.items()}
