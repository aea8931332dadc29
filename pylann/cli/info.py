"""`pylann info`."""

import click

from pylann import kernels
from pylann.cli.options import json_option
from pylann.cli.output import print_json, print_table
from pylann.kernels import cuda
from pylann.version import __version__


@click.command("info")
@json_option
def command(as_json: bool) -> None:
    """Show the version, the back ends and the number of threads."""
    chosen = kernels.select()
    facts = {
        "version": __version__,
        "backend": chosen.name,
        "backends": kernels.backends(),
        "cuda": cuda.obstacle() or "usable",
        "instruction_set": chosen.instruction_set,
        "instruction_sets": list(kernels.instruction_sets()),
        "threads": kernels.thread_count(),
    }
    if as_json:
        print_json(facts)
        return
    print_table(
        (name.replace("_", " "), ", ".join(value) or "none" if isinstance(value, list) else value)
        for name, value in facts.items()
    )
