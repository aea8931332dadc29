"""The whole study: train what is missing, then tabulate and draw."""

from pathlib import Path

from pylann.errors import PylannError
from pylann.experiments.hu.beyond import recorded
from pylann.experiments.hu.figures import figures
from pylann.experiments.hu.protocol import convolutional_plan, plan
from pylann.experiments.hu.runs import trained
from pylann.experiments.hu.tables import Table, tables
from pylann.experiments.images import DataSet, read_cifar10, read_mnist
from pylann.experiments.moons import two_moons
from pylann.files import FilePath, write_study_table
from pylann.plot.canvas import save_figure
from pylann.progress import progress_bar


def reproduce(
    folder: FilePath,
    mnist: FilePath | None = None,
    cifar: FilePath | None = None,
    *,
    seeds: int = 3,
    quick: bool = False,
    only_convolutional: bool = False,
    progress: bool | None = None,
) -> list[Table]:
    """Run the study on two moons and the data sets given, and write its results into `folder`.

    Each network is kept in `folder`/networks as soon as it is trained, and is not trained again.
    """
    if only_convolutional and mnist is None:
        raise PylannError("the convolutional networks need MNIST: give --mnist")
    data = {"MOON": DataSet(*two_moons(), *two_moons(10_000, seed=1))}
    if mnist is not None:
        data["MNIST"] = read_mnist(mnist)
    if cifar is not None:
        data["CIFAR"] = read_cifar10(cifar)
    if quick:
        data = {name: each.first(1000, test_rows=500) for name, each in data.items()}
    folder = Path(folder)
    (folder / "networks").mkdir(parents=True, exist_ok=True)

    runs = [] if only_convolutional else plan(list(data), seeds, quick)
    further = convolutional_plan(seeds, quick) if "MNIST" in data else []
    results, histories, found = [], [], []
    with progress_bar("Training", len(runs + further), "networks", progress) as advance:
        for run in runs:
            results.append(trained(run, data[run.data], folder / "networks"))
            advance(1)
        for run in further:
            histories.append(recorded(run, data["MNIST"], folder / "networks"))
            advance(1)
    with progress_bar("Analysing", None, "tables and figures", progress) as advance:
        for table in tables(results, histories):
            found.append(table)
            write_study_table(folder / f"{table.name}.csv", *table.by_seed())
            advance(1)
        for name, figure in figures(results, histories):
            save_figure(figure, folder / f"{name}.png")
            advance(1)
    return found
