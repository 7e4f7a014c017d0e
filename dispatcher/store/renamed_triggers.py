"""Gives a renamed trigger's runs its new key. The finished ones move in batches."""

from sqlalchemy import Text, select

from dispatcher.store import definition_index
from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.run_row import Origin
from dispatcher.store.runs import LIMIT, claiming
from dispatcher.store.schema import history, runs

_OLD, _NEW = param("old", Text), param("new", Text)
_FIRED = constant(Origin.TRIGGER)
_BY_HAND = (constant(Origin.BACKFILL), constant(Origin.FIRE))
_OTHER = history.alias("other")
_SAME_FIRE = select(_OTHER.c.id).where(
    _OTHER.c.origin == _FIRED,
    _OTHER.c.trigger == _NEW,
    *(_OTHER.c[name] == history.c[name] for name in ("scheduled_for", "job")),
)
_OF_OLD = select(history.c.id).where(history.c.trigger == _OLD).limit(LIMIT)
_MOVABLE = (
    # An earlier trigger with the new key may have fired the same instant.
    _OF_OLD.where(history.c.origin == _FIRED, ~_SAME_FIRE.correlate_except(_OTHER).exists()),
    *(_OF_OLD.where(history.c.origin == origin) for origin in _BY_HAND),
)
_MOVE_FINISHED = [
    history.update().where(history.c.id.in_(claiming(each).correlate(None))).values(trigger=_NEW)
    for each in _MOVABLE
]
_MOVE_UNFINISHED = [
    runs.update().where(runs.c.trigger == _OLD, runs.c.origin == origin).values(trigger=_NEW)
    for origin in (_FIRED, *_BY_HAND)
]


def unmoved(tx: Transaction) -> list[tuple[str, str]]:
    """Return pairs of a trigger and an earlier key that some of its finished runs still have."""
    return definition_index.all_references(tx, Relation.FIRED_AS)


def rename(tx: Transaction, new_keys: dict[str, str]) -> None:
    """Move the unfinished runs, so that pauses still hold them, and leave a note of the rest."""
    for old, new in new_keys.items():
        for statement in _MOVE_UNFINISHED:
            tx.change(statement, old=old, new=new)
    pairs = [(new_keys[key], name) for key, name in unmoved(tx) if key in new_keys]
    pairs += [(new, old) for old, new in new_keys.items()]
    # A rollback gives a trigger the key that it had before.
    kept = [(key, name) for key, name in pairs if key != name]
    definition_index.set_references(tx, Relation.FIRED_AS, new_keys, kept)


def move_history(tx: Transaction, old: str, new: str, limit: int) -> int:
    """Move some finished runs, and return how many. The note goes with the last of them."""
    moved = 0
    for statement in _MOVE_FINISHED:
        moved += tx.change(statement, old=old, new=new, limit=limit - moved)
    if not any(tx.column(each, old=old, new=new, limit=1) for each in _MOVABLE):
        definition_index.forget_targets(tx, Relation.FIRED_AS, [old])
    return moved
