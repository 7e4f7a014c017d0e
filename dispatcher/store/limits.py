"""Stored shared limits."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select

from dispatcher.store.database.sql import BulkInsert, among
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import limits

_KEYS = among(limits.c.key, "keys")
_STORED = select(limits).where(_KEYS)
_EVERY = select(limits).order_by(limits.c.key)
_FIRST = _EVERY.limit(LIMIT)
_UPSERT = BulkInsert(
    limits, ("key", "options", "source"), lambda new: {"options": new.options, "source": new.source}
)
_DELETE = limits.delete().where(_KEYS)


def stored(tx: Transaction, names: Sequence[str]) -> dict[str, Any]:
    """Rows of key, options and source."""
    return {row.key: row for row in tx.rows(_STORED, keys=names)} if names else {}


def every(tx: Transaction, limit: int | None = None) -> list[Any]:
    return tx.rows(_EVERY) if limit is None else tx.rows(_FIRST, limit=limit)


def put(tx: Transaction, rows: Sequence[tuple[str, bytes, str | None]]) -> None:
    tx.change_each(_UPSERT, rows)


def delete(tx: Transaction, names: Iterable[str]) -> None:
    tx.change(_DELETE, keys=list(names))
