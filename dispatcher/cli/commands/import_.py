"""`dispatcher import`: print another scheduler's definitions as a schedule file."""

import sys
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dispatcher.cli.output import complain, note
from dispatcher.common.errors import InvalidInput
from dispatcher.common.models import about
from dispatcher.diagnosis.wording import counted

if TYPE_CHECKING:
    from dispatcher.importers.draft import Imported

# Each command imports its own importer, so that other commands start without them.
commands = typer.Typer(
    rich_markup_mode=None,
    help="""Print another scheduler's definitions as a schedule file.

    What can't be carried over exactly is named on standard error, and in a comment at its place.
    The exit status is 1 if an entry is faulty, though the others are still printed.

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
Strict = Annotated[
    bool, typer.Option("--strict", help="Exit with 1 if anything is left out, faulty or not.")
]


@commands.command()
def quartz(
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A database's URL, a file's path, or - for standard input."
        ),
    ],
    timezone: Timezone = None,
    publish: Annotated[
        str | None,
        typer.Option(metavar="QUEUE", help="Send each job to this queue, not to a handler."),
    ] = None,
    prefix: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The tables' prefix, if it is not QRTZ_."),
    ] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Which scheduler, if the tables hold several."),
    ] = None,
    properties: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FILE",
            help="Spring's placeholders, or misfireThreshold. Can be repeated.",
        ),
    ] = None,
    strict: Strict = False,
) -> None:
    """Import Quartz's tables, its or Quartz.NET's XML, or a Spring bean file.

    \b
    Example:
      dispatcher import quartz postgresql://app@db/shop --timezone Europe/Berlin > schedule.toml
      dispatcher import quartz spring-quartz.xml --properties app.properties > schedule.toml
    """
    from dispatcher.importers.database import is_url
    from dispatcher.importers.draft import NotCarried
    from dispatcher.importers.quartz.properties import parse_properties
    from dispatcher.importers.quartz.quartz import import_quartz, import_quartz_tables
    from dispatcher.importers.source import read_source

    values: dict[str, str] = {}
    for file in properties or ():
        text = read_source(file, sys.stdin.buffer).decode("utf-8-sig", "replace")
        try:
            values |= parse_properties(text)
        except NotCarried as error:
            raise InvalidInput(f"{file}: {error}") from None
    now, options = datetime.now(UTC), {"timezone": timezone, "publish": publish}
    if is_url(source):
        if find_spec("javaobj") is None:
            raise InvalidInput("Quartz's tables need an extra: pip install 'dispatcher-mq[quartz]'")
        return _print(
            import_quartz_tables(
                source, now, prefix=prefix, scheduler=scheduler, properties=values, **options
            ),
            strict,
        )
    if prefix is not None or scheduler is not None:
        raise InvalidInput("--prefix and --scheduler are for a database's URL; leave them out")
    content = read_source(source, sys.stdin.buffer)
    with about(source):
        return _print(import_quartz(content, now, properties=values, **options), strict)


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
    strict: Strict = False,
) -> None:
    """Import a user's or a system crontab.

    \b
    Example:
      dispatcher import crontab /etc/cron.d/backups --timezone Europe/Berlin > schedule.toml
    """
    from dispatcher.importers.crontab.crontab import import_crontab
    from dispatcher.importers.source import read_source

    path = None if file == "-" else Path(file).absolute()
    content, now = read_source(file, sys.stdin.buffer), datetime.now(UTC)
    with about(file):
        _print(
            import_crontab(
                content, now, timezone=timezone, system=system, path=path, group=group, queue=queue
            ),
            strict,
        )


@commands.command()
def celery(
    app: Annotated[str, typer.Argument(metavar="APP", help="What `celery -A` takes.")],
    timezone: Timezone = None,
    group: Group = "celery",
    strict: Strict = False,
) -> None:
    """Import a Celery app's beat_schedule. This runs the app's code.

    \b
    Example:
      dispatcher import celery proj.celery:app > schedule.toml
    """
    _require_celery()
    from dispatcher.importers.celery.beat import import_celery, load_app

    _print(import_celery(load_app(app), datetime.now(UTC), timezone=timezone, group=group), strict)


@commands.command("django-celery-beat")
def django_celery_beat(
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="The database. Without it, Django's settings say."),
    ] = None,
    app: Annotated[
        str | None,
        typer.Option("--app", "-A", metavar="APP", help="What `celery -A` takes, for its routes."),
    ] = None,
    group: Group = "celery",
    strict: Strict = False,
) -> None:
    """Import django-celery-beat's periodic tasks, from its tables.

    \b
    Example:
      dispatcher import django-celery-beat --app proj > schedule.toml
    """
    _require_celery()
    from dispatcher.importers.celery.beat import load_app
    from dispatcher.importers.celery.django_beat import import_django_beat

    loaded = None if app is None else load_app(app)
    _print(import_django_beat(url, loaded, datetime.now(UTC), group=group), strict)


def _require_celery() -> None:
    if find_spec("celery") is None:
        raise InvalidInput("Celery is not installed here; run this in the app's own environment")


def _print(imported: "Imported", strict: bool) -> None:
    # TOML is UTF-8, whatever the terminal's encoding.
    typer.echo(imported.text.encode(), nl=False)
    for message in (*imported.messages, imported.summary):
        note(message)
    if imported.faulty:
        faults = counted(imported.faulty, "fault")
        complain(f"the source has {faults}; mend what is marked LEFT OUT, and import again")
    if imported.faulty or (strict and imported.left_out):
        raise typer.Exit(1)
