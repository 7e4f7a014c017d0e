"""Finds what the store recorded at times that are still to come."""

from typing import Any, NamedTuple

from sqlalchemy import literal_column, select

from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import id_floor
from dispatcher.store.schema import Key, changes, history, meta


class Records(NamedTuple):
    """When the change log and the history were written, around a horizon."""

    first_at: int
    first_ahead_at: int
    last_change_ahead: str
    pruned_before: int


def _first(column: Any, order: Any, *conditions: Any) -> Any:
    found = select(column).where(*conditions).order_by(order)
    return found.limit(literal_column("1")).scalar_subquery()


_AHEAD = changes.c.id >= param("floor", Key)
_OF_TRIGGERS = changes.c.kind == constant("trigger")
_FINISHED = history.c.finished_at
_LAST_CHANGE = select(_first(changes.c.id, changes.c.id.desc(), _AHEAD))
_TIMES = select(
    _first(changes.c.changed_at, changes.c.id),
    _first(_FINISHED, _FINISHED, _FINISHED.is_not(None)),
    _first(changes.c.changed_at, changes.c.id, _AHEAD),
    _first(_FINISHED, _FINISHED, _FINISHED.is_not(None), param("horizon") <= _FINISHED),
    meta.c.pruned_before,
)
_TRIGGERS = select(changes.c.key).where(_AHEAD, _OF_TRIGGERS).distinct()


def records(tx: Transaction, horizon: int) -> Records | None:
    """Return None unless a definition was changed after the horizon."""
    if (last := tx.scalar(_LAST_CHANGE, floor=id_floor(horizon))) is None:
        return None
    [row] = tx.tuples(_TIMES, floor=id_floor(horizon), horizon=horizon)
    first, ahead = ([at for at in pair if at is not None] for pair in (row[:2], row[2:4]))
    return Records(min(first), min(ahead), last, row[4])


def triggers_changed_after(tx: Transaction, horizon: int) -> list[str]:
    return tx.column(_TRIGGERS, floor=id_floor(horizon))
