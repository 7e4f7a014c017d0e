"""The record of who changed what."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import select

from dispatcher.common.events import Event
from dispatcher.common.times import from_micros
from dispatcher.store.authors import Author, current_author
from dispatcher.store.database.sql import BulkInsert, among, constant
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import new_id
from dispatcher.store.schema import (
    changes,
)


class LogEntry(NamedTuple):
    kind: str
    key: str
    action: str
    detail: str | None = None
    # This is what the change replaced or removed, packed.
    old: bytes | None = None


_LOG = BulkInsert(changes, ("id", *LogEntry._fields, "changed_at", *Author._fields))


_EDITS = (
    select(*changes.c["kind", "key", "action", "detail", "changed_at", "who", "origin"])
    .where(among(changes.c.key, "keys"))
    .where(changes.c.action.in_([constant(each) for each in ("added", "changed", "removed")]))
    .order_by(changes.c.key.desc(), changes.c.id.desc())
)


def edits_of(tx: Transaction, keys: Iterable[str]) -> list[Any]:
    """Return the logged edits of the definitions with these keys, each one's newest first."""
    return tx.rows(_EDITS, keys=list(keys))


def log(tx: Transaction, entries: Sequence[LogEntry]) -> None:
    """Put changes on record, and tell listeners of them."""
    author = current_author()
    tx.change_each(_LOG, [(new_id(tx.now), *entry, tx.now, *author) for entry in entries])
    if tx.events is not None:
        tx.events.extend(
            Event(
                f"{kind}.{action}",
                from_micros(tx.now),
                job=key if kind == "job" else None,
                trigger=key if kind == "trigger" else None,
                calendar=key if kind == "calendar" else None,
                queue=key if kind == "queue" else None,
                limit=key if kind == "limit" else None,
                feed=key if kind == "feed" else None,
                detail=detail,
            )
            for kind, key, action, detail, _ in entries
        )
