"""Batches. Their counts come from their members' rows, so a member's end locks nothing else."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Text, func, literal_column, select, union_all

from dispatcher.store.database.per_row import PerRow
from dispatcher.store.database.sql import BulkInsert, among, any_row, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import State
from dispatcher.store.runs import LIMIT, in_state
from dispatcher.store.schema import batches, history, runs


class BatchRow(NamedTuple):
    id: str
    total: int
    then_run: str | None
    # How long after the batch's end its `then` is due.
    then_after: int | None
    parent: str | None
    created_at: int
    finished_at: int | None = None


_INSERT = BulkInsert(batches, BatchRow._fields)
_BY_ID = select(batches).where(batches.c.id == param("id", Text))
_JUST_ENDED = PerRow(
    {"id": Text()},
    lambda row: select(batches).where(
        batches.c.id == row.id,
        batches.c.finished_at.is_(None),
        ~any_row(runs.c.batch == batches.c.id),
    ),
)
_FINISH = batches.update().where(among(batches.c.id, "ids")).values(finished_at=param("now"))


def insert(tx: Transaction, rows: Sequence[BatchRow]) -> None:
    tx.change_each(_INSERT, rows)


def get(tx: Transaction, batch_id: str) -> BatchRow | None:
    return next((BatchRow(*row) for row in tx.tuples(_BY_ID, id=batch_id)), None)


def just_ended(tx: Transaction, ids: Sequence[str]) -> list[BatchRow]:
    """Return those of these batches that have no unfinished member, and are not marked so yet."""
    return [BatchRow(*row) for row in _JUST_ENDED(tx, list(zip(ids)))]


def finish(tx: Transaction, ids: list[str]) -> None:
    if ids:
        tx.change(_FINISH, ids=ids, now=tx.now)


_BATCH = param("id", Text)
_COUNTS = (
    select(history.c.state, func.count()).where(history.c.batch == _BATCH).group_by(history.c.state)
)
_FAILED = (
    select(history.c.id)
    .where(history.c.batch == _BATCH, in_state(State.FAILED, table=history))
    .order_by(history.c.batch, history.c.state, history.c.id)
    .limit(LIMIT)
)
_UNFINISHED = select(runs.c.id).where(runs.c.batch == _BATCH)
# One statement sees each member exactly once, even while it moves from one table to the other.
_MEMBERS = union_all(*(select(t.c.id, t.c.job).where(t.c.batch == _BATCH) for t in (runs, history)))
_LAST_UNFINISHED = _UNFINISHED.order_by(runs.c.batch.desc(), runs.c.id.desc()).limit(
    literal_column("1")
)
_HOLDING = select(history.c.id, history.c.job, history.c.lane).where(
    history.c.batch == _BATCH, in_state(State.FAILED, table=history), history.c.holds_lane
)


def counts(tx: Transaction, batch_id: str) -> dict[str, int]:
    """Count the members that have ended in each way. One that was delivered has succeeded."""
    found = Counter(dict(tx.tuples(_COUNTS, id=batch_id)))
    found[State.SUCCEEDED] += found[State.DELIVERED]
    return {name: found[name] for name in ("succeeded", "failed", "cancelled", "skipped")}


def failed_ids(tx: Transaction, batch_id: str, limit: int) -> list[str]:
    return tx.column(_FAILED, id=batch_id, limit=limit)


def unfinished_ids(tx: Transaction, batch_id: str) -> list[str]:
    return sorted(tx.column(_UNFINISHED, id=batch_id))


def last_unfinished(tx: Transaction, batch_id: str) -> str | None:
    return next(iter(tx.column(_LAST_UNFINISHED, id=batch_id)), None)


def members(tx: Transaction, batch_id: str) -> list[tuple[str, str]]:
    """Return each member's id and job, in the order in which they were given."""
    return sorted(tx.tuples(_MEMBERS, id=batch_id))


def holding_lanes(tx: Transaction, batch_id: str) -> list[tuple[str, str, str]]:
    """Return the id, job and lane of each failed member that its ordered lane waits for."""
    return tx.tuples(_HOLDING, id=batch_id)
