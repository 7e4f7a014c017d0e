"""Queries that `why` uses to explain one instant. Each reads a few entries of one index."""

import operator
from functools import cache
from typing import Any

from sqlalchemy import Select, Text, func, select, tuple_, union_all

from dispatcher.store.database.sql import constant, opaque, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.runs import (
    BY_JOB_INDEX,
    LIMIT,
    SENT,
    UNFINISHED,
    in_state,
    load,
    select_rows,
)
from dispatcher.store.schema import Key, changes, history, nodes, runs

_AT = param("at")
_FLOOR = param("floor", Key)


def _in_both(origin: Origin, compare: Any, newest_first: bool = False) -> Any:
    """Find a trigger's runs by their instants, in one statement for both tables."""

    def first(query: Any) -> Any:
        due = query.selected_columns.scheduled_for
        return query.order_by(due.desc() if newest_first else due).limit(LIMIT)

    parts = (
        select_rows(t)
        .where(t.c.trigger == param("trigger", Text), t.c.origin == constant(origin))
        .where(compare(t.c.scheduled_for, _AT))
        for t in (runs, history)
    )
    return first(select(union_all(*(select(first(part).subquery()) for part in parts)).subquery()))


_UP_TO = _in_both(Origin.TRIGGER, operator.le, newest_first=True)
_AFTER = _in_both(Origin.TRIGGER, operator.gt)
_BACKFILLED = _in_both(Origin.BACKFILL, operator.eq)


def fired_up_to(tx: Transaction, trigger: str, at: int, limit: int) -> list[RunRow]:
    """A trigger's runs and ranges that begin at or before an instant, latest first."""
    return load(tx, _UP_TO, trigger=trigger, at=at, limit=limit)


def fired_after(tx: Transaction, trigger: str, at: int, limit: int) -> list[RunRow]:
    return load(tx, _AFTER, trigger=trigger, at=at, limit=limit)


def backfilled(tx: Transaction, trigger: str, at: int) -> list[RunRow]:
    return load(tx, _BACKFILLED, trigger=trigger, at=at, limit=1000)


_WITH_RUNS = union_all(
    *(
        select(t.c.job, t.c.scheduled_for)
        .where(t.c.trigger == param("trigger", Text), t.c.origin == constant(origin))
        .where(t.c.scheduled_for.between(param("first"), param("last")))
        .where(opaque(~in_state(State.SKIPPED, table=t)))
        for t in (runs, history)
        for origin in (Origin.TRIGGER, Origin.BACKFILL)
    )
)


def with_runs(tx: Transaction, trigger: str, first: int, last: int) -> set[tuple[str, int]]:
    """Return the job and instant of each fired or backfilled run that was not skipped."""
    return set(tx.tuples(_WITH_RUNS, trigger=trigger, first=first, last=last))


@cache
def _walks(state: State, backwards: bool) -> list[Select[Any]]:
    # This scans the job index from one position. Given equalities instead, PostgreSQL may scan all
    # runs by id, expecting to meet this job soon. That is slow just when the job has stopped.
    table = runs if state in UNFINISHED else history
    indexed = (table.c.job, table.c.state, table.c.id)
    place = tuple_(param("job", Text), constant(state), param("floor", Text))
    compare = operator.lt if backwards else operator.ge
    query = select_rows(table).order_by(*(c.desc() if backwards else c for c in indexed))
    walk = query.where(compare(tuple_(*indexed), place)).limit(LIMIT)
    if table is history:
        return [walk]
    of_job = unindexed(runs.c.job) == param("job", Text)
    sent = query.where(SENT, in_state(state), opaque(of_job & compare(runs.c.id, _FLOOR)))
    return [walk.where(BY_JOB_INDEX), sent.limit(LIMIT)]


def _walk(
    tx: Transaction, backwards: bool, job: str, state: State, at: int, limit: int
) -> list[RunRow]:
    found = {
        run.id: run
        for query in _walks(state, backwards)
        for run in load(tx, query, job=job, floor=id_floor(at), limit=limit)
        if (run.job, run.state) == (job, state)
    }
    return [found[run_id] for run_id in sorted(found, reverse=backwards)[:limit]]


def made_before(tx: Transaction, job: str, state: State, at: int, limit: int) -> list[RunRow]:
    """A job's runs in one state that were made before an instant, latest first."""
    return _walk(tx, True, job, state, at, limit)


def made_around(tx: Transaction, job: str, state: State, at: int, limit: int) -> list[RunRow]:
    """Return up to `limit` runs made before an instant, and as many made since."""
    since = _walk(tx, False, job, state, at, limit)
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
