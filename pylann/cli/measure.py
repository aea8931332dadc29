"""`pylann measure`."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import click

from pylann.cli.data_options import DataSource, data_options
from pylann.cli.destinations import ModelDestinations
from pylann.cli.exports import Exports, export_options
from pylann.cli.measuring import Measuring, Picture
from pylann.cli.options import backend_option, json_option, list_option, threads_option
from pylann.cli.proof_options import Proof, proof_options
from pylann.cli.report import print_results, write_results
from pylann.cli.seeds import names_a_seed, seed_groups
from pylann.cli.summary import Groups, draw_summary, grouped, print_summary, write_summary
from pylann.errors import PylannError
from pylann.files import LANN_FILE, MODELS_CSV, PICTURE, SEEDS_CSV
from pylann.lann.analysis.bootstrap import MOST_RESAMPLES
from pylann.lann.options import METHODS, SHARES, Options
from pylann.models.file_formats import MODEL_SUFFIXES
from pylann.models.torch.layer_order import natural_order
from pylann.plot.canvas import is_picture, picture_format, save_figure
from pylann.wording import printable

_DATA_SUFFIXES = (".npy", ".npz", ".csv", ".tsv", ".txt")


@click.command("measure")
@click.argument("paths", nargs=-1, required=True, metavar="MODEL... DATA")
@click.option(
    "--tolerance",
    type=float,
    help="The mean gap to allow between the network and its stand-in.  [default: 0.1]",
)
@click.option(
    "--relative",
    is_flag=True,
    help="Divide each output's error by its spread; with --max-error, by its range.",
)
@click.option(
    "--method",
    type=click.Choice(METHODS, case_sensitive=False),
    default=Options.method,
    show_default=True,
    help="How to place the pieces. tangent is the paper's way, fitted needs far fewer pieces, "
    "and joint is slower and needs fewer still.",
)
@click.option("--refit-weights", is_flag=True, help="With --method joint, move the weights too.")
@proof_options
@click.option(
    "--share",
    type=click.Choice(SHARES, case_sensitive=False),
    default=Options.share,
    show_default=True,
    help="What gets a piecewise-linear function of its own: each neuron, each layer, or each "
    "kind of activation in the model.",
)
@click.option(
    "--bootstrap",
    "resamples",
    type=click.IntRange(2, MOST_RESAMPLES),
    metavar="N",
    help="Give C a standard error, from N resamples of the rows, such as 20.",
)
@click.option(
    "--breakpoints",
    type=int,
    help="A budget of breakpoints for the whole network, in place of --tolerance.",
)
@click.option("--max-pieces", type=int, help="The most pieces that any one function may have.")
@click.option(
    "--output",
    metavar="NAME",
    help="Which of the model's outputs to measure. The name centered subtracts each row's mean "
    "from its outputs, since a softmax ignores that.",
)
@click.option(
    "--architecture",
    metavar="MODULE:NAME",
    help="Import this class or function, and load the weights into what it makes. This runs code.",
)
@list_option(
    "--activation",
    metavar="NAME,...",
    help="The activation, for a file that does not say: one name, such as tanh, or one for "
    "each hidden layer.",
)
@list_option("--layers", metavar="NAME,...", help="The layers to use, in the order that they run.")
@list_option(
    "--input-shape", metavar="SIZE,...", help="One row's shape, if the model leaves it open."
)
@data_options
@click.option(
    "--save",
    metavar="PATH",
    help="Save the LANN for pylann.load. For several models, give a folder.",
)
@export_options
@click.option(
    "--plot",
    metavar="PATH",
    help="Draw the result as a PNG, PDF or SVG. For several models, a file gets their "
    "comparison, and a folder gets a picture of each.",
)
@click.option(
    "--csv", "csv_path", metavar="FILE", help="Write a CSV table with a row for each model."
)
@click.option(
    "--summary", metavar="FILE", help="Write a CSV table of each network's mean over its seeds."
)
@json_option
@click.option(
    "--neurons-per-step",
    type=int,
    help="How many neurons get a piece at each step.  [default: one in a hundred]",
)
@click.option(
    "--grid-size",
    default=Options.grid_size,
    show_default=True,
    help="Into how many intervals an activation's range is cut, to place its pieces.",
)
@click.option(
    "--exhaustive",
    is_flag=True,
    help="Measure the error on all rows at every step, rather than search for the last step.",
)
@click.option(
    "--memory",
    type=click.IntRange(min=1),
    default=Options.memory // 2**20,
    show_default=True,
    help="How many megabytes of working memory to stay within.",
)
@backend_option
@threads_option
def command(
    paths: tuple[str, ...],
    architecture: str | None,
    activation: list[str],
    layers: list[str],
    input_shape: list[str],
    save: str | None,
    plot: str | None,
    csv_path: str | None,
    summary: str | None,
    resamples: int | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Measure the complexity of trained networks on data.

    Each activation is replaced by a few linear pieces, until this stand-in, the LANN, is within the
    tolerance of the network. The complexity C says how many pieces that took.

    MODEL is a torch, safetensors, ONNX or Keras file, or a folder of them. DATA is an .npy, .npz,
    CSV or TSV file; leave it out with --box. Models whose paths differ only in "seed N" are summed
    up as seeds of one network.
    """
    given, data = (paths, None) if options["box"] is not None else _split_off_data(paths)
    source = DataSource(data, **{f.name: options.pop(f.name) for f in fields(DataSource)[1:]})
    proof = Proof.planned(options, source.box, resamples)
    models = [model for path in given for model in _model_files(path)]
    several = len(given) > 1 or os.path.isdir(given[0])
    destinations = ModelDestinations(models, several, [data, source.held_out])
    saves = destinations.add_for_each(save, ".npz", LANN_FILE)
    destinations.add(csv_path, MODELS_CSV)
    destinations.add(summary, SEEDS_CSV)
    comparison = plot if several and plot and is_picture(plot) and not os.path.isdir(plot) else None
    destinations.add(comparison, PICTURE)
    plots = destinations.add_for_each(None if comparison else plot, ".png", PICTURE)
    for path in [comparison] if comparison else plots.values():
        picture_format(path)
    if summary or comparison:
        seed_groups(models)  # What is ambiguous in the names should not wait for the builds.
    exports = Exports.planned(options, destinations)
    options |= {
        "activation": activation or None,
        "layers": layers or None,
        "input_shape": [click.INT(size) for size in input_shape] or None,
    }
    options["memory"] *= 2**20

    picture: Picture = "curve" if comparison else "overview" if plots else None
    measuring = Measuring(source, architecture, options, resamples, proof, exports, picture)
    results, failures = measuring.run(models)
    groups: Groups = {}
    try:
        results, groups = grouped(results, seed_groups(models))
    except PylannError as error:
        if summary or comparison:
            failures.append(str(error))
        elif any(map(names_a_seed, models)):
            warnings.warn(f"the seeds are not summed up, since {error}", stacklevel=1)
    if results:
        print_results(results, several, as_json)
        if csv_path:
            write_results(csv_path, results)
    if not as_json and any(len(seeds) > 1 for seeds in groups.values()):
        print_summary(groups)
    if summary and groups:
        write_summary(summary, groups)
    if comparison and groups:
        draw_summary(comparison, groups)
    for result in results:
        if saves:
            result.lann.save(saves[result.model])
        if plots:
            save_figure(result.figure, plots[result.model])
        failures += exports.write(result.model, result.lann, result.rows_in_bounds)
    if failures:
        for failure in failures[:-1] if results else ():
            click.echo(f"Error: {printable(failure)}", err=True)
        raise PylannError(failures[-1] if results else failures[0])


def _split_off_data(paths: Sequence[str]) -> tuple[Sequence[str], str]:
    if len(paths) < 2 or paths[-1].lower().endswith(MODEL_SUFFIXES) or os.path.isdir(paths[-1]):
        raise click.UsageError(
            "give DATA (.npy, .npz, CSV or TSV) after the models, or the inputs' bounds with --box"
        )
    return paths[:-1], paths[-1]


def _model_files(path: str) -> list[str]:
    if path.lower().endswith(_DATA_SUFFIXES):
        raise click.UsageError(f"{path} is no model: models come first, then one DATA or --box")
    if not os.path.isdir(path):
        os.stat(path)
        return [path]
    names = [n for n in os.listdir(path) if n.lower().endswith(MODEL_SUFFIXES) and n[0] != "."]
    if not names:
        raise PylannError(f"{path} has no file that ends in {', '.join(MODEL_SUFFIXES)}")
    return [os.path.join(path, name) for name in sorted(names, key=natural_order)]
