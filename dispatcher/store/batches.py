"""Batches. Their counts come from their members' rows, so a member's end locks nothing else."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Text, func, literal_column, null, select, union_all

from dispatcher.store.database.per_row import PerRow
from dispatcher.store.database.sql import BulkInsert, among, columns_of, leading, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import AFTER_ANY_ID
from dispatcher.store.run_row import State
from dispatcher.store.runs import LIMIT, claiming, in_state, locking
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
_AMONG = among(batches.c.id, "ids")
_EXISTING = select(batches.c.id).where(_AMONG)
_CLAIM = claiming(select(batches).where(_AMONG))
_LOCK = locking(_EXISTING.order_by(batches.c.id))
_FINISH = batches.update().where(_AMONG).values(finished_at=param("now"))
_REOPEN = batches.update().where(_AMONG).values(finished_at=null())


def insert(tx: Transaction, rows: Sequence[BatchRow]) -> None:
    tx.change_each(_INSERT, rows)


def get(tx: Transaction, batch_id: str) -> BatchRow | None:
    return next((BatchRow(*row) for row in tx.tuples(_BY_ID, id=batch_id)), None)


def existing(tx: Transaction, ids: Collection[str]) -> list[str]:
    return tx.column(_EXISTING, ids=list(ids)) if ids else []


def claim(tx: Transaction, ids: Collection[str]) -> list[BatchRow]:
    return [BatchRow(*row) for row in tx.tuples(_CLAIM, ids=list(ids))]


def lock(tx: Transaction, ids: Collection[str]) -> list[str]:
    return tx.column(_LOCK, ids=list(ids)) if ids else []


def finish(tx: Transaction, ids: list[str]) -> None:
    if ids:
        tx.change(_FINISH, ids=ids, now=tx.now)


def reopen(tx: Transaction, ids: Collection[str]) -> None:
    """Keep locked batches, and so their members, from being pruned until they end again."""
    if ids:
        tx.change(_REOPEN, ids=list(ids))


_LAST_UNFINISHED = PerRow(
    columns_of(runs, "batch", "id"),
    lambda row: (
        select(runs.c.batch, runs.c.id)
        .where(leading(runs.c.batch, row.batch), runs.c.id <= row.id)
        .order_by(runs.c.batch.desc(), runs.c.id.desc())
        .limit(literal_column("1"))
    ),
)
_MOST_REMEMBERED = 10_000
# This is the last unfinished member that was found in each batch. The next search starts there, so
# it steps over each dead index entry once, whatever the order in which the members end.
_last_seen: dict[str, str] = {}


def _last_unfinished(tx: Transaction, ids: Collection[str]) -> dict[str, str]:
    starts = {each: _last_seen.pop(each, AFTER_ANY_ID) for each in ids}
    found = dict(map(tuple, _LAST_UNFINISHED(tx, list(starts.items()))))
    # A later member may have been retried by hand since.
    again = [each for each in ids if each not in found and starts[each] != AFTER_ANY_ID]
    found.update(map(tuple, _LAST_UNFINISHED(tx, [(each, AFTER_ANY_ID) for each in again])))
    if len(_last_seen) > _MOST_REMEMBERED:
        _last_seen.clear()
    _last_seen.update(found)
    return found


def last_unfinished(tx: Transaction, batch_id: str) -> str | None:
    """Return a member that has not ended, and is among the last that were given."""
    return _last_unfinished(tx, [batch_id]).get(batch_id)


def with_none_unfinished(tx: Transaction, ids: Collection[str]) -> set[str]:
    return set(ids) - _last_unfinished(tx, ids).keys()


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
# One statement sees each member exactly once, even while it moves from one table to the other.
_MEMBERS = union_all(*(select(t.c.id, t.c.job).where(t.c.batch == _BATCH) for t in (runs, history)))


def counts(tx: Transaction, batch_id: str) -> dict[str, int]:
    """Count the members that have ended in each way. One that was delivered has succeeded."""
    found = Counter(dict(tx.tuples(_COUNTS, id=batch_id)))
    found[State.SUCCEEDED] += found[State.DELIVERED]
    return {name: found[name] for name in ("succeeded", "failed", "cancelled", "skipped")}


def failed_ids(tx: Transaction, batch_id: str, limit: int) -> list[str]:
    return tx.column(_FAILED, id=batch_id, limit=limit)


def members(tx: Transaction, batch_id: str) -> list[tuple[str, str]]:
    """Return each member's id and job, in the order in which they were given."""
    return sorted(tx.tuples(_MEMBERS, id=batch_id))
