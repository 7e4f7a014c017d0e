"""The command that prints the stored definitions as a schedule file."""

import sys
from typing import Annotated

import typer

from dispatcher.cli.options import Db, open_scheduler


def export(
    source: Annotated[
        str | None, typer.Option("--source", metavar="NAME", help="Only this source's definitions.")
    ] = None,
    db: Db = None,
) -> None:
    """Print the stored definitions as a schedule file.

    It applies as no change. Secrets in data are not hidden.

    Example: dispatcher export > schedule.toml
    """
    with open_scheduler(db) as scheduler:
        text = scheduler.export(source)
    # A schedule file is UTF-8, whatever the terminal's encoding is.
    sys.stdout.buffer.write(text.encode())
