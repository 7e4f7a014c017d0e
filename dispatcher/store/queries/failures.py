"""Counts the runs that have failed, and those that are being tried again, by job and error."""

from typing import Any, NamedTuple

from sqlalchemy import Select, case, func, literal_column, select

from dispatcher.common.keys import Selector
from dispatcher.store.database.sql import opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries.capped_count import capped_count
from dispatcher.store.queries.selected import of_jobs
from dispatcher.store.run_row import State
from dispatcher.store.runs import LIMIT, in_state
from dispatcher.store.schema import attempts, history, runs

FAILED_SINCE = in_state(State.FAILED, table=history) & (history.c.finished_at >= param("since"))


class SameError(NamedTuple):
    job: str
    error: str | None
    runs: int
    holding_lanes: int
    first_at: int
    last_at: int


_ZERO: Any = literal_column("0")
_FAILED = (
    select(history.c.job, history.c.error, history.c.finished_at.label("at"))
    .add_columns(case((history.c.holds_lane, literal_column("1")), else_=_ZERO).label("holds"))
    .where(FAILED_SINCE)
    .order_by(history.c.finished_at.desc())
)
_LAST_ATTEMPT = select(func.max(attempts.c.finished_at)).where(attempts.c.run_id == runs.c.id)
_RETRYING = (
    select(runs.c.job, runs.c.error, _ZERO.label("holds"))
    .add_columns(func.coalesce(_LAST_ATTEMPT.scalar_subquery(), runs.c.created_at).label("at"))
    .where(runs.c.error.is_not(None))
    .order_by(runs.c.id.desc())
)
_COUNT = capped_count(select(history.c.finished_at).where(FAILED_SINCE), history.c.finished_at)


def count_since(tx: Transaction, since: int, cap: int) -> int:
    """A run that has been retried by hand counts once at most, since it is one row."""
    return int(tx.scalar(_COUNT, since=since, limit=cap))


def failed(tx: Transaction, since: int, jobs: Selector | None, cap: int) -> list[SameError]:
    """Count the `cap` runs that failed last."""
    return _grouped(tx, _FAILED, history, jobs, since=since, limit=cap)


def retrying(tx: Transaction, jobs: Selector | None, cap: int) -> list[SameError]:
    return _grouped(tx, _RETRYING, runs, jobs, limit=cap)


def _grouped(
    tx: Transaction, rows: Select[Any], table: Any, jobs: Selector | None, **values: int
) -> list[SameError]:
    some = (
        (rows.where(opaque(of_jobs(jobs, table.c.job))) if jobs else rows).limit(LIMIT).subquery().c
    )
    figures = func.count(), func.sum(some.holds), func.min(some.at), func.max(some.at)
    query = select(some.job, some.error, *figures).group_by(some.job, some.error)
    return [SameError(*row) for row in tx.tuples(query, **values)]
