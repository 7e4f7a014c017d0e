"""The attempts that ended without success. A success is recorded on the run itself."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import Text, func, select

from dispatcher.store.database.sql import BulkInsert, among, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.schema import attempts


class AttemptRow(NamedTuple):
    run_id: str
    attempt: int
    outcome: str
    worker: str | None
    started_at: int | None
    finished_at: int
    error: str | None
    traceback: str | None
    succeeded_at: int | None = None


_INSERT = BulkInsert(attempts, AttemptRow._fields)
_NOTE_SUCCESS = BulkInsert(
    attempts,
    AttemptRow._fields,
    lambda new: {"succeeded_at": func.coalesce(attempts.c.succeeded_at, new.succeeded_at)},
)
_OF_RUN = (
    select(attempts).where(attempts.c.run_id == param("id", Text)).order_by(attempts.c.attempt)
)


def insert(tx: Transaction, rows: Sequence[AttemptRow]) -> None:
    """Record attempts. A late success is added to the attempt's row if it has one."""
    tx.change_each(_INSERT, [row for row in rows if row.succeeded_at is None])
    late = {row[:2]: row for row in rows if row.succeeded_at is not None}
    tx.change_each(_NOTE_SUCCESS, list(late.values()))


def of_run(tx: Transaction, run_id: str) -> list[AttemptRow]:
    return [AttemptRow(*row) for row in tx.tuples(_OF_RUN, id=run_id)]


_SUCCEEDED_LATE = select(attempts.c.run_id).where(
    among(attempts.c.run_id, "ids"), attempts.c.succeeded_at.is_not(None)
)


def succeeded_late(tx: Transaction, run_ids: Sequence[str]) -> set[str]:
    return set(tx.column(_SUCCEEDED_LATE, ids=list(run_ids)))
