"""The LANN file: an uncompressed .npz archive with a JSON header. docs/formats.md describes it."""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.activations import curve_named
from pylann.errors import PylannError
from pylann.files import FilePath, atomic_write
from pylann.inputs import Inputs
from pylann.lann.description import attributes
from pylann.lann.general import GeneralModel
from pylann.lann.pieces import PieceTable
from pylann.lann.summary import DataSummary
from pylann.lann.verify.certificate import Certificate
from pylann.network import Network
from pylann.sites import Site, Structure, structure_of

if TYPE_CHECKING:
    from pylann.lann.result import LANN


FORMAT, VERSION = "pylann-lann", 2

_SCALARS = {
    "error": float,
    "max_error": float,
    "method": str,
    "tolerance": float,
    "relative": bool,
    "steps": int,
    "rows": int,
}
# "head_steps" has the operations of a head that clips, scales or selects.
_OF_NETWORK = ("activations", "head", "head_steps", "folded", "left_out", "assumed")
_OF_MODULE = (
    "name",
    "fingerprint",
    "response",
    "call",
    "curves",
    "input_shape",
    "columns",
    "data_notes",
)
_OF_STRUCTURE = ("inputs", "maxima", "left_exact", "notes")


class _NewerFormat(PylannError):
    pass


def write(lann: "LANN", path: FilePath) -> None:
    """See `LANN.save`."""
    model = lann.model
    header = {"format": FORMAT, "version": VERSION}
    header |= attributes(lann, (*_SCALARS, "share", "groups"))
    header["output"] = {"function": True} if callable(lann.output) else lann.output
    header["sites"] = [vars(site) | {"curve": site.activation} for site in lann.sites]
    arrays: dict[str, Any] = {"units": lann.error_scales}
    for site, *_ in lann.groups:
        table = lann.tables[site]
        members = {"pieces": lann.pieces[site], "starts": table.starts, "lines": table.lines}
        arrays |= {f"{name}_{site}": array for name, array in members.items()}
    if isinstance(model, Network):
        header |= attributes(model, _OF_NETWORK) | {"inputs": vars(model.inputs)}
        arrays |= _dense_arrays(lann)
    else:
        header["model"] = attributes(model, _OF_MODULE)
        header["structure"] = attributes(model.structure, _OF_STRUCTURE)
    if lann.data:
        header["data"] = vars(lann.data)
    with atomic_write(path) as file:
        np.savez(file, header=json.dumps(header, default=lambda array: array.tolist()), **arrays)


def _dense_arrays(lann: "LANN") -> dict[str, Any]:
    by_layer = attributes(lann.network, ("weights", "biases")) | {"mean_slopes": lann.mean_slopes}
    if refitted := lann.refitted:
        by_layer |= {"refitted_weights": refitted.weights, "refitted_biases": refitted.biases}
    arrays = {f"{name}_{i}": array for name in by_layer for i, array in enumerate(by_layer[name])}
    if lann.certificate:
        arrays |= {f"certificate_{name}": part for name, part in vars(lann.certificate).items()}
    return arrays


def saved_output(output: Any) -> Any:
    """The option `output` as it comes back from a file or a pickle, which keep no code."""
    return _unsaved_function if callable(output) or isinstance(output, dict) else output


def _unsaved_function(result: Any, batch: Any) -> Any:
    raise PylannError("the build's output was a function: pass it again, as load(..., output=)")


def read(path: FilePath) -> dict[str, Any]:
    """A LANN's fields, checked so far that no kernel can be misled by them."""
    with open(path, "rb") as file:
        try:
            members = zipfile.ZipFile(file)
            if sum(each.file_size for each in members.infolist()) > os.fstat(file.fileno()).st_size:
                raise ValueError("it is compressed")
            # NumPy stops where a member's own header says, which may be before its checksum.
            if damaged := members.testzip():
                raise ValueError(f"{damaged} fails its checksum")
            with np.lib.npyio.NpzFile(file) as archive:
                return _fields(archive)
        except _NewerFormat as error:
            raise PylannError(f"{path} {error}") from None
        except Exception as error:  # Damage surfaces as any of a dozen types.
            raise PylannError(f"{path} is damaged, or is not a LANN file: {error}") from error


