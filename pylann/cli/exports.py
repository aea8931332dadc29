"""The `--export` options of `pylann measure`."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np

from pylann.cli.destinations import ModelDestinations
from pylann.cli.options import bounds_list, list_option, option_group
from pylann.data.rows import Rows
from pylann.errors import PylannError, import_extra
from pylann.files import EXPORT_NOTE, ONNX_EXPORT, PIECES_CSV, PIECES_JSON, atomic_write
from pylann.inputs import rounded
from pylann.lann.general import GeneralModel
from pylann.lann.result import LANN
from pylann.network import row_chunks

_RESULTS = {".onnx": ONNX_EXPORT, ".csv": PIECES_CSV, ".json": PIECES_JSON}
_IN_A_FOLDER = (".onnx", ".csv")

# The options that `Exports.planned` takes.
export_options = option_group(
    click.option(
        "--export",
        multiple=True,
        metavar="PATH",
        help="Write the LANN as a model (.onnx), or its pieces as a table (.csv or .json). A "
        "folder gets both .onnx and .csv. May be repeated.",
    ),
    list_option(
        "--export-bounds",
        metavar="LOW:HIGH,...",
        help="Export only for inputs within these bounds, which leaves one switching ReLU for each"
        " breakpoint.",
        parse=bounds_list,
    ),
    click.option(
        "--export-dtype",
        type=click.Choice(["float32", "float64"], case_sensitive=False),
        help="The export's type of float. By default the model's, unless bounds need float64.",
    ),
    click.option(
        "--export-no-head",
        is_flag=True,
        help="End the export before the model's head, such as its softmax.",
    ),
)


@dataclass(frozen=True)
class Exports:
    """What to write. `files` has a (model, suffix, path) for each file."""

    files: Sequence[tuple[str, str, str]]
    bounds: np.ndarray | None
    dtype: str | None
    head: bool

    @classmethod
    def planned(cls, options: dict[str, Any], destinations: ModelDestinations) -> "Exports":
        """Take the options out of `options`, and reserve the files."""
        bounds, dtype = options.pop("export_bounds"), options.pop("export_dtype")
        no_head = options.pop("export_no_head")
        files = [
            (model, suffix, path)
            for target in options.pop("export")
            for suffix in _suffixes(target, destinations.several)
            for model, path in destinations.add_for_each(target, suffix, _RESULTS[suffix]).items()
        ]
        if any(suffix == ".onnx" for _, suffix, _ in files):
            import_extra("onnx", "onnx", "writing an ONNX file")
        elif bounds is not None or dtype or no_head:
            raise click.UsageError(
                "--export-bounds, --export-dtype and --export-no-head go with an ONNX --export"
            )
        return cls(files, bounds, dtype, not no_head)

    def rows_in_bounds(self, rows: Rows) -> int:
        """How many of the rows the export will be right on."""
        inputs = rows[:1].size
        if self.bounds is None or len(self.bounds) not in (1, inputs):
            return len(rows)
        low, high = rounded(self.bounds, rows.rounded_to).astype(rows.dtype).T
        blocks = map(rows.__getitem__, row_chunks(len(rows), inputs))
        return sum(int(((low <= x) & (x <= high)).all(axis=1).sum()) for x in blocks)

    def write(self, model: str, lann: LANN, rows_in_bounds: int) -> list[str]:
        """Write one model's files, and return why any could not be written."""
        failures = []
        for suffix, path in (file[1:] for file in self.files if file[0] == model):
            try:
                if suffix == ".csv":
                    lann.to_csv(path)
                elif suffix == ".json":
                    lann.to_json(path)
                elif isinstance(lann.model, GeneralModel):
                    self._write_module(lann, lann.model, path)
                else:
                    ends = () if self.bounds is None else self.bounds.T
                    relus = lann.to_relu(*ends, dtype=self.dtype)
                    _report_rows_outside(rows_in_bounds, lann.rows, path)
                    relus.to_onnx(path, head=self.head)
            except PylannError as error:
                reason = str(error).replace("head=False", "--export-no-head")
                failures.append(f"cannot write {path}: {reason}")
        return failures

    def _write_module(self, lann: LANN, model: GeneralModel, path: str) -> None:
        if self.bounds is not None or self.dtype or not self.head:
            raise PylannError(
                "--export-bounds, --export-dtype and --export-no-head are for one chain of fully "
                "connected layers"
            )
        from pylann.lann.applied import module_as_onnx

        content = module_as_onnx(lann.apply(), model, EXPORT_NOTE)
        with atomic_write(path) as file:
            file.write(content)


def _report_rows_outside(inside: int, rows: int, path: str) -> None:
    if not inside:
        raise PylannError(
            "the bounds hold none of the data's rows. Give them as the model sees its inputs, "
            "after any scaling of the data, or measure with --box on the same bounds"
        )
    if inside < rows:
        warnings.warn(
            f"{path} is the LANN only within its bounds, which leave out {rows - inside:,} of the "
            f"{rows:,} rows",
            stacklevel=1,
        )


def _suffixes(target: str, several: bool) -> Sequence[str]:
    suffix = Path(target).suffix.lower()
    if os.path.isdir(target) or (several and suffix not in _RESULTS):
        return _IN_A_FOLDER
    if several:
        raise click.UsageError("with several models, --export takes a folder")
    if suffix not in _RESULTS:
        raise click.UsageError(
            f"--export takes a .onnx, .csv or .json file, or a folder that exists, not {target}"
        )
    return [suffix]
