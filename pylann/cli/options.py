"""Options that several subcommands share."""

import click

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
