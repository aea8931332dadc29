"""`pylann measure`."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from pylann.cli.data_options import DataSource, data_options, list_option
from pylann.cli.exports import Exports, export_options
from pylann.cli.options import backend_option, json_option, threads_option
from pylann.cli.output import check_destinations
from pylann.cli.proof_options import Proof, proof_options
from pylann.cli.report import Measured, print_results, write_results
from pylann.cli.seeds import names_a_seed, seed_groups, short_names
from pylann.cli.summary import Groups, draw_summary, grouped, print_summary, write_summary
from pylann.data.rows import Rows
from pylann.errors import PylannError, UnsupportedModel, import_extra
from pylann.files import printable
from pylann.inputs import ANY_WIDTH
from pylann.lann.analysis.bootstrap import MOST_RESAMPLES, bootstrap
from pylann.lann.build import build
from pylann.lann.forward.opening import as_module, may_be_general
from pylann.lann.options import METHODS, SHARES, Options
from pylann.lann.result import LANN
from pylann.models.dispatch import MODEL_SUFFIXES, read_model, runnable_model
from pylann.models.source import Source
from pylann.models.torch.state_dicts import natural_order
from pylann.network import Network
from pylann.plot.canvas import is_picture, picture_format, save_figure
from pylann.plot.summary import curve_through, overview
from pylann.progress import progress_bar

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
    proof = Proof.planned(options, source.box)
    models = [model for path in given for model in _model_files(path)]
    several = len(given) > 1 or os.path.isdir(given[0])
    taken = [*models, data, source.held_out]
    saves = output_paths(save, models, several, ".npz", taken)
    taken += saves.values()
    compared = plot if several and plot and is_picture(plot) and not os.path.isdir(plot) else None
    for path, kind in ((csv_path, ".csv"), (summary, ".csv"), (compared, ".png")):
        check_destinations([path], taken, kind)
        taken.append(path)
    plots = output_paths(None if compared else plot, models, several, ".png", taken)
    for path in [compared] if compared else plots.values():
        picture_format(path)
    taken += plots.values()
    if summary or compared:
        seed_groups(models)  # What is ambiguous in the names should not wait for the builds.
    exports = Exports.planned(
        options, several, lambda to, suffix: output_paths(to, models, several, suffix, taken)
    )
    options |= {
        "activation": activation or None,
        "layers": layers or None,
        "input_shape": [click.INT(size) for size in input_shape] or None,
    }
    options["memory"] *= 2**20

    results, failures = [], []
    picture = "curve" if compared else "overview" if plots else None
    for result in _measure_each(models, source, architecture, options, proof, exports, picture):
        if isinstance(result, Measured):
            results.append(result)
        else:
            failures.append(result)
    groups: Groups = {}
    try:
        results, groups = grouped(results, seed_groups(models))
    except PylannError as error:
        if summary or compared:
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
    if compared and groups:
        draw_summary(compared, groups)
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


def output_paths(
    target: str | None, models: Sequence[str], several: bool, suffix: str, inputs: Sequence[Any]
) -> dict[str, str]:
    """Where each model's output goes: `target`, or a file in that folder. Checked before work."""
    if target is None:
        return {}
    paths = dict.fromkeys(models, target)
    if several or (suffix and os.path.isdir(target)):
        os.makedirs(target, exist_ok=True)
        names = [Path(model).stem for model in models]
        if len(set(names)) < len(names):  # Such as a/seed0.pt and b/seed0.pt.
            names = [name.replace("/", "-") for name in short_names(models)]
        paths = {m: os.path.join(target, n + suffix) for m, n in zip(models, names, strict=True)}
    check_destinations(paths.values(), inputs, suffix or ".csv")
    return paths


