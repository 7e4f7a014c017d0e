"""Stored definitions as the fields that a schedule file has for them."""

from collections.abc import Sequence
from typing import Any

from dispatcher.common.values import EMPTY_MAP, unpack
from dispatcher.store import definition_index
from dispatcher.store.database.transaction import Transaction


def stored_fields(
    tx: Transaction, kind: str, keys: Sequence[str]
) -> dict[str, tuple[str | None, dict[str, Any]]]:
    """Return the source and the fields of each of these definitions."""
    rows = definition_index.rows_of(tx, kind, keys)
    return {row.key: (row.source, fields_of(kind, row)) for row in rows}


def fields_of(kind: str, row: Any) -> dict[str, Any]:
    if kind == "queue":
        return {"ahead": row.ahead}
    fields: dict[str, Any] = unpack(row.definition if kind == "calendar" else row.options)
    if kind == "trigger":
        jobs = row.jobs.split("\n")
        fields = {"job": jobs if len(jobs) > 1 else row.jobs, **unpack(row.schedule), **fields}
    if kind in ("job", "trigger") and row.data != EMPTY_MAP:
        fields["data"] = unpack(row.data)
    return fields
