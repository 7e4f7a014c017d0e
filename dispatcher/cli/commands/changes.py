"""The command that reads the change log."""

from collections.abc import Iterator
from datetime import UTC, tzinfo
from functools import partial
from typing import Annotated

import typer

from dispatcher.cli.options import Db, Json, Timezone, open_scheduler
from dispatcher.cli.output import print_listing, time_text, value_text
from dispatcher.cli.tables import Table
from dispatcher.operations.records import LoggedChange
from dispatcher.scheduler import Scheduler

_PAGE = 1000


def changes(
    key: Annotated[
        str | None, typer.Argument(metavar="[KEY]", help="Only the changes to this key or name.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", metavar="N", min=1, help="How many to list.")
    ] = 50,
    zone: Timezone = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List who changed what, newest first.

    Example: dispatcher changes ops/dump
    """
    zone = zone or UTC
    table = Table([f"TIME ({zone})", "KEY", "CHANGE", "WHO", "FROM", "DETAIL"])
    empty = "No change to that key is on record." if key else "No changes yet."
    with open_scheduler(db) as scheduler:
        print_listing(as_json, _pages(scheduler, key, limit), table, partial(_row, zone), empty)


def _pages(scheduler: Scheduler, key: str | None, left: int) -> Iterator[list[LoggedChange]]:
    after = None
    while left and (page := scheduler.changes(key, after=after, limit=min(left, _PAGE))):
        yield page
        after, left = page[-1].id, left - len(page)


def _row(zone: tzinfo, change: LoggedChange) -> list[str | None]:
    old = None if change.old is None else f"was {value_text(change.old)}"
    detail = "; ".join(filter(None, [change.detail, old]))
    what = f"{change.kind} {change.action}"
    return [time_text(change.changed_at, zone), change.key, what, change.who, change.origin, detail]
