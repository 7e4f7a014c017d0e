"""Stored pauses. An ended pause is kept, because its instants may not be settled yet."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import Text, or_, select

from dispatcher.common.times import SECOND
from dispatcher.store.database.sql import BulkInsert, among, any_row, constant, opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.lanes import IS_HELD
from dispatcher.store.run_row import Reason, State
from dispatcher.store.runs import LIMIT, claiming, in_state
from dispatcher.store.schema import pauses, runs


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
_SET_END = pauses.update().where(among(pauses.c.id, "ids")).values(until=param("until"))


def any_since(tx: Transaction, since: int) -> tuple[bool, bool]:
    """Say whether there is any pause, and whether any lane is held back. Usually neither is."""
    [(any_pause, any_hold)] = tx.tuples(_ANY, since=since, now=tx.now)
    return any_pause, any_hold


def active(tx: Transaction) -> list[PauseRow]:
    return sorted(PauseRow(*row) for row in tx.tuples(_ALL, since=tx.now))


def matching(
    tx: Transaction, selectors: Iterable[str], since: int, lock: bool = False
) -> list[PauseRow]:
    """Pauses with these selectors that had not ended by `since`, oldest first."""
    values = {"selectors": list(selectors), "since": since}
    found = sorted(PauseRow(*row) for row in tx.tuples(_MATCHING, **values))
    if not (lock and found):
        return found
    locked = {row[0]: PauseRow(*row) for row in tx.tuples(_MATCHING_SHARED, **values)}
    # The others are being ended, perhaps in a caller's transaction, so they hold only briefly.
    soon = tx.now + SECOND
    return [locked.get(row.id) or row._replace(until=min(row.until or soon, soon)) for row in found]


def insert(tx: Transaction, rows: Sequence[PauseRow]) -> None:
    tx.change_each(_INSERT, rows)


def end(tx: Transaction, rows: Sequence[PauseRow]) -> None:
    set_end(tx, rows, tx.now)


def set_end(tx: Transaction, rows: Sequence[PauseRow], until: int | None) -> None:
    if rows:
        tx.change(_SET_END, ids=[row.id for row in rows], until=until)


_IS_HELD = in_state(State.WAITING) & (runs.c.reason == constant(Reason.PAUSED))
_HELD_RUNS = select(runs.c.id).where(_IS_HELD).order_by(runs.c.next_action_at)
_HELD_AFTER = (
    select(runs.c.id)
    .where(_IS_HELD, runs.c.id > param("after", Text))
    .order_by(runs.c.id)
    .limit(LIMIT)
)
# A run that `AdmitRuns` has locked is passed over, as that will see that the pause has ended.
_STILL_HELD = claiming(select(runs.c.id).where(among(runs.c.id, "ids"), opaque(_IS_HELD)))
_WAKE = runs.update().where(among(runs.c.id, "ids")).values(next_action_at=param("now"))


def held_runs(tx: Transaction) -> list[str]:
    """Return the ids of the runs that wait for any pause to end."""
    return tx.column(_HELD_RUNS)


def held_runs_after(tx: Transaction, after: str, limit: int) -> list[str]:
    return tx.column(_HELD_AFTER, after=after, limit=limit)


def wake_runs(tx: Transaction, ids: Sequence[str]) -> None:
    """Have `AdmitRuns` look again at those of these runs that a pause still holds."""
    if held := tx.column(_STILL_HELD, ids=list(ids)):
        tx.change(_WAKE, ids=held, now=tx.now)
