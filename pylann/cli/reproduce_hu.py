"""`pylann reproduce hu`."""

import click

from pylann.cli.options import json_option
from pylann.cli.output import print_json, print_table
from pylann.errors import import_extra


@click.command("hu")
@click.option(
    "--mnist", type=click.Path(), help="MNIST: a folder of its four IDX files, or an .npz."
)
@click.option("--cifar", type=click.Path(), help="CIFAR-10: its archive or folder, or an .npz.")
@click.option(
    "--out",
    type=click.Path(file_okay=False),
    help="The folder for all results.  [default: hu-results, or hu-quick with --quick]",
)
@click.option(
    "--seeds",
    type=click.IntRange(1, 100),
    help="How many times to train each network.  [default: 3, or 1 with --quick]",
)
@click.option("--quick", is_flag=True, help="Few rows and epochs: a trial, not a result.")
@click.option(
    "--only-convolutional", is_flag=True, help="Train only LeNet and the residual network."
)
@json_option
def command(
    mnist: str | None,
    cifar: str | None,
    out: str | None,
    seeds: int | None,
    quick: bool,
    only_convolutional: bool,
    as_json: bool,
) -> None:
    """Repeat the experiments of Hu et al. (2020) on LANNs.

    Two moons always run; MNIST and CIFAR-10 run if given. Trained networks are kept, so the same
    command goes on where it was stopped.
    """
    import_extra("torch", "torch,plot", "this study")
    import_extra("matplotlib", "torch,plot", "this study")
    from pylann.experiments.hu.study import reproduce

    out = out or ("hu-quick" if quick else "hu-results")
    seeds = seeds or (1 if quick else 3)
    tables = reproduce(
        out, mnist, cifar, seeds=seeds, quick=quick, only_convolutional=only_convolutional
    )
    if as_json:
        print_json({"quick": quick} | {table.name: table.rows for table in tables})
        return
    for table in tables:
        if table.name != "ranked":  # Its 48 rows are for the CSV file.
            click.echo(table.title)
            print_table(table.cells())
            click.echo()
    notes = [f"Figures and tables are in {out}."]
    if quick:
        notes.append("This was a quick trial: its numbers are not the study's.")
    missing = [name for name, path in (("--mnist", mnist), ("--cifar", cifar)) if path is None]
    if missing and not only_convolutional:
        notes.append(f"Give {' and '.join(missing)} for the rest of the study.")
    print_table([note] for note in notes)