def _measure_each(
    models: Sequence[str],
    source: DataSource,
    architecture: str | None,
    options: dict[str, Any],
    proof: Proof | None,
    exports: Exports,
    picture: str | None,
) -> Iterator[Measured | str]:
    """Each model's result, or why it has none. Models with the same inputs share their data."""
    opened: dict[Any, Any] = {}
    options = dict(options)
    resamples = options.pop("resamples")
    if proof:  # It ends with a joint fit, and takes only the models that such a fit takes.
        options["method"] = "joint"
    reading = Options(**{name: value for name, value in options.items() if name != "tolerance"})
    kernels = {name: options[name] for name in ("backend", "threads")}
    with ExitStack() as files, progress_bar("Measuring", len(models), "models", None) as advance:
        for model in models:
            try:
                read = _read(model, architecture, reading)
                if (key := _takes(read, options["input_shape"])) not in opened:
                    opened[key] = files.enter_context(_open(source, key, options["memory"]))
                rows, held_out = opened[key]
                resampled = resamples and bootstrap(read, rows, resamples=resamples, **options)
                if resampled:
                    lann = resampled.lann
                else:
                    lann = proof.build(read, options) if proof else build(read, rows, **options)
                error_on_held_out = held_out and _held_out_error(lann, held_out, kernels)
                figure = curve = None
                if picture == "overview":
                    figure = overview(lann, rows, title=Path(model).name, **options)
                elif picture == "curve" and lann.tolerance and lann.method != "joint":
                    curve = curve_through(lann, rows, options)
                inside: float = lann.rows
                if isinstance(lann.model, Network):
                    # A proof's LANN has rows of its own in the same box.
                    inside *= exports.rows_in_bounds(rows.fitted_to(lann.model)) / len(rows)
                notes = getattr(held_out, "notes", ())
                yield Measured(
                    model, lann, error_on_held_out, notes, round(inside), resampled, figure, curve
                )
            except PylannError as error:
                message = str(error)
                named = len(models) == 1 or message.startswith(model)
                yield message if named else f"{model}: {message}"
            if len(models) > 1:
                advance(1)


def _read(model: str, architecture: str | None, options: Options) -> Any:
    """A dense chain's `Source`, or else a torch module."""
    try:
        if architecture:
            import_extra("torch", "torch", "--architecture")
            from pylann.models.torch.architecture import with_weights

            return with_weights(architecture, model)
        if options.output not in (None, "centered"):
            return as_module(model, options)
        try:
            return read_model(model, **options.reading)
        except UnsupportedModel as error:
            if not may_be_general(error, options) or (module := runnable_model(model)) is None:
                raise
            return module
    except OSError as error:  # Such as a checkpoint that training has removed meanwhile.
        raise PylannError(f"{model}: {error.strerror}") from error


def _takes(read: Any, input_shape: Sequence[int] | None) -> tuple[int, Any, Any]:
    """The width of a row, the names of its columns, and those of a module's inputs."""
    if isinstance(read, Source):
        return *read.takes(None), ()
    from pylann.lann.forward.general.calls import Caller

    caller = Caller.of(read)
    shapes = [input_shape] if input_shape else caller.sizes or [[ANY_WIDTH]]
    widths = [math.prod(size or ANY_WIDTH for size in shape) for shape in shapes]
    columns = caller.columns and tuple(caller.columns)
    return sum(widths) if all(widths) else ANY_WIDTH, columns, caller.inputs


def _open(source: DataSource, takes: tuple[int, Any, Any], memory: int) -> Any:
    """The data and the held-out data: rows, or an array for each of a module's arguments."""
    inputs, names, arguments = takes
    if arguments and source.path and not source.key:
        from pylann.lann.forward.general.data import arrays_called

        if arrays := arrays_called(source.path, *arguments):
            if source.pixels or source.subtract is not None or source.divide is not None:
                raise PylannError("data with several arrays cannot be rescaled: save it scaled")
            held_out = source.held_out and arrays_called(source.held_out, list(arrays))
            if not held_out and (source.held_out or source.held_out_key):
                raise PylannError(f"--held-out needs an .npz file with {', '.join(arrays)}")
            return nullcontext((arrays, held_out or None))
    if source.box is not None and inputs == ANY_WIDTH:
        inputs = len(source.box)
    return source.open(inputs, names, memory)


def _held_out_error(lann: LANN, rows: Rows, kernels: dict[str, Any]) -> float:
    try:
        return lann.error_on(rows, **kernels)
    except PylannError as error:
        raise PylannError(f"in the held-out rows, {error}") from error
