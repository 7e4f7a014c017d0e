"""Stored pauses. An ended pause is kept, because its instants may not be settled yet."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import or_, select

from dispatcher.common.times import SECOND
from dispatcher.store.database.sql import BulkInsert, among, any_row, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.lanes import IS_HELD
from dispatcher.store.schema import pauses


class PauseRow(NamedTuple):
    id: str
    kind: str
    selector: str
    reason: str | None
    paused_at: int
    # This is the first instant that is no longer paused.
    until: int | None

    def covers(self, instant: int) -> bool:
        return self.paused_at <= instant and (self.until is None or instant < self.until)


_SINCE = or_(pauses.c.until.is_(None), pauses.c.until > param("since"))
_ANY = select(any_row(_SINCE), any_row(IS_HELD))
_ALL = select(pauses).where(_SINCE)
_MATCHING = _ALL.where(among(pauses.c.selector, "selectors"))
# Resuming waits for this lock, so it sees and wakes the runs that this transaction holds back.
_MATCHING_SHARED = _MATCHING.with_for_update(read=True, skip_locked=True)
_INSERT = BulkInsert(pauses, PauseRow._fields)
_END = pauses.update().where(among(pauses.c.id, "ids")).values(until=param("now"))


def any_since(tx: Transaction, since: int) -> tuple[bool, bool]:
    """Say whether there is any pause, and whether any lane is held back. Usually neither is."""
    [(any_pause, any_hold)] = tx.tuples(_ANY, since=since, now=tx.now)
    return any_pause, any_hold


def active(tx: Transaction) -> list[PauseRow]:
    return [PauseRow(*row) for row in tx.tuples(_ALL, since=tx.now)]


def matching(
    tx: Transaction, selectors: Iterable[str], since: int, lock: bool = False
) -> list[PauseRow]:
    """Pauses with these selectors that had not ended by `since`."""
    values = {"selectors": list(selectors), "since": since}
    found = [PauseRow(*row) for row in tx.tuples(_MATCHING, **values)]
    if not (lock and found):
        return found
    locked = {row[0]: PauseRow(*row) for row in tx.tuples(_MATCHING_SHARED, **values)}
    # The others are being ended, perhaps in a caller's transaction, so they hold only briefly.
    soon = tx.now + SECOND
    return [locked.get(row.id) or row._replace(until=min(row.until or soon, soon)) for row in found]


def insert(tx: Transaction, rows: Sequence[PauseRow]) -> None:
    tx.change_each(_INSERT, rows)


def end(tx: Transaction, rows: Sequence[PauseRow]) -> None:
    if rows:
        tx.change(_END, ids=[row.id for row in rows], now=tx.now)
