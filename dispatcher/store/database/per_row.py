"""A query that runs once for each of many rows, with a LIMIT of its own each time."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from sqlalchemy import select, true

from dispatcher.store.database.sql import Bulk, param
from dispatcher.store.database.transaction import Rows, Transaction


class PerRow:
    """`build` gets an object with one attribute for each of `columns`.

    PostgreSQL runs it as one statement. SQLite has no lateral join, and no round trips to save.
    """

    def __init__(self, columns: Mapping[str, Any], build: Callable[[Any], Any]) -> None:
        def joined(row: Any) -> Any:
            given = next(iter(row)).table
            each = build(row).correlate(given).lateral()
            return select(*each.c).select_from(given.join(each, true()))

        self._names = tuple(columns)
        self._one = build(SimpleNamespace(**{name: param(name, columns[name]) for name in columns}))
        self._many = Bulk(columns, joined)

    def __call__(self, tx: Transaction, rows: Rows) -> list[Any]:
        if len(rows) > 1 and not tx.excludes_writers:
            return tx.select_each(self._many, rows)
        given = (dict(zip(self._names, row, strict=True)) for row in rows)
        return [found for values in given for found in tx.rows(self._one, **values)]
