"""The options that say where a command's rows of data come from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import click
import numpy as np

from pylann.cli.options import bounds_list, list_option, number_list, option_group
from pylann.data.box import sample_box
from pylann.data.files import DataFile
from pylann.data.rows import Rows, open_data
from pylann.errors import PylannError
from pylann.inputs import long_axes

_BOX_ROWS = 10_000


# An option for each field of `DataSource` but its path.
data_options = option_group(
    list_option(
        "--box",
        metavar="LOW:HIGH,...",
        help="In place of DATA, draw random points within these bounds: a pair for each input, or "
        "one pair for all.",
        parse=bounds_list,
    ),
    click.option(
        "--rows", type=int, help=f"How many points to draw in the box.  [default: {_BOX_ROWS}]"
    ),
    click.option("--seed", type=int, help="The seed of the points in the box.  [default: 0]"),
    click.option("--key", help="The array to take from an .npz file."),
    list_option(
        "--columns",
        metavar="COLUMN,...",
        help="The inputs' columns: names, positions from 0, or ranges (1:4 is 1, 2 and 3).",
    ),
    click.option(
        "--header/--no-header",
        default=None,
        help="Whether a CSV file has a header.  [default: detected]",
    ),
    click.option(
        "--decimal",
        type=click.Choice(["point", "comma"]),
        help="A CSV file's decimal mark.  [default: detected]",
    ),
    click.option(
        "--all-rows",
        is_flag=True,
        help="Keep every row of a CSV file, even one that looks like a total or a mean.",
    ),
    click.option(
        "--channels-first",
        is_flag=True,
        help="Turn images of (height, width, channels) into (channels, height, width).",
    ),
    click.option("--pixels", is_flag=True, help="Divide the data by 255."),
    list_option(
        "--subtract",
        metavar="NUMBER,...",
        help="Subtract this from the data, after --pixels: one number, or one for each input or "
        "channel.",
        parse=number_list,
    ),
    list_option(
        "--divide",
        metavar="NUMBER,...",
        help="Divide the data by this, after --subtract: one number, or one for each input or "
        "channel.",
        parse=number_list,
    ),
    click.option(
        "--held-out", metavar="FILE", help="Also report the error on the data in this file."
    ),
    click.option(
        "--held-out-key",
        metavar="KEY",
        help="The array of held-out data, in the .npz file of --held-out or else of DATA.",
    ),
)


@dataclass(frozen=True)
class DataSource:
    """A file or a box, and what to do to its rows."""

    path: str | None
    box: np.ndarray | None
    rows: int | None
    seed: int | None
    key: str | None
    columns: list[str]
    header: bool | None
    decimal: str | None
    all_rows: bool
    channels_first: bool
    pixels: bool
    subtract: np.ndarray | None
    divide: np.ndarray | None
    held_out: str | None
    held_out_key: str | None

    def __post_init__(self) -> None:
        if self.box is None and (self.rows is not None or self.seed is not None):
            raise click.UsageError("--rows and --seed go with --box")
        if self.box is not None and not self.held_out and (self.key or self.columns):
            raise click.UsageError("--key and --columns choose from a file, not from --box")
        if self.box is not None and self.held_out_key and not self.held_out:
            raise click.UsageError("with --box, --held-out-key needs --held-out")

    @contextmanager
    def open(
        self, inputs: int, names: Sequence[str] | None, memory: int
    ) -> Iterator[tuple[Rows, Rows | None]]:
        """The rows to build on, and the held-out rows if there are any."""
        with open_data(self._main(inputs), inputs, names, memory) as rows:
            if not self.held_out and not self.held_out_key:
                yield self._prepared(rows), None
                return
            file = replace(
                self._file(self.held_out or self.path),
                key=self.held_out_key,
                key_option="--held-out-key",
                held_out=bool(rows.columns),
            )
            with open_data(file, inputs, rows.columns or names, 0) as others:
                _require_same_axes(rows.source.shape[1:], others.source.shape[1:])
                yield self._prepared(rows), self._prepared(others)

    def _file(self, path: str | None) -> DataFile:
        file = DataFile(path or "", self.key, self.columns, self.header)
        return replace(file, decimal=self.decimal, all_rows=self.all_rows)

    def _main(self, inputs: int) -> DataFile | np.ndarray:
        if self.box is None:
            return self._file(self.path)
        if len(self.box) not in (1, inputs):
            raise PylannError(f"the network takes {inputs} input(s), but --box has {len(self.box)}")
        low, high = np.broadcast_to(self.box, (inputs, 2)).T
        return sample_box(low, high, _BOX_ROWS if self.rows is None else self.rows, self.seed or 0)

    def _prepared(self, rows: Rows) -> Rows:
        source = rows.source
        if self.channels_first and source.ndim != 4:
            raise PylannError(
                f"--channels-first takes (rows, height, width, channels), not {source.shape}"
            )
        subtract = _for_each_input(self.subtract, source.shape[1:], "--subtract")
        divide = _for_each_input(self.divide, source.shape[1:], "--divide")
        if self.pixels:
            subtract = None if subtract is None else 255 * subtract
            divide = np.array(255.0) if divide is None else 255 * divide

        def ordered(array: Any, axis: int) -> Any:
            return np.moveaxis(array, -1, axis) if self.channels_first and array.ndim else array

        subtract, divide = (a if a is None else ordered(a, 0).ravel() for a in (subtract, divide))
        return replace(rows, source=ordered(source, 1), subtract=subtract, divide=divide)


def _require_same_axes(shape: tuple[int, ...], held_out: tuple[int, ...]) -> None:
    first, second = long_axes(shape), long_axes(held_out)
    if min(len(first), len(second)) > 1 and first != second:
        raise PylannError(
            f"the data's rows have the shape {shape}, but the held-out rows have {held_out}: "
            "save both with their axes in the same order"
        )


def _for_each_input(numbers: np.ndarray | None, shape: tuple[int, ...], option: str) -> Any:
    """One number, or an array of a row's shape."""
    if numbers is None or len(numbers) == 1:
        return None if numbers is None else np.array(numbers[0])
    if len(numbers) == np.prod(shape):
        return numbers.reshape(shape)
    if len(shape) == 3 and (shape[0] == len(numbers)) != (shape[2] == len(numbers)):
        return np.broadcast_to(
            numbers if shape[2] == len(numbers) else numbers[:, None, None], shape
        )
    raise PylannError(f"{option} has {len(numbers)} numbers, but a row has the shape {shape}")
