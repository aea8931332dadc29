"""`pylann reproduce`."""

import click

from pylann.cli import reproduce_hu


@click.group("reproduce", commands=[reproduce_hu.command])
def command() -> None:
    """Repeat a paper's experiments."""
