"""Options that several subcommands share, and the kinds of values that options take."""

import re
from collections.abc import Callable
from typing import Any

import click
import numpy as np

backend_option = click.option(
    "--backend",
    type=click.Choice(["auto", "cuda", "cpp", "numba"], case_sensitive=False),
    default="auto",
    show_default=True,
    help="Which kernels to run.",
)
threads_option = click.option(
    "--threads", type=int, help="How many CPU threads to use.  [default: all cores]"
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else."
)


def option_group(*options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """One decorator that adds all these options, in this order."""

    def add(command: Callable[..., Any]) -> Callable[..., Any]:
        for option in reversed(options):
            command = option(command)
        return command

    return add


def comma_list(context: click.Context, option: click.Parameter, given: Any) -> list[str]:
    """The items of an option that may be repeated. Commas in brackets do not separate."""
    items = (item.strip() for text in given for item in re.split(r",(?![^(]*\))", text))
    return [item for item in items if item]


def number_list(context: click.Context, option: click.Parameter, given: Any) -> np.ndarray | None:
    """The items as numbers."""
    items = comma_list(context, option, given)
    numbers = np.array([click.FLOAT(item, option, context) for item in items])
    if not np.isfinite(numbers).all() or (option.name == "divide" and not numbers.all()):
        raise click.BadParameter("the numbers must be finite, and no divisor may be 0")
    return numbers if items else None


def bounds_list(context: click.Context, option: click.Parameter, given: Any) -> np.ndarray | None:
    """One row of (low, high) for each LOW:HIGH."""
    ranges = [item.split(":") for item in comma_list(context, option, given)]
    if any(len(ends) != 2 for ends in ranges):
        raise click.BadParameter("give LOW:HIGH for each input, as in 0:2,-1:1, or one for all")
    bounds = [[click.FLOAT(end, option, context) for end in ends] for ends in ranges]
    return np.array(bounds) if bounds else None


def list_option(*names: str, metavar: str, help: str, parse: Any = comma_list) -> Any:
    """An option whose items are separated by commas, or given one at a time."""
    return click.option(*names, multiple=True, callback=parse, metavar=metavar, help=help)
