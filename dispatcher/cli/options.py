"""Options that several commands share, and reading their values."""

import json
import sys
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any

import typer

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import parse_duration
from dispatcher.scheduler import Scheduler
from dispatcher.schedules import parse_instant, parse_zone
from dispatcher.schedules.schedule import read_end

DEFAULT_DB = "dispatcher.db"

# The limit of 1 MiB is on the stored form. JSON's escapes and indentation make its text longer.
_MAX_JSON_BYTES = 8 << 20

Db = Annotated[
    str | None,
    typer.Option(
        "--db",
        envvar="DISPATCHER_DB",
        metavar="URL",
        help=f"The store: a postgresql:// URL or a SQLite file. Default: {DEFAULT_DB}.",
    ),
]
Broker = Annotated[
    str | None,
    typer.Option("--broker", envvar="DISPATCHER_BROKER", metavar="URL", help="RabbitMQ's URL."),
]
Namespace = Annotated[
    str | None,
    typer.Option(
        "--namespace",
        envvar="DISPATCHER_NAMESPACE",
        metavar="NAME",
        help="Prefix of our queues. Default: dispatcher.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="One JSON object a line, for programs.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A schedule file, in TOML.")]
Prune = Annotated[
    bool, typer.Option("--prune", help="Also remove what this file once defined and now doesn't.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]
Timezone = Annotated[
    str | None,
    typer.Option(
        "--timezone", metavar="ZONE", help="Read and show times in this zone, as in Europe/Berlin."
    ),
]
Data = Annotated[
    str | None,
    typer.Option(
        "--data", metavar="JSON", help="An object, merged over the job's data; - reads stdin."
    ),
]
After = Annotated[
    str | None, typer.Option("--after", metavar="DURATION", help="This long from now, as in 2h.")
]
At = Annotated[
    str | None, typer.Option("--at", metavar="TIME", help="At this time: 2027-01-31T09:00:00Z.")
]
JobFilter = Annotated[
    str | None, typer.Option("--job", metavar="KEY", help="A job's key, 'group/*' or tag:NAME.")
]
TriggerFilter = Annotated[
    str | None, typer.Option("--trigger", metavar="KEY", help="A trigger's key.")
]
Since = Annotated[
    str | None,
    typer.Option("--since", metavar="TIME", help="Due from this time, or from so long ago: 2h."),
]
Until = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="Due up to this time, or so long ago.")
]
LogLevel = Annotated[
    str, typer.Option("--log-level", metavar="LEVEL", help="debug, info, warning or error.")
]
LogJson = Annotated[bool, typer.Option("--log-json", help="Log one JSON object a line.")]


def open_scheduler(
    db: str | None, broker: str | None = None, *, create: bool = False, **options: Any
) -> Scheduler:
    """Use it in a `with` block. Only apply, run, dev and migrate create a store."""
    return Scheduler((db or "").strip() or DEFAULT_DB, broker, create=create, **options)


def read_zone(name: str | None) -> tzinfo | None:
    return None if name is None else parse_zone(name)


def read_time(text: str | None, option: str, zone: tzinfo | None = None) -> datetime | None:
    """A time with no offset is read in `zone`, and refused without one."""
    return None if text is None else parse_instant(text, option, zone)


def read_period(
    since: str | None, until: str | None, zone: tzinfo | None
) -> tuple[datetime | None, datetime | None]:
    """Each end is a time, or a duration before now. A bare date as the end includes its day."""
    start = _ago(since, "--since") or read_time(since, "--since", zone)
    end = _ago(until, "--until") or (None if until is None else read_end(until, "--until", zone))
    if start and end and end < start:
        raise InvalidInput(
            f"--until {short_repr(until)} is before --since {short_repr(since)}; swap the two"
        )
    return start, end


def _ago(text: str | None, option: str) -> datetime | None:
    if text is None or any(mark in text for mark in "-:/") or not text.strip()[-1:].isalpha():
        return None
    return datetime.now(UTC) - parse_duration(text.strip().removesuffix("ago"), option)


def read_data(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    source = sys.stdin.buffer.read(_MAX_JSON_BYTES + 1) if text == "-" else text
    if len(source) > _MAX_JSON_BYTES:
        raise InvalidInput("--data is over the limit of 1 MiB; store it elsewhere and pass its id")
    example = """write it as in --data '{"order_id": 7}'"""
    try:
        data = json.loads(source)
    except RecursionError:
        raise InvalidInput("--data is nested too deeply; flatten it") from None
    except ValueError as error:
        # The text isn't repeated: it can't be masked until it can be read.
        raise InvalidInput(f"--data is not valid JSON: {error}; {example}") from None
    if not isinstance(data, dict):
        raise InvalidInput(f"--data is {short_repr(data, 30)}, not an object; {example}")
    return data
