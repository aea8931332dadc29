"""A LANN's pieces as a CSV or JSON file, for tools that are not pylann."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pylann.errors import PylannError
from pylann.files import FilePath, atomic_write, write_csv
from pylann.lann.pieces import Neuron

if TYPE_CHECKING:
    from pylann.lann.result import LANN


def write_pieces_csv(lann: "LANN", path: FilePath) -> None:
    """See `LANN.to_csv`."""
    if lann.refitted:
        raise PylannError(
            "these pieces go with refitted weights, and this table has no place for them: write "
            "JSON instead, with to_json (--export pieces.json)"
        )
    for site in lann.sites:
        if (*site.before, *site.after) != (1, 0, 1, 0):
            raise PylannError(
                f"{site.name} is a stretched {site.activation}, and this table has no place for "
                "its factors: write JSON instead, with to_json"
            )
    rows = (
        (layer, index, piece, *line)
        for layer, table in enumerate(lann.tables)
        for index in range(len(table))
        for piece, line in enumerate(_pieces(table[index]))
    )
    write_csv(path, ["layer", "neuron", "piece", "lower", "upper", "slope", "intercept"], rows)


def write_pieces_json(lann: "LANN", path: FilePath) -> None:
    """See `LANN.to_json`."""
    content = {"format": "pylann-pieces", "tables": [_entry(lann, group) for group in lann.groups]}
    if lann.refitted:
        content["weights"] = [matrix.tolist() for matrix in lann.refitted.weights]
        content["biases"] = [vector.tolist() for vector in lann.refitted.biases]
    with atomic_write(path) as file:
        file.write(json.dumps(content).encode())


def _entry(lann: "LANN", group: Sequence[int]) -> dict[str, Any]:
    sites, table = [lann.sites[site] for site in group], lann.tables[group[0]]
    return {
        "activation": sites[0].activation,
        "sites": [site.name for site in sites],
        "before": [site.before for site in sites],
        "after": [site.after for site in sites],
        "functions": [
            {name: values.tolist() for name, values in vars(table[index]).items()}
            for index in range(len(table))
        ],
    }


def _pieces(neuron: Neuron) -> list[list[float]]:
    ends = [-np.inf, *neuron.breakpoints, np.inf]
    return np.column_stack([ends[:-1], ends[1:], neuron.slopes, neuron.intercepts]).tolist()
