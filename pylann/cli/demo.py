"""`pylann demo`."""

import time

import click

from pylann import kernels
from pylann.cli.options import backend_option, json_option, threads_option
from pylann.cli.output import print_json, print_table
from pylann.experiments.moons import moons_network, two_moons
from pylann.lann.build import build
from pylann.lann.description import report_lines


@click.command("demo")
@backend_option
@threads_option
@json_option
def command(backend: str, threads: int | None, as_json: bool) -> None:
    """Measure a built-in network, to see what pylann reports."""
    network, (x, _) = moons_network(), two_moons()
    chosen = kernels.select(backend)
    start = time.perf_counter()
    lann = build(network, x, backend=chosen.name, threads=threads)
    seconds = time.perf_counter() - start
    if as_json:
        print_json(lann.to_dict() | {"backend": chosen.name})
        return
    held_out = lann.error_on(two_moons(10_000, seed=1)[0], backend=chosen.name, threads=threads)
    print_table(
        [
            *report_lines(lann),
            ("held-out error", f"{held_out:.4g} on 10,000 new rows"),
            ("built in", f"{seconds:.2f} s on {chosen.name} ({chosen.instruction_set})"),
        ]
    )
