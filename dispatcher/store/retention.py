"""Deletes old records, a small batch at a time."""

from typing import Any

from sqlalchemy import ColumnElement, Delete, Table, func, select, true

from dispatcher.common.times import to_micros
from dispatcher.definitions.job import LONGEST_LEASE
from dispatcher.store import answers, finished_runs
from dispatcher.store.database.sql import Greatest, among, any_row, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.runs import LIMIT, claiming
from dispatcher.store.schema import (
    Key,
    attempts,
    batches,
    changes,
    dead_letters,
    history,
    meta,
    nodes,
    pauses,
    runs,
    tallies,
    triggers,
)

_BEFORE, _NOW = param("before"), param("now")


def _delete_some(table: Table, old: ColumnElement[Any]) -> Delete:
    batch = claiming(select(table.c.id).where(old).limit(LIMIT))
    return table.delete().where(table.c.id.in_(batch.correlate(None)))


_OLD_RUNS = claiming(
    select(history.c.id)
    .where(history.c.finished_at < _BEFORE)
    .where(history.c.unique_for.is_(None) | (history.c.finished_at + history.c.unique_for < _NOW))
    .where(history.c.holds_lane.is_not(true()))
    # A batch is counted from its members, so they stay for as long as it does.
    .where(history.c.batch.is_(None) | ~any_row(batches.c.id == history.c.batch))
    # A merged call's id must lead to its run for as long as that is unfinished.
    .where(history.c.detail.is_(None) | ~any_row(runs.c.id == history.c.detail))
    .order_by(history.c.finished_at)
    .limit(LIMIT)
)
_DELETE_ATTEMPTS = attempts.delete().where(among(attempts.c.run_id, "ids"))
_NOTE = meta.update().values(pruned_before=Greatest(meta.c.pruned_before, _BEFORE))
_PRUNED_BEFORE = select(meta.c.pruned_before)
_OLDEST_DUE = select(func.min(triggers.c.wake_at)).where(triggers.c.wake_at.is_not(None))
_CHANGES = _delete_some(changes, changes.c.id < param("floor", Key))
_DEAD_LETTERS = _delete_some(dead_letters, dead_letters.c.id < param("floor", Key))
_BATCHES = _delete_some(batches, batches.c.finished_at < _BEFORE)
_NODES = _delete_some(nodes, nodes.c.heartbeat_at < _BEFORE)
_PAUSES = _delete_some(pauses, pauses.c.until < _BEFORE)
_TALLIES = tallies.delete().where(tallies.c.minute < _BEFORE)


def prune_runs(tx: Transaction, before: int, limit: int) -> int:
    ids = tx.column(_OLD_RUNS, before=before, now=tx.now, limit=limit)
    if ids:
        tx.change(_DELETE_ATTEMPTS, ids=ids)
        finished_runs.delete(tx, ids)
        tx.change(_NOTE, before=before)
    return len(ids)


def prune_the_rest(tx: Transaction, before: int, limit: int) -> int:
    """Prune every table but the runs and their attempts. Return the size of the largest batch."""
    tx.change(_TALLIES, before=before)
    answers.prune(tx)
    # A pause must outlive every instant in it that is not yet settled.
    settled_before = min(before, tx.scalar(_OLDEST_DUE) or before)
    return max(
        tx.change(_CHANGES, floor=id_floor(before), limit=limit),
        tx.change(_DEAD_LETTERS, floor=id_floor(before), limit=limit),
        # A worker's row holds its leases.
        tx.change(_NODES, before=min(before, tx.now - to_micros(LONGEST_LEASE)), limit=limit),
        tx.change(_BATCHES, before=before, limit=limit),
        tx.change(_PAUSES, before=settled_before, limit=limit),
    )


def pruned_before(tx: Transaction) -> int:
    """Return the time before which finished runs may have been pruned, or zero if none were."""
    return int(tx.scalar(_PRUNED_BEFORE))
