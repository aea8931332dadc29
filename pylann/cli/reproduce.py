"""`pylann reproduce`."""

import click

from pylann.cli import reproduce_franco, reproduce_hu


@click.group("reproduce", commands=[reproduce_franco.command, reproduce_hu.command])
def command() -> None:
    """Repeat a paper's experiments."""
