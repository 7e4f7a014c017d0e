"""Stored dead letters: messages that could not be used, each with its reason."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Text, func, select, text, true

from dispatcher.store.database.sql import BulkInsert, among, bulk_update, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import AFTER_ANY_ID
from dispatcher.store.runs import LIMIT, claiming
from dispatcher.store.schema import dead_letters as table


class DeadLetterRow(NamedTuple):
    id: str
    created_at: int
    # It was read from this queue.
    queue: str
    reason: str
    run_id: str | None
    # It had been published with these.
    exchange: str
    routing_key: str
    size: int
    # A scheduler is to send it again.
    replaying: bool
    properties: bytes = b""
    body: bytes = b""


_IDS = among(table.c.id, "ids")
_SUMMARY = select(*table.c[DeadLetterRow._fields[:-2]])
_INSERT = BulkInsert(table, DeadLetterRow._fields)
_SOME = _SUMMARY.where(_IDS)
_WHOLE = select(table).where(table.c.id == param("id", Text))
_DELETE = table.delete().where(_IDS)
_ASK_REPLAY = table.update().where(_IDS).values(replaying=true())
_SET_CONTENT = bulk_update(table, "id", "size", "properties", "body")
_REFUSE_REPLAY = bulk_update(table, "id", "replaying", "reason")
_REPLAYING = _SUMMARY.where(text("replaying")).order_by(table.c.id).limit(LIMIT)
_TO_REPLAY = claiming(_REPLAYING)
_FIRST = (
    select(table.c.queue, table.c.id).order_by(table.c.queue, table.c.id).limit(LIMIT).subquery()
)
_BY_QUEUE = select(_FIRST.c.queue, func.count(), func.max(_FIRST.c.id)).group_by(_FIRST.c.queue)


def insert(tx: Transaction, row: DeadLetterRow) -> None:
    tx.change_each(_INSERT, [row])


def _load(tx: Transaction, query: Any, **values: Any) -> list[DeadLetterRow]:
    return [DeadLetterRow(*row) for row in tx.tuples(query, **values)]


@cache
def _page(of_queue: bool) -> Any:
    query = _SUMMARY.where(table.c.id < param("before", Text)).order_by(table.c.id.desc())
    return (query.where(table.c.queue == param("queue", Text)) if of_queue else query).limit(LIMIT)


def page(tx: Transaction, queue: str | None, after: str | None, limit: int) -> list[DeadLetterRow]:
    """List letters without their content, newest first."""
    return _load(
        tx, _page(queue is not None), queue=queue, before=after or AFTER_ANY_ID, limit=limit
    )


def some(tx: Transaction, ids: Sequence[str]) -> list[DeadLetterRow]:
    return _load(tx, _SOME, ids=list(ids))


def whole(tx: Transaction, letter_id: str) -> DeadLetterRow | None:
    return next(iter(_load(tx, _WHOLE, id=letter_id)), None)


def count_by_queue(tx: Transaction, cap: int) -> list[tuple[str, int, str]]:
    """Return each queue with its number of letters, and the id of the last one counted."""
    return tx.tuples(_BY_QUEUE, limit=cap)


def delete(tx: Transaction, ids: Sequence[str]) -> None:
    tx.change(_DELETE, ids=list(ids))


def ask_replay(tx: Transaction, ids: Sequence[str]) -> None:
    tx.change(_ASK_REPLAY, ids=list(ids))


def set_content(tx: Transaction, letter_id: str, properties: bytes, body: bytes) -> None:
    tx.change_each(_SET_CONTENT, [(letter_id, len(body), properties, body)])


def has_replays(tx: Transaction) -> bool:
    return bool(tx.tuples(_REPLAYING, limit=1))


def claim_replays(tx: Transaction, limit: int) -> list[DeadLetterRow]:
    return _load(tx, _TO_REPLAY, limit=limit)


def refuse_replay(tx: Transaction, letter_id: str, reason: str) -> None:
    tx.change_each(_REFUSE_REPLAY, [(letter_id, False, reason)])
