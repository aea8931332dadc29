"""Draws the ratios beside other libraries from the tables of the performance page.

`python -m bench.chart docs/performance.md docs/images/speed.png`
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure

PEERS = {"aigverse", "boolforge", "CANA", "JAX", "KDEpy", "MAiNGO", "NumPy", "regioncam", "SciPy"}


def ratios(page):
    """(label, ratio) for each row that times pylann beside a peer."""
    for line in page.splitlines():
        cells = [cell.strip().replace("`", "") for cell in line.split("|")[1:-1]]
        if len(cells) == 5 and PEERS.intersection(cells[1].replace(",", "").split()):
            yield f"{cells[0]} ({cells[1]})", float(cells[4].replace(",", ""))


def draw(page, path):
    labels, values = zip(*sorted(ratios(page), key=lambda row: row[1]), strict=True)
    figure = Figure(figsize=(9, 1 + 0.26 * len(values)), layout="constrained")
    ax = figure.subplots()
    bars = ax.barh(labels, [value - 1 for value in values], left=1)
    ax.bar_label(bars, [f"{value:,g}×" for value in values], padding=3, fontsize=9)
    limits = (min(1, *values) / 3, 4 * max(values))
    ax.set(xscale="log", xlabel="times as fast as the peer in brackets", xlim=limits)
    ax.margins(y=0.01)
    ax.tick_params(axis="y", labelsize=9, length=0)
    ax.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    draw(Path(sys.argv[1]).read_text(), sys.argv[2])
