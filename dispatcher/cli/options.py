"""Options that several commands share, and reading their values."""

import sys
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Any

import typer

from dispatcher.common.data import read_json
from dispatcher.common.errors import InvalidInput
from dispatcher.common.zones import parse_optional_zone
from dispatcher.handlers import framework
from dispatcher.scheduler import Scheduler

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
Json = Annotated[bool, typer.Option("--json", help="One JSON object a line, for programs.")]
File = Annotated[Path, typer.Argument(metavar="FILE", help="A schedule file, in TOML.")]
Prune = Annotated[
    bool, typer.Option("--prune", help="Also remove what this file once defined and now doesn't.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what it would do, and change nothing.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask first.")]
Timezone = Annotated[
    tzinfo | None,
    typer.Option(
        "--timezone",
        metavar="ZONE",
        parser=str,
        callback=parse_optional_zone,
        help="Read and show times in this zone, as in Europe/Berlin.",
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
BatchFilter = Annotated[
    str | None, typer.Option("--batch", metavar="ID", help="The members of this batch.")
]
ParentFilter = Annotated[
    str | None, typer.Option("--parent", metavar="ID", help="The runs that follow this one.")
]
LaneFilter = Annotated[
    str | None, typer.Option("--lane", metavar="NAME", help="A value of a job's `per` field.")
]
Since = Annotated[
    str | None,
    typer.Option(
        "--since", metavar="TIME", help="Due from this time: 2027-01-31, yesterday or 2h."
    ),
]
Until = Annotated[
    str | None, typer.Option("--until", metavar="TIME", help="Due up to this time or day.")
]


def open_scheduler(
    db: str | None, broker: str | None = None, *, create: bool = False, **options: Any
) -> Scheduler:
    """Return a scheduler for a `with` block. A missing store is an error unless `create` is set."""
    store = (db or "").strip() or (framework.current and framework.current.open_store())
    return Scheduler(store or DEFAULT_DB, (broker or "").strip() or None, create=create, **options)


def read_data(text: str | None, option: str = "--data") -> Any:
    """Decode the JSON of an option. The scheduler checks the value."""
    if text is None:
        return None
    source = sys.stdin.buffer.read(_MAX_JSON_BYTES + 1) if text == "-" else text
    if len(source) > _MAX_JSON_BYTES:
        raise InvalidInput(
            f"{option} is over the limit of 1 MiB; store it elsewhere and pass its id"
        )
    return read_json(source, option, f"""{option} '{{"order_id": 7}}'""")
