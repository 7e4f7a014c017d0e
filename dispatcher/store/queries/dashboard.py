"""Queries that only the dashboard uses."""

from collections.abc import Mapping, Sequence
from itertools import starmap
from typing import Any, NamedTuple

from sqlalchemy import Integer, Table, Text, func, literal_column, null, select, text, union_all

from dispatcher.store.database.per_row import PerRow
from dispatcher.store.database.sql import among, constant, leading, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import AFTER_ANY_ID
from dispatcher.store.queries.failures import FAILED_SINCE
from dispatcher.store.run_row import Origin
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import HAS_LANE, Key, batches, history, runs, tallies, triggers
from dispatcher.store.triggers import TriggerRow

_GLIMPSED_BYTES = 2048


class Tally(NamedTuple):
    bucket: int
    queue: str
    succeeded: int = 0
    failed: int = 0
    # The lateness is that of this many runs.
    timed: int = 0
    lateness_total_ms: int = 0
    lateness_max_ms: int = 0


_SOONEST = (
    select(triggers)
    .where(triggers.c.wake_at <= param("until"))
    .order_by(triggers.c.wake_at, triggers.c.priority.desc())
    .limit(LIMIT)
)


def soonest_triggers(tx: Transaction, until: int, limit: int) -> list[TriggerRow]:
    return list(starmap(TriggerRow, tx.tuples(_SOONEST, until=until, limit=limit)))


def _last_fires(table: Table, origin: Origin) -> PerRow:
    columns = table.c
    until = columns.until if "until" in columns else null().label("until")
    return PerRow(
        {"name": Key, "most": Integer()},
        lambda row: (
            select(*columns["trigger", "scheduled_for", "state", "reason"], until)
            .where(columns.trigger == row.name, columns.origin == constant(origin))
            .order_by(columns.scheduled_for.desc())
            .limit(row.most)
        ),
    )


# Runs move from `runs` to `history`. Read in that order, none is missed.
_LAST_FIRES = {
    origin: (_last_fires(runs, origin), _last_fires(history, origin))
    for origin in (Origin.TRIGGER, Origin.BACKFILL)
}


def last_fires(tx: Transaction, origin: Origin, limits: Mapping[str, int]) -> dict[str, list[Any]]:
    """Return each trigger's latest runs and ranges, the latest first, up to its own limit."""
    found: dict[str, list[Any]] = {key: [] for key in limits}
    for row in (row for query in _LAST_FIRES[origin] for row in query(tx, list(limits.items()))):
        found[row.trigger].append(row)
    return {
        key: sorted(rows, key=lambda row: -row.scheduled_for)[: limits[key]]
        for key, rows in found.items()
    }


def _by_bucket(time: Any, queue: Any, *figures: Any) -> Any:
    bucket = ((time - param("since")) // param("width")).label("bucket")
    return select(bucket, queue, *figures).group_by(literal_column("bucket"), queue)


_TALLIES = _by_bucket(
    tallies.c.minute,
    tallies.c.queue,
    func.sum(tallies.c.succeeded),
    literal_column("0"),
    func.sum(tallies.c.succeeded + tallies.c.failed),
    func.sum(tallies.c.lateness_total_ms),
    func.max(tallies.c.lateness_max_ms),
).where(tallies.c.minute >= param("since"), tallies.c.minute <= param("now"))
# A tally counts a run again each time that it is retried by hand and fails. The history does not.
_FAILED = _by_bucket(
    history.c.finished_at, history.c.queue, literal_column("0"), func.count()
).where(FAILED_SINCE)


def tallies_by_bucket(tx: Transaction, since: int, width: int) -> list[Tally]:
    """Sum each queue's finished runs into periods of `width`, numbered from `since`."""
    # A worker's clock may be a little ahead.
    last = (tx.now - since) // width
    return [
        Tally(min(int(bucket), last), queue or "", *map(int, sums))
        for query in (_TALLIES, _FAILED)
        for bucket, queue, *sums in tx.tuples(query, since=since, width=width, now=tx.now)
    ]


_DATA_STARTS = union_all(
    *(
        select(t.c.id, func.substr(t.c.data, text("1"), text(str(_GLIMPSED_BYTES)))).where(
            among(t.c.id, "ids")
        )
        for t in (runs, history)
    )
)


def data_starts(tx: Transaction, ids: Sequence[str]) -> dict[str, bytes]:
    """Return the first bytes of each run's packed data, which may be a megabyte in all."""
    return dict(tx.tuples(_DATA_STARTS, ids=list(ids)))


_BATCHES = (
    select(batches.c.id)
    .where(batches.c.id < param("before", Text))
    .order_by(batches.c.id.desc())
    .limit(LIMIT)
)


def newest_batches(tx: Transaction, before: str | None, limit: int) -> list[str]:
    return tx.column(_BATCHES, before=before or AFTER_ANY_ID, limit=limit)


_JOBS_OF_BATCH = [
    select(t.c.job).where(leading(t.c.batch, param("id", Text))).order_by(t.c.batch).limit(1)
    for t in (runs, history)
]


def a_job_of_batch(tx: Transaction, batch_id: str) -> str | None:
    return next(filter(None, (tx.scalar(query, id=batch_id) for query in _JOBS_OF_BATCH)), None)


_IN_LANES = (
    select(runs.c.job, runs.c.lane)
    .where(text(HAS_LANE), runs.c.lane > literal_column("''"))
    .order_by(runs.c.lane, runs.c.job)
    .limit(LIMIT)
    .subquery()
    .c
)
_LANES = select(*_IN_LANES, func.count()).group_by(_IN_LANES.lane, _IN_LANES.job)


def lane_sizes(tx: Transaction, cap: int) -> dict[tuple[str, str], int]:
    """Count up to `cap` unfinished runs by job and lane, in the order of the lanes' names."""
    return {(job, lane): count for job, lane, count in tx.tuples(_LANES, limit=cap)}
