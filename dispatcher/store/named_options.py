"""Stored calendars, queues, shared limits and feeds. Each has a name, options and a source."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import Table, select

from dispatcher.store import schema
from dispatcher.store.database.sql import BulkInsert, among
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT


class NamedOptions:
    def __init__(self, table: Table) -> None:
        keys = among(table.c.key, "keys")
        self._stored = select(table).where(keys)
        self._every = select(table).order_by(table.c.key)
        self._first = self._every.limit(LIMIT)
        key, *rest = table.c.keys()
        self._upsert = BulkInsert(
            table, (key, *rest), lambda new: {name: new[name] for name in rest}
        )
        self._delete = table.delete().where(keys)

    def stored(self, tx: Transaction, names: Iterable[str]) -> dict[str, Any]:
        names = list(names)
        return {row.key: row for row in tx.rows(self._stored, keys=names)} if names else {}

    def every(self, tx: Transaction, limit: int | None = None) -> list[Any]:
        return tx.rows(self._every) if limit is None else tx.rows(self._first, limit=limit)

    def put(self, tx: Transaction, rows: Sequence[tuple[str, bytes | str, str | None]]) -> None:
        tx.change_each(self._upsert, rows)

    def delete(self, tx: Transaction, names: Iterable[str]) -> None:
        if names := list(names):
            tx.change(self._delete, keys=names)


calendars = NamedOptions(schema.calendars)
queues = NamedOptions(schema.queues)
limits = NamedOptions(schema.limits)
feeds = NamedOptions(schema.feeds)
