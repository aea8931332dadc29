"""The `pylann` command. Each subcommand is the `command` of the module that has its name."""

import warnings
from importlib import import_module
from typing import Any

import click

from pylann.errors import PylannError
from pylann.version import __version__
from pylann.wording import on_one_line, printable

_COMMANDS = ("demo", "measure", "boolean", "sweep", "reproduce", "info")


class _Commands(click.Group):
    """Loads only the subcommand that runs, and turns each failure into one line."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"pylann.cli.{name}").command if name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except (BrokenPipeError, click.exceptions.NoArgsIsHelpError):
            raise
        except click.UsageError as error:
            raise click.UsageError(printable(on_one_line(error.format_message()))) from error
        except PylannError as error:
            raise click.ClickException(printable(str(error))) from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(printable(cause)) from error
        except MemoryError as error:
            raise click.ClickException(f"out of memory. {error}") from error


def _show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    click.echo(f"Warning: {printable(str(message))}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="pylann")
def main() -> None:
    """Measure how complex a neural network or a Boolean function is."""
