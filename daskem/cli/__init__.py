"""The `daskem` command. It calls only public names, and imports them only once a command runs."""

import atexit
import gc
import os
import signal
import sys
import warnings

import click

from daskem.cli.commands import daskem_command


def _one_line(message: object) -> str:
    """Also without control characters, since a message may quote the user's data."""
    from daskem.remote.paths import without_secrets

    return "".join(char if char.isprintable() else "?" for char in " ".join(without_secrets(message).split()))


def _show_warning(message: Warning | str, *unused: object, **also_unused: object) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def main() -> None:
    """Run the command line. A user's mistake gives one line and a non-zero status."""
    atexit.register(gc.freeze)  # or Python would spend a third of a second on garbage as it exits
    warnings.showwarning = _show_warning
    # A job that is pre-empted then clears away its drafts and worker processes.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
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
    except Exception as error:
        if os.environ.get("DASKEM_TRACEBACK"):
            raise
        speaks_for_itself = isinstance(error, ValueError | OSError | ImportError | RuntimeError) and str(error)
        cause = error if speaks_for_itself else f"{type(error).__name__}: {error} (DASKEM_TRACEBACK=1 shows where)"
        click.echo(f"Error: {_one_line(cause)}", err=True)
        sys.exit(1)
