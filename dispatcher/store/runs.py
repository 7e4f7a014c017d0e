"""Inserts, locks and saves unfinished runs. A change of state locks, decides, and then saves."""

from collections.abc import Iterable, Sequence
from dataclasses import fields
from itertools import starmap
from operator import attrgetter
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Integer,
    Select,
    Table,
    Text,
    cast,
    literal_column,
    null,
    select,
    text,
)

from dispatcher.store.database.sql import (
    BulkInsert,
    among,
    any_row,
    bulk_update,
    constant,
    param,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Cancel, Origin, RunRow, State
from dispatcher.store.schema import FOR_LISTINGS, IN_JOB_INDEX, history, runs

FIELDS = tuple(field.name for field in fields(RunRow))
PAYLOAD = FIELDS[FIELDS.index("trace") :]
_NAMES = tuple(runs.c.keys())
_PROGRESS = ("id", *_NAMES[_NAMES.index("state") : _NAMES.index("trace")])


def select_rows(table: Table, with_payload: bool = False) -> Select[Any]:
    """Select a `RunRow`'s fields from `runs` or `history`. Each table lacks a few of them."""
    names = FIELDS if with_payload else FIELDS[: -len(PAYLOAD)]
    return select(*(table.c[name] if name in table.c else _default(name) for name in names))


def _default(name: str) -> ColumnElement[Any]:
    [value] = (field.default for field in fields(RunRow) if field.name == name)
    column = runs.c[name] if name in runs.c else history.c[name]
    return cast(null() if value is None else literal_column(repr(value)), column.type).label(name)


SELECT_RUNS = select_rows(runs)
LIMIT = param("limit", Integer)
UNFINISHED = (State.WAITING, State.PENDING, State.QUEUED, State.RUNNING)


# The job index leaves out runs that have been sent. Between them, these two conditions find every
# run, each through an index.
BY_JOB_INDEX = text(IN_JOB_INDEX)
SENT = runs.c.sent_at.is_not(None)


def in_state(*states: State, table: Table = runs) -> ColumnElement[bool]:
    if len(states) == 1:
        return table.c.state == constant(states[0])
    return table.c.state.in_([constant(state) for state in states])


def claiming(statement: Select[Any]) -> Select[Any]:
    """Lock the rows, passing over any that another transaction holds."""
    return statement.with_for_update(skip_locked=True, key_share=True)


def locking(statement: Select[Any]) -> Select[Any]:
    return statement.with_for_update(key_share=True)


def load(tx: Transaction, statement: Select[Any], **values: Any) -> list[RunRow]:
    return list(starmap(RunRow, tx.tuples(statement, **values)))


def _unless_in_history(row: Any) -> Select[Any]:
    same_instant = [history.c[name] == row[name] for name in ("trigger", "scheduled_for", "job")]
    has_run = any_row(history.c.origin == constant(Origin.TRIGGER), *same_instant)
    # In a long history, `has_run` reads another page for each trigger. This reads one for them all,
    # and usually shows that nothing which was due at the instant has finished.
    has_any_run = any_row(
        literal_column(FOR_LISTINGS), history.c.scheduled_for == row.scheduled_for
    )
    return select(*row).where(~has_any_run | ~has_run)


_INSERT = BulkInsert(runs, _NAMES)
# A cursor goes back when a clock is put right, and an instant that ran must not run again.
_INSERT_FIRES = BulkInsert(runs, _NAMES, source=_unless_in_history)
_EXISTING = select(runs.c.id).where(among(runs.c.id, "ids"))


def insert(tx: Transaction, rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """Insert runs and return those that went in. One whose instant is taken is left out.

    Either all of them are triggers' fires, or none is.
    """
    are_fires = bool(rows) and rows[0].origin == Origin.TRIGGER
    values = list(map(attrgetter(*_NAMES), rows))
    if tx.change_each(_INSERT_FIRES if are_fires else _INSERT, values) == len(rows):
        return rows
    inserted = set(tx.column(_MADE_NOW, ids=[row.id for row in rows], now=rows[0].created_at))
    return [row for row in rows if row.id in inserted]


# A fire's id is derived, so a row with that id may have been there before.
_MADE_NOW = _EXISTING.where(runs.c.created_at == param("now"))


def existing(tx: Transaction, ids: Iterable[str]) -> set[str]:
    ids = list(ids)
    return set(tx.column(_EXISTING, ids=ids)) if ids else set()


_SAVE = bulk_update(runs, *_PROGRESS)
_RESCHEDULE = bulk_update(runs, "id", "scheduled_for")
_CALL = (
    "id",
    "scheduled_for",
    "priority",
    *_NAMES[_NAMES.index("own_queue") : _NAMES.index("state")],
)
_REWRITTEN = (*_CALL, "trace", "meta", "filling", "data")
_REWRITE = bulk_update(runs, *_REWRITTEN)


def save(tx: Transaction, rows: Iterable[RunRow]) -> None:
    """Write the progress of rows that this transaction has locked."""
    tx.change_each(_SAVE, list(map(attrgetter(*_PROGRESS), rows)))


def reschedule(tx: Transaction, row: RunRow) -> None:
    tx.change_each(_RESCHEDULE, [(row.id, row.scheduled_for)])


_SET_PREVIOUS = bulk_update(runs, "id", "previous")


def set_previous(tx: Transaction, run_id: str, previous: bytes) -> None:
    tx.change_each(_SET_PREVIOUS, [(run_id, previous)])


def rewrite(tx: Transaction, rows: Iterable[RunRow]) -> None:
    """Write what a later call has changed in locked runs: their time, options and payload."""
    tx.change_each(_REWRITE, list(map(attrgetter(*_REWRITTEN), rows)))


_BY_ID = locking(SELECT_RUNS.where(among(runs.c.id, "ids")).order_by(runs.c.id))


def lock(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    ids = list(ids)
    return load(tx, _BY_ID, ids=ids) if ids else []


_READ = SELECT_RUNS.where(among(runs.c.id, "ids"))


def read(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    ids = list(ids)
    return load(tx, _READ, ids=ids) if ids else []


_FREE_BY_ID = claiming(_READ)


def claim(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    ids = list(ids)
    return load(tx, _FREE_BY_ID, ids=ids) if ids else []


_OF_JOB = SELECT_RUNS.where(runs.c.job == param("job", Text), runs.c.cancel.is_(None)).limit(LIMIT)
_UNCANCELLED = [_OF_JOB.with_only_columns(runs.c.id).where(each) for each in (BY_JOB_INDEX, SENT)]


def count_unfinished(tx: Transaction, job: str, limit: int) -> int:
    """Count up to `limit` of the job's unfinished runs, other than those being cancelled."""
    found = {run for each in _UNCANCELLED for run in tx.column(each, job=job, limit=limit)}
    return min(len(found), limit)


_CANCELS = select(runs.c.id, runs.c.attempt).where(runs.c.cancel.is_not(None))
_UNANNOUNCED = _CANCELS.where(runs.c.cancel == constant(Cancel.ASKED)).limit(LIMIT)


def cancel_requests(tx: Transaction) -> list[tuple[str, int]]:
    """Return the run and attempt of each cancel request that still awaits its outcome."""
    return tx.tuples(_CANCELS)


def unannounced_cancels(tx: Transaction, limit: int) -> list[tuple[str, int]]:
    return tx.tuples(_UNANNOUNCED, limit=limit)
