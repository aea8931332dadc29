"""The work of `pylann measure`: reading each model and its data, and building its LANN."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pylann.cli.data_options import DataSource
from pylann.cli.exports import Exports
from pylann.cli.proof_options import Proof
from pylann.cli.report import Measured
from pylann.errors import PylannError, UnsupportedModel, import_extra
from pylann.inputs import ANY_WIDTH
from pylann.lann.analysis.bootstrap import bootstrap
from pylann.lann.build import build
from pylann.lann.forward.opening import as_module, may_be_general
from pylann.lann.options import Options
from pylann.lann.result import LANN
from pylann.models.dispatch import read_model, runnable_model
from pylann.models.source import Source
from pylann.network import Network
from pylann.plot.summary import curve_through, overview
from pylann.progress import progress_bar

Picture = Literal["overview", "curve"] | None


class _Inputs(NamedTuple):
    """What a model takes. Models that take the same share one reading of the data.

    Attributes:
        arguments: for a module, the names of its required arguments and of its optional ones.
    """

    width: int
    columns: tuple[str, ...] | None
    arguments: tuple[tuple[str, ...], tuple[str, ...]] | None = None


@dataclass(frozen=True)
class Measuring:
    """How each model is measured.

    Attributes:
        options: the keywords of `build`.
        picture: what to prepare for `--plot`: a model's own figure, or its curve for a comparison.
    """

    source: DataSource
    architecture: str | None
    options: dict[str, Any]
    resamples: int | None
    proof: Proof | None
    exports: Exports
    picture: Picture

    def run(self, models: Sequence[str]) -> tuple[list[Measured], list[str]]:
        """The models' results, and why any have none."""
        results, failures, opened = [], [], {}
        checked = Options(**{key: v for key, v in self.options.items() if key != "tolerance"})
        with (
            ExitStack() as files,
            progress_bar("Measuring", len(models), "models", None) as advance,
        ):
            for path in models:
                try:
                    model = _read(path, self.architecture, checked)
                    if (inputs := _inputs_of(model, checked.input_shape)) not in opened:
                        opened[inputs] = files.enter_context(self._open_data(inputs))
                    results.append(self._measure(path, model, *opened[inputs]))
                except PylannError as error:
                    is_named = len(models) == 1 or str(error).startswith(path)
                    failures.append(str(error) if is_named else f"{path}: {error}")
                if len(models) > 1:
                    advance(1)
        return results, failures

    def _measure(self, path: str, model: Any, rows: Any, held_out: Any) -> Measured:
        options, resampled, figure, curve = self.options, None, None, None
        if self.resamples:
            resampled = bootstrap(model, rows, resamples=self.resamples, **options)
            lann = resampled.lann
        else:
            lann = self.proof.build(model, options) if self.proof else build(model, rows, **options)
        error = None if held_out is None else self._held_out_error(lann, held_out)
        if self.picture == "overview":
            figure = overview(lann, rows, title=Path(path).name, **options)
        elif self.picture == "curve" and lann.tolerance and lann.method != "joint":
            curve = curve_through(lann, rows, options)
        inside: float = lann.rows
        if isinstance(lann.model, Network):  # A proof's LANN has rows of its own in the same box.
            inside *= self.exports.rows_in_bounds(rows.fitted_to(lann.model)) / len(rows)
        notes = () if held_out is None else held_out.notes
        return Measured(path, lann, error, notes, round(inside), resampled, figure, curve)

    def _held_out_error(self, lann: LANN, rows: Any) -> float:
        try:
            return lann.error_on(
                rows, backend=self.options["backend"], threads=self.options["threads"]
            )
        except PylannError as error:
            raise PylannError(f"in the held-out rows, {error}") from error

    def _open_data(self, inputs: _Inputs) -> AbstractContextManager[tuple[Any, Any]]:
        """The data and the held-out data: rows, or an array for each of a module's arguments."""
        source, width = self.source, inputs.width
        if inputs.arguments and source.path and not source.key:
            from pylann.lann.forward.general.data import arrays_called

            if arrays := arrays_called(source.path, *inputs.arguments):
                if source.pixels or source.subtract is not None or source.divide is not None:
                    raise PylannError("data with several arrays cannot be rescaled: save it scaled")
                names = list(arrays.parts)
                held_out = arrays_called(source.held_out, names) if source.held_out else None
                if not held_out and (source.held_out or source.held_out_key):
                    raise PylannError(f"--held-out needs an .npz file with {', '.join(names)}")
                return nullcontext((arrays, held_out))
        if source.box is not None and width == ANY_WIDTH:
            width = len(source.box)
        return source.open(width, inputs.columns, self.options["memory"])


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


def _inputs_of(model: Any, input_shape: Sequence[int] | None) -> _Inputs:
    if isinstance(model, Source):
        return _Inputs(*model.takes(None))
    from pylann.lann.forward.general.calls import Caller

    caller = Caller.of(model)
    shapes = [input_shape] if input_shape else caller.sizes or [[ANY_WIDTH]]
    widths = [math.prod(size or ANY_WIDTH for size in shape) for shape in shapes]
    columns = tuple(caller.columns) if caller.columns else None
    return _Inputs(sum(widths) if all(widths) else ANY_WIDTH, columns, caller.inputs)
