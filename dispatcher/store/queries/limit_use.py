"""What lanes and shared limits hold back. Each count has a cap, so none grows with the store."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import Text, func, literal_column, select, text

from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.lanes import IS_HELD
from dispatcher.store.limit_queues import HOLDS_LANE
from dispatcher.store.queries.capped_count import capped_count
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.runs import LIMIT, in_state
from dispatcher.store.schema import HAS_LANE, HAS_SHARED_PLACE, history, lanes, references, runs

MOST_COUNTED = 100_000

_ONE: Any = literal_column("1")


_RUNS = select(_ONE).select_from(runs)
_OF_LIMIT = _RUNS.where(runs.c.shared_limit == param("name", Text))
_TAKEN = capped_count(_OF_LIMIT.where(text(HAS_SHARED_PLACE)))
_WAITING = capped_count(
    _OF_LIMIT.where(in_state(State.WAITING)), runs.c.priority.desc(), runs.c.job
)
_PLACES = (
    _OF_LIMIT.with_only_columns(runs.c.queue, runs.c.started_at)
    .where(text(HAS_SHARED_PLACE))
    .limit(LIMIT)
    .subquery()
)
_UNSTARTED = (
    select(_PLACES.c.queue, func.count())
    .where(_PLACES.c.started_at.is_(None), _PLACES.c.queue.is_not(None))
    .group_by(_PLACES.c.queue)
)
_EARLIER = capped_count(
    _RUNS.where(runs.c.lane == param("lane", Text), runs.c.job == param("job", Text)).where(
        text(HAS_LANE), runs.c.id < param("id", Text)
    ),
    runs.c.id,
)


def taken(tx: Transaction, name: str) -> int:
    """Count the runs that have a shared limit's places."""
    return int(tx.scalar(_TAKEN, name=name, limit=MOST_COUNTED))


def waiting(tx: Transaction, name: str) -> int:
    """Count the runs that wait for a shared limit, and for nothing else."""
    return int(tx.scalar(_WAITING, name=name, limit=MOST_COUNTED))


def unstarted_by_queue(tx: Transaction, name: str) -> dict[str, int]:
    """Count the runs that have a shared limit's places while they wait for a worker."""
    return dict(tx.tuples(_UNSTARTED, name=name, limit=MOST_COUNTED))


def earlier_in_lane(tx: Transaction, run: RunRow) -> int:
    """Count the unfinished runs of this run's lane that were enqueued before it."""
    return int(tx.scalar(_EARLIER, job=run.job, lane=run.lane, id=run.id, limit=MOST_COUNTED))


_HOLDING = (
    select(history.c.job, history.c.lane, history.c.id, history.c.finished_at)
    .where(HOLDS_LANE)
    .order_by(history.c.job, history.c.lane)
    .limit(LIMIT)
)
_HOLDING_OF_JOB = _HOLDING.where(history.c.job == param("job", Text))
_HOLDS = (
    select(lanes.c.job, lanes.c.lane, lanes.c.held_until)
    .where(IS_HELD)
    .order_by(lanes.c.held_until.desc())
    .limit(LIMIT)
)


def held_by_failures(tx: Transaction, limit: int, job: str | None = None) -> list[Any]:
    """Return the job, lane, id and `finished_at` of failed runs, one for each lane they hold."""
    found = (
        tx.rows(_HOLDING_OF_JOB, job=job, limit=limit) if job else tx.rows(_HOLDING, limit=limit)
    )
    return list({(row.job, row.lane): row for row in found}.values())


def holds(tx: Transaction, limit: int) -> dict[tuple[str, str], int]:
    """Return until when handlers hold back lanes and shared limits, the longest hold first."""
    found: dict[tuple[str, str], int] = {}
    for job, lane, until in tx.tuples(_HOLDS, now=tx.now, limit=limit):
        found.setdefault((job, lane), until)
    return found


_NEXT_NAMED = (
    select(references.c.target, references.c.owner)
    .where(references.c.relation == constant(Relation.LIMITED_BY))
    .where(references.c.target > param("after", Text))
    .order_by(references.c.target, references.c.owner)
    .limit(_ONE)
)


def named_limits(tx: Transaction) -> Iterator[tuple[str, str]]:
    """Yield each shared limit that jobs name, whether it exists or not, with the first such job."""
    name = ""
    while found := tx.tuples(_NEXT_NAMED, after=name):
        [(name, job)] = found
        yield name, job
