"""Queries that `why` uses to explain one instant. Each reads a few entries of one index."""

from typing import Any

from sqlalchemy import Select, Text, func, select, tuple_

from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, load
from dispatcher.store.schema import Key, changes, nodes, runs

_AT = param("at")
_FLOOR = param("floor", Key)
_OF_TRIGGER = SELECT_RUNS.where(runs.c.trigger == param("trigger", Text))
_FIRED = _OF_TRIGGER.where(runs.c.origin == constant(Origin.TRIGGER)).limit(LIMIT)
_UP_TO = _FIRED.where(runs.c.scheduled_for <= _AT).order_by(runs.c.scheduled_for.desc())
_AFTER = _FIRED.where(runs.c.scheduled_for > _AT).order_by(runs.c.scheduled_for)
_BACKFILLED = _OF_TRIGGER.where(
    runs.c.origin == constant(Origin.BACKFILL), runs.c.scheduled_for == _AT
).limit(LIMIT)


def fired_up_to(tx: Transaction, trigger: str, at: int, limit: int) -> list[RunRow]:
    """A trigger's runs and ranges that begin at or before an instant, latest first."""
    return load(tx, _UP_TO, trigger=trigger, at=at, limit=limit)


def fired_after(tx: Transaction, trigger: str, at: int, limit: int) -> list[RunRow]:
    return load(tx, _AFTER, trigger=trigger, at=at, limit=limit)


def backfilled(tx: Transaction, trigger: str, at: int) -> list[RunRow]:
    return load(tx, _BACKFILLED, trigger=trigger, at=at, limit=1000)


# These scan the job index from one position. Given equalities instead, PostgreSQL may scan all runs
# by id, expecting to meet this job soon. That is slow just when the job has stopped running.
_INDEXED = (runs.c.job, runs.c.state, runs.c.id)
_PLACE = tuple_(param("job", Text), param("state", Text), param("floor", Text))
_WALK = SELECT_RUNS.limit(LIMIT)
_MADE_BEFORE = _WALK.where(tuple_(*_INDEXED) < _PLACE).order_by(*(c.desc() for c in _INDEXED))
_MADE_SINCE = _WALK.where(tuple_(*_INDEXED) >= _PLACE).order_by(*_INDEXED)


def _walk(
    tx: Transaction, query: Select[Any], job: str, state: State, at: int, limit: int
) -> list[RunRow]:
    found = load(tx, query, job=job, state=state.value, floor=id_floor(at), limit=limit)
    return [run for run in found if (run.job, run.state) == (job, state)]


def made_before(tx: Transaction, job: str, state: State, at: int, limit: int) -> list[RunRow]:
    """A job's runs in one state that were made before an instant, latest first."""
    return _walk(tx, _MADE_BEFORE, job, state, at, limit)


def made_around(tx: Transaction, job: str, state: State, at: int, limit: int) -> list[RunRow]:
    """Return up to `limit` runs made before an instant, and as many made since."""
    since = _walk(tx, _MADE_SINCE, job, state, at, limit)
    return made_before(tx, job, state, at, limit) + since


_CHANGES = select(changes).where(changes.c.key == param("key", Text)).limit(200)
_CHANGES_BEFORE = _CHANGES.where(changes.c.id < _FLOOR).order_by(changes.c.id.desc())
_CHANGES_SINCE = _CHANGES.where(changes.c.id >= _FLOOR).order_by(changes.c.id)


def changes_around(tx: Transaction, kind: str, key: str, at: int) -> tuple[list[Any], list[Any]]:
    """Changes to a definition up to an instant, and after it. The nearest come first."""
    before, after = (
        [row for row in tx.rows(query, key=key, floor=id_floor(at + 1)) if row.kind == kind]
        for query in (_CHANGES_BEFORE, _CHANGES_SINCE)
    )
    return before, after


_SCHEDULER = nodes.c.kind == constant("scheduler")
_LAST_HEARD = (
    select(nodes.c.heartbeat_at, nodes.c.stopped)
    .where(_SCHEDULER, nodes.c.heartbeat_at < _AT)
    .order_by(nodes.c.heartbeat_at.desc())
    .limit(1)
)
_FIRST_STARTED = select(func.min(nodes.c.started_at)).where(_SCHEDULER, nodes.c.heartbeat_at >= _AT)


def last_scheduler_before(tx: Transaction, at: int) -> Any:
    """The `heartbeat_at` and `stopped` of the last scheduler to fall silent before an instant."""
    return next(iter(tx.rows(_LAST_HEARD, at=at)), None)


def first_scheduler_since(tx: Transaction, at: int) -> int | None:
    """The earliest start among schedulers that were heard from at or after an instant."""
    started: int | None = tx.scalar(_FIRST_STARTED, at=at)
    return started
