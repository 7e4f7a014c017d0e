"""Queries that only the dashboard uses. No query's work grows with the store."""

from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import Text, func, literal_column, select

from dispatcher.store.database.sql import param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import jobs, tallies, triggers
from dispatcher.store.triggers import TriggerRow


class Tally(NamedTuple):
    bucket: int
    queue: str
    succeeded: int
    failed: int
    lateness_total_ms: int
    lateness_max_ms: int


_SOONEST = (
    select(triggers)
    .where(triggers.c.wake_at <= param("until"))
    .order_by(triggers.c.wake_at, triggers.c.priority.desc())
    .limit(LIMIT)
)
_KEYS_BETWEEN = {
    kind: select(table.c.key)
    .where(table.c.key >= param("first", Text), table.c.key < param("stop", Text))
    .order_by(table.c.key)
    .limit(LIMIT)
    for kind, table in (("job", jobs), ("trigger", triggers))
}
_BUCKET: Any = literal_column("bucket")
_TALLIES = (
    select(
        ((tallies.c.minute - param("since")) // param("width")).label("bucket"),
        tallies.c.queue,
        func.sum(tallies.c.succeeded),
        func.sum(tallies.c.failed),
        func.sum(tallies.c.lateness_total_ms),
        func.max(tallies.c.lateness_max_ms),
    )
    .where(tallies.c.minute >= param("since"), tallies.c.minute <= param("now"))
    .group_by(_BUCKET, tallies.c.queue)
)


def soonest_triggers(tx: Transaction, until: int, limit: int) -> list[TriggerRow]:
    return list(starmap(TriggerRow, tx.tuples(_SOONEST, until=until, limit=limit)))


def keys_starting(
    tx: Transaction, kind: str, start: str, after: str | None, limit: int
) -> list[str]:
    # No key holds a control character, so this is the least one that could follow `after`.
    first = max(start, f"{after}\x01" if after else "")
    return tx.column(_KEYS_BETWEEN[kind], first=first, stop=f"{start}\U0010ffff", limit=limit)


def tallies_by_bucket(tx: Transaction, since: int, width: int) -> list[Tally]:
    """Sum each queue's finished runs into periods of `width`, numbered from `since`."""
    return [
        Tally(int(bucket), queue, *map(int, sums))
        for bucket, queue, *sums in tx.tuples(_TALLIES, since=since, width=width, now=tx.now)
    ]
