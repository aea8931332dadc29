"""Draws the ratios beside other libraries from a table that the benchmarks printed.

`python -m bench.chart docs/performance.md docs/images/speed.png`
"""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure

PEERS = (
    "boolforge",
    "CANA",
    "JAX",
    "KDEpy",
    "MAiNGO",
    "NumPy",
    "plain NumPy",
    "aigverse",
    "regioncam",
    "SciPy",
)


def ratios(table):
    """(label, ratio) for each row that times the default back end beside a peer."""
    for line in table.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if len(cells) == 5 and cells[1].startswith(PEERS) and "numba" not in line.lower():
            case = re.sub(r"\[cpp\]|-cpp|cpp-", "", cells[0].strip("`")).replace("_", " ")
            yield f"{case.replace('[', ' [')}  vs. {cells[1]}", float(cells[4].replace(",", ""))


def draw(table, path):
    labels, values = zip(*sorted(ratios(table), key=lambda row: row[1]), strict=True)
    figure = Figure(figsize=(10, 1 + 0.24 * len(values)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(labels, [value - 1 for value in values], left=1)
    ax.bar_label(bars, [f"{value:,g}×" for value in values], padding=3, fontsize=8)
    ax.set(xscale="log", xlabel="times faster than the peer", xlim=(1, 4 * max(values)))
    ax.margins(y=0.01)
    ax.tick_params(axis="y", labelsize=8, length=0)
    ax.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(Path(sys.argv[1]).read_text(), sys.argv[2])
