"""The `--scheduler` option, which sends a sweep's work to a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import CancelledError, Executor
from contextlib import contextmanager

import click

from pylann.errors import PylannError, import_extra

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers."
)


@contextmanager
def executor_at(address: str | None) -> Iterator[Executor | None]:
    """The executor of the scheduler at `address`, or None for no address."""
    if address is None:
        yield None
        return
    if not address.strip():  # Dask would start a cluster of its own.
        raise PylannError("--scheduler needs an address, such as tcp://HOST:8786")
    distributed = import_extra("distributed", "dask", "--scheduler")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PylannError(f"no Dask scheduler answers at {address}: {error}") from error
    with client:
        if not client.nthreads():
            click.echo("The scheduler has no workers yet: waiting for them.", err=True)
        try:
            yield client.get_executor()
        except (CancelledError, distributed.KilledWorker) as error:
            raise PylannError(
                f"the cluster at {address} did not finish the work: the scheduler has gone, or "
                "its workers keep dying or lack pylann"
            ) from error
