"""A LANN's pieces as a CSV or JSON file, for tools that are not pylann."""

import json
from collections.abc import Sequence

import numpy as np

from pylann.errors import PylannError
from pylann.files import FilePath, atomic_write, write_csv
from pylann.lann.pieces import Neuron, PieceTable
from pylann.network import Network
from pylann.sites import Site


def write_pieces_csv(
    path: FilePath, sites: Sequence[Site], tables: Sequence[PieceTable], refitted: Network | None
) -> None:
    """See `LANN.to_csv`."""
    if refitted:
        raise PylannError(
            "these pieces go with refitted weights, and this table has no place for them: write "
            "JSON instead, with to_json (--export pieces.json)"
        )
    for site in sites:
        if (*site.before, *site.after) != (1, 0, 1, 0):
            raise PylannError(
                f"{site.name} is a stretched {site.activation}, and this table has no place for "
                "its factors: write JSON instead, with to_json"
            )
    rows = (
        (layer, index, piece, *line)
        for layer, table in enumerate(tables)
        for index in range(len(table))
        for piece, line in enumerate(_pieces(table[index]))
    )
    write_csv(path, ["layer", "neuron", "piece", "lower", "upper", "slope", "intercept"], rows)


def write_pieces_json(
    path: FilePath,
    sites: Sequence[Site],
    groups: Sequence[Sequence[int]],
    tables: Sequence[PieceTable],
    refitted: Network | None,
) -> None:
    """See `LANN.to_json`."""
    entries = [
        {
            "activation": sites[group[0]].activation,
            "sites": [sites[site].name for site in group],
            "before": [sites[site].before for site in group],
            "after": [sites[site].after for site in group],
            "functions": [
                {name: values.tolist() for name, values in vars(tables[group[0]][j]).items()}
                for j in range(len(tables[group[0]]))
            ],
        }
        for group in groups
    ]
    content = {"format": "pylann-pieces", "tables": entries}
    for name in ("weights", "biases") if refitted else ():
        content[name] = [layer.tolist() for layer in getattr(refitted, name)]
    with atomic_write(path) as file:
        file.write(json.dumps(content).encode())


def _pieces(neuron: Neuron) -> list[list[float]]:
    ends = [-np.inf, *neuron.breakpoints, np.inf]
    return np.column_stack([ends[:-1], ends[1:], neuron.slopes, neuron.intercepts]).tolist()
