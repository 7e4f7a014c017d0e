"""Reports that could not be applied when they came. Storing them lets their messages be acked."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from dispatcher.store.database.sql import BulkInsert, among, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT, claiming
from dispatcher.store.schema import deferred_reports as table


class DeferredRow(NamedTuple):
    id: str
    run_id: str
    worker: str
    inbox: str
    tries: int
    retry_at: int
    report: bytes


_BY_ID = among(table.c.id, "ids")
_INSERT = BulkInsert(table, DeferredRow._fields)
# New ones come first, since most were held up only for a moment. A time far from now was written
# while the clock was wrong.
_DUE = (
    select(table.c.id)
    .where(~table.c.retry_at.between(param("now") + 1, param("now") + param("longest")))
    .order_by(table.c.tries, table.c.id)
    .limit(LIMIT)
)
_CLAIM = claiming(select(table).where(_BY_ID).order_by(table.c.id))
_POSTPONE = table.update().where(_BY_ID).values(tries=table.c.tries + 1, retry_at=param("until"))
_DELETE = table.delete().where(_BY_ID)


def insert(tx: Transaction, rows: Sequence[DeferredRow]) -> None:
    tx.change_each(_INSERT, rows)


def due(tx: Transaction, pause: int, limit: int) -> list[str]:
    return tx.column(_DUE, now=tx.now, longest=pause, limit=limit)


def claim(tx: Transaction, ids: Sequence[str]) -> list[DeferredRow]:
    return [DeferredRow(*row) for row in tx.tuples(_CLAIM, ids=list(ids))]


def postpone(tx: Transaction, ids: Sequence[str], pause: int) -> None:
    if ids:
        tx.change(_POSTPONE, ids=list(ids), until=tx.now + pause)


def delete(tx: Transaction, ids: Sequence[str]) -> None:
    if ids:
        tx.change(_DELETE, ids=list(ids))
