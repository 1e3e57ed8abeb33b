"""The `daskem` command. It calls only public names, and imports them only once a command runs."""

import sys
import warnings
from typing import Any

import click

from daskem.cli.commands import daskem_command


def _one_line(message: object) -> str:
    return " ".join(str(message).split())


def _show_warning(message: Warning | str, *unused: Any, **also_unused: Any) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def main() -> None:
    """Run the command line. A user's mistake gives one line and a non-zero status."""
    warnings.showwarning = _show_warning
    try:
        sys.exit(daskem_command(prog_name="daskem", standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.Abort:
        click.echo("Interrupted.", err=True)
        sys.exit(130)
    except click.ClickException as error:
        click.echo(f"Error: {_one_line(error.format_message())}", err=True)
        sys.exit(error.exit_code)
    except (ValueError, OSError, ModuleNotFoundError, MemoryError) as error:
        click.echo(f"Error: {_one_line(error)}", err=True)
        sys.exit(1)
