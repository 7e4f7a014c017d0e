"""`dispatcher import`: print another scheduler's definitions as a schedule file."""

import sys
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.cli.output import note
from dispatcher.common.errors import InvalidInput
from dispatcher.common.models import about

if TYPE_CHECKING:
    from dispatcher.importers.draft import Imported

# Each command imports its own importer, so that other commands start without them.
commands = typer.Typer(
    rich_markup_mode=None,
    help="""Print another scheduler's definitions as a schedule file.

    What can't be carried over exactly is named on standard error, and in a comment at its place.

    \b
    Example:
      crontab -l | dispatcher import crontab - --timezone Europe/Berlin > schedule.toml
    """,
)

File = Annotated[str, typer.Argument(metavar="FILE", help="A path, or - for standard input.")]
Timezone = Annotated[
    str | None,
    typer.Option(metavar="ZONE", help="The old host's zone, for times that name none."),
]
Group = Annotated[str, typer.Option(metavar="NAME", help="The group of the new keys.")]


@commands.command()
def quartz(
    file: File,
    timezone: Timezone = None,
    publish: Annotated[
        str | None,
        typer.Option(metavar="QUEUE", help="Send each job to this queue, not to a handler."),
    ] = None,
) -> None:
    """Import Quartz's job-scheduling-data XML, version 1.8 or 2.0.

    \b
    Example:
      dispatcher import quartz quartz_data.xml --timezone America/New_York > schedule.toml
    """
    from dispatcher.importers.quartz.quartz import import_quartz
    from dispatcher.importers.source import read_source

    content = read_source(file, sys.stdin.buffer)
    with about(file):
        _print(import_quartz(content, datetime.now(UTC), timezone=timezone, publish=publish))


@commands.command()
def crontab(
    file: File,
    timezone: Timezone = None,
    system: Annotated[
        bool | None,
        typer.Option("--system/--user", help="Whether a user stands before each command."),
    ] = None,
    group: Group = "cron",
    queue: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The jobs' queue; a system crontab adds -USER to it."),
    ] = None,
) -> None:
    """Import a user's or a system crontab.

    \b
    Example:
      dispatcher import crontab /etc/cron.d/backups --timezone Europe/Berlin > schedule.toml
    """
    from dispatcher.importers.crontab.crontab import import_crontab, is_system_path
    from dispatcher.importers.source import read_source

    if system is None and file != "-" and is_system_path(Path(file).absolute()):
        system = True
    content, now = read_source(file, sys.stdin.buffer), datetime.now(UTC)
    with about(file):
        _print(
            import_crontab(content, now, timezone=timezone, system=system, group=group, queue=queue)
        )


@commands.command()
def celery(
    app: Annotated[str, typer.Argument(metavar="APP", help="What `celery -A` takes.")],
    timezone: Timezone = None,
    group: Group = "celery",
) -> None:
    """Import a Celery app's beat_schedule. This runs the app's code.

    \b
    Example:
      dispatcher import celery proj.celery:app > schedule.toml
    """
    if find_spec("celery") is None:
        raise InvalidInput("Celery is not installed here; run this in the app's own environment")
    from dispatcher.importers.celery.beat import import_celery, load_app

    with about(app):
        _print(import_celery(load_app(app), datetime.now(UTC), timezone=timezone, group=group))


def _print(imported: "Imported") -> None:
    # TOML is UTF-8, whatever the terminal's encoding.
    typer.echo(imported.text.encode(), nl=False)
    for message in (*imported.messages, imported.summary):
        note(message)