def _fields(archive: Mapping[str, np.ndarray]) -> dict[str, Any]:
    header = json.loads(str(archive["header"]))
    if header["format"] != FORMAT:
        raise ValueError(f"its format is {header['format']!r}")
    if header["version"] > VERSION:
        raise _NewerFormat(
            f"has format version {header['version']}, and this pylann reads up to {VERSION}: "
            "upgrade pylann"
        )
    fields: dict[str, Any]
    if "model" in header:
        sites = [
            Site(**_with_tuples(site) | {"curve": curve_named(site["curve"])})
            for site in header["sites"]
        ]
        structure = Structure(tuple(sites), **header["structure"])
        fields = {"model": GeneralModel(structure=structure, **header["model"]), "mean_slopes": ()}
        fields["error_scales"] = archive["units"].astype(np.float64).ravel()
    else:
        fields = _dense_fields(archive, header)
        sites = list(structure_of(fields["model"]).sites)
    share, groups = header.get("share", "neuron"), header.get("groups") or range(len(sites))
    groups = [np.ravel(group).tolist() for group in groups]
    pieces: dict[int, np.ndarray] = {}
    tables: dict[int, PieceTable] = {}
    for group in groups:
        functions = sites[group[0]].neurons if share == "neuron" else 1
        counts = archive[f"pieces_{group[0]}"].astype(np.int64).reshape(functions)
        starts = archive[f"starts_{group[0]}"].astype(np.int64).reshape(functions + 1)
        pieces |= dict.fromkeys(group, counts)
        tables |= dict.fromkeys(group, _table(starts, archive[f"lines_{group[0]}"]))
    return fields | {
        **{
            name: None if header[name] is None else kind(header[name])
            for name, kind in _SCALARS.items()
        },
        "pieces": tuple(pieces[site] for site in range(len(sites))),
        "tables": tuple(tables[site] for site in range(len(sites))),
        "share": share,
        "groups": groups,
        "output": saved_output(header.get("output")),
    }


def _dense_fields(archive: Mapping[str, np.ndarray], header: dict[str, Any]) -> dict[str, Any]:
    header["activations"] = list(map(curve_named, header["activations"]))
    layers = range(len(header["activations"]) + 1)
    network = Network(
        [archive[f"weights_{layer}"] for layer in layers],
        [archive[f"biases_{layer}"] for layer in layers],
        inputs=Inputs(**_with_tuples(header.get("inputs", {}))),
        **{name: header[name] for name in _OF_NETWORK if name in header},
    )
    return {
        "model": network,
        "refitted": _refitted(archive, network) if "refitted_weights_0" in archive else None,
        "certificate": _certificate(archive, network) if "certificate_bound" in archive else None,
        "data": _summary(header["data"], network.widths[0]) if "data" in header else None,
        "error_scales": archive["units"].astype(np.float64).reshape(network.widths[-1]),
        "mean_slopes": tuple(
            archive[f"mean_slopes_{layer}"].astype(np.float64).reshape(width)
            for layer, width in enumerate(network.widths[1:-1])
        ),
    }


def _refitted(archive: Mapping[str, np.ndarray], network: Network) -> Network:
    layers = {
        name: [archive[f"refitted_{name}_{i}"].reshape(a.shape) for i, a in enumerate(originals)]
        for name, originals in {"weights": network.weights, "biases": network.biases}.items()
    }
    return network.replaced(**layers)


def _certificate(archive: Mapping[str, np.ndarray], network: Network) -> Certificate:
    inputs, outputs = network.widths[0], network.widths[-1]
    shapes = {"bound": outputs, "attained": outputs, "witness": (outputs, inputs)}
    shapes |= {"low": inputs, "high": inputs}
    parts = {name: archive[f"certificate_{name}"].reshape(shapes[name]) for name in shapes}
    return Certificate(**parts, boxes=int(archive["certificate_boxes"]))


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(part) for name, part in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _summary(fields: Mapping[str, Any], inputs: int) -> DataSummary:
    low, high = np.array([fields["low"], fields["high"]], np.float64).reshape(2, inputs)
    notes, peak = tuple(fields["notes"]), float(fields.get("least_peak", 0))
    return DataSummary(low, high, fields["largest"], fields["saturated"], notes, peak)


def _table(starts: np.ndarray, lines: np.ndarray) -> PieceTable:
    if starts[0] != 0 or (starts[1:] <= starts[:-1]).any() or lines.shape != (starts[-1], 3):
        raise ValueError("its pieces do not match its neurons")
    return PieceTable(starts, np.ascontiguousarray(lines, np.float64))
