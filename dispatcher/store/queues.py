"""Stored settings of job queues."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select

from dispatcher.store.database.sql import BulkInsert, among
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.schema import queues

_KEYS = among(queues.c.key, "keys")
_STORED = select(queues).where(_KEYS)
_UPSERT = BulkInsert(
    queues, ("key", "ahead", "source"), lambda new: {"ahead": new.ahead, "source": new.source}
)
_DELETE = queues.delete().where(_KEYS)


def stored(tx: Transaction, names: Sequence[str]) -> dict[str, Any]:
    """Rows of key, ahead and source."""
    return {row.key: row for row in tx.rows(_STORED, keys=names)} if names else {}


def put(tx: Transaction, rows: Sequence[tuple[str, str, str | None]]) -> None:
    tx.change_each(_UPSERT, rows)


def delete(tx: Transaction, names: Iterable[str]) -> None:
    tx.change(_DELETE, keys=list(names))
