"""Inserts, locks and saves runs. Every change of state locks its rows, decides, and saves them."""

from collections.abc import Iterable, Sequence
from itertools import starmap
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Integer, Select, Text, select

from dispatcher.common.errors import StoreBusy
from dispatcher.store.database.sql import (
    Bulk,
    BulkInsert,
    Greatest,
    among,
    bulk_update,
    columns_of,
    constant,
    param,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Cancel, Origin, RunRow, State
from dispatcher.store.schema import attempts, runs

_NAMES = tuple(runs.c.keys())
_PROGRESS = ("id", *_NAMES[_NAMES.index("state") : _NAMES.index("trace")])

SELECT_RUNS = select(*(runs.c[name] for name in _NAMES[: _NAMES.index("trace")]))
LIMIT = param("limit", Integer)
UNFINISHED = (State.WAITING, State.PENDING, State.QUEUED, State.RUNNING)


def in_state(*states: State) -> ColumnElement[bool]:
    if len(states) == 1:
        return runs.c.state == constant(states[0])
    return runs.c.state.in_([constant(state) for state in states])


def claiming(statement: Select[Any]) -> Select[Any]:
    """Lock the rows, passing over any that another transaction holds."""
    return statement.with_for_update(skip_locked=True, key_share=True)


def locking(statement: Select[Any]) -> Select[Any]:
    return statement.with_for_update(key_share=True)


def load(tx: Transaction, statement: Select[Any], **values: Any) -> list[RunRow]:
    return list(starmap(RunRow, tx.tuples(statement, **values)))


_INSERT = BulkInsert(runs, _NAMES)
_EXISTING = select(runs.c.id).where(among(runs.c.id, "ids"))


def insert(tx: Transaction, rows: Sequence[RunRow]) -> Sequence[RunRow]:
    """Insert runs and return those that went in. One whose instant or key is taken is left out."""
    if tx.change_each(_INSERT, list(map(attrgetter(*_NAMES), rows))) == len(rows):
        return rows
    inserted = existing(tx, [row.id for row in rows])
    return [row for row in rows if row.id in inserted]


def existing(tx: Transaction, ids: Iterable[str]) -> set[str]:
    ids = list(ids)
    return set(tx.column(_EXISTING, ids=ids)) if ids else set()


_SAVE = bulk_update(runs, *_PROGRESS)
_RESCHEDULE = bulk_update(runs, "id", "scheduled_for")


def save(tx: Transaction, rows: Iterable[RunRow]) -> None:
    """Write the progress of rows that this transaction has locked."""
    tx.change_each(_SAVE, list(map(attrgetter(*_PROGRESS), rows)))


def reschedule(tx: Transaction, row: RunRow) -> None:
    tx.change_each(_RESCHEDULE, [(row.id, row.scheduled_for)])


_BY_ID = locking(SELECT_RUNS.where(among(runs.c.id, "ids")).order_by(runs.c.id))


def lock(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    ids = list(ids)
    return load(tx, _BY_ID, ids=ids) if ids else []


_FREE_BY_ID = claiming(SELECT_RUNS.where(among(runs.c.id, "ids")))


def claim(tx: Transaction, ids: Iterable[str]) -> list[RunRow]:
    ids = list(ids)
    return load(tx, _FREE_BY_ID, ids=ids) if ids else []


_BY_KEY = select(runs.c.key, runs.c.id).where(
    among(runs.c.key, "keys"),
    runs.c.key.is_not(None),
    runs.c.finished_at.is_(None),
    runs.c.cancel.is_(None),
)


def unfinished_by_key(tx: Transaction, keys: Iterable[str]) -> dict[str, str]:
    """The id of the unfinished run that has each key. Cancelling frees a key at once."""
    return dict(tx.tuples(_BY_KEY, keys=list(keys)))


_TO_CANCEL = locking(
    SELECT_RUNS.where(
        runs.c.job == param("job", Text), in_state(*UNFINISHED), runs.c.cancel.is_(None)
    ).limit(LIMIT)
)


def lock_uncancelled(tx: Transaction, job: str, limit: int) -> list[RunRow]:
    return load(tx, _TO_CANCEL, job=job, limit=limit)


_CANCELS = select(runs.c.id, runs.c.attempt).where(runs.c.cancel.is_not(None))
_UNANNOUNCED = _CANCELS.where(runs.c.cancel == constant(Cancel.ASKED)).limit(LIMIT)


def cancel_requests(tx: Transaction) -> list[tuple[str, int]]:
    """Return the run and attempt of each cancel request that still awaits its outcome."""
    return tx.tuples(_CANCELS)


def unannounced_cancels(tx: Transaction, limit: int) -> list[tuple[str, int]]:
    return tx.tuples(_UNANNOUNCED, limit=limit)


class AttemptRow(NamedTuple):
    run_id: str
    attempt: int
    outcome: str
    worker: str | None
    started_at: int | None
    finished_at: int
    error: str | None
    traceback: str | None


_INSERT_ATTEMPTS = BulkInsert(attempts, AttemptRow._fields)


def insert_attempts(tx: Transaction, rows: Sequence[AttemptRow]) -> None:
    tx.change_each(_INSERT_ATTEMPTS, rows)


def _preceding(row: Any) -> Select[Any]:
    other = runs.alias("other")
    nearest = (
        select(other.c.id)
        .where(other.c.origin == constant(Origin.TRIGGER), other.c.trigger == row["trigger"])
        .where(other.c.job == row["job"], other.c.scheduled_for < row["scheduled_for"])
        .order_by(other.c.scheduled_for.desc())
        .limit(1)
        .correlate_except(other)
    )
    return select(
        row["id"].label("successor"), runs.c.id, runs.c.state, runs.c.reason, runs.c.detail
    ).where(runs.c.id == nearest.scalar_subquery())


_PRECEDING = Bulk(columns_of(runs, "id", "trigger", "job", "scheduled_for"), _preceding)
_EXTEND = Bulk(
    columns_of(runs, "id", "until", "finished_at"),
    lambda row: (
        runs.update()
        .where(runs.c.id == row["id"])
        .values(until=Greatest(runs.c.until, row["until"]), finished_at=row["finished_at"])
    ),
)
_DELETE = runs.delete().where(among(runs.c.id, "ids"))


def fold_skipped(tx: Transaction, skipped: Sequence[RunRow]) -> None:
    """Merge each of these saved ranges into the one just before it, if their reasons match."""
    keys = [(row.id, row.trigger, row.job, row.scheduled_for) for row in skipped]
    before = {found.successor: found for found in tx.select_each(_PRECEDING, keys)}
    folded_into: dict[str, str] = {}
    ends: dict[str, int | None] = {}
    for row in sorted(skipped, key=attrgetter("scheduled_for")):
        earlier = before.get(row.id)
        if earlier and earlier[2:] == (State.SKIPPED, row.reason, row.detail):
            folded_into[row.id] = folded_into.get(earlier.id, earlier.id)
            ends[folded_into[row.id]] = row.until
    if tx.change_each(_EXTEND, [(each, until, tx.now) for each, until in ends.items()]) < len(ends):
        raise StoreBusy("a skipped range was pruned while another was joining it; try again")
    delete(tx, list(folded_into))


def delete(tx: Transaction, ids: list[str]) -> None:
    if ids:
        tx.change(_DELETE, ids=ids)
