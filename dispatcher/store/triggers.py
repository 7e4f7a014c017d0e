"""Stored triggers: their definitions, and the cursors that say how far each has fired."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import starmap
from operator import attrgetter

from sqlalchemy import Text, func, select

from dispatcher.definitions.stored import TooNew
from dispatcher.definitions.trigger import TriggerDefinition, listed_schedule, stored_options
from dispatcher.store.database.sql import BulkInsert, among, bulk_update, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.fronts import Front
from dispatcher.store.runs import LIMIT, claiming, locking
from dispatcher.store.schema import triggers


@dataclass(slots=True)
class TriggerRow:
    """The columns of `triggers`, in order."""

    key: str
    group_name: str
    jobs: str
    schedule: bytes
    options: bytes
    data: bytes
    priority: int
    source: str | None
    anchored: bytes
    anchored_at: int
    # Every instant up to and including this one is accounted for.
    cursor_at: int
    next_fire_at: int | None = None
    wake_at: int | None = None
    # This says why the trigger was set aside, if it was.
    error: str | None = None

    @property
    def job_keys(self) -> list[str]:
        return self.jobs.split("\n")

    def definition(self) -> TriggerDefinition:
        schedule, options = listed_schedule(self.schedule), stored_options(self.options)
        return TriggerDefinition(self.key, tuple(self.job_keys), schedule, options, self.data)


_NAMES = tuple(triggers.c.keys())
_PROGRESS = ("key", "cursor_at", "next_fire_at", "wake_at", "error")
_KEYS = among(triggers.c.key, "keys")

_BY_KEY = select(triggers).where(_KEYS)
_LOCK = locking(_BY_KEY.order_by(triggers.c.key))
_CLAIM = claiming(_BY_KEY)
DUE_FRONT = Front(triggers.c.wake_at)
_DUE = claiming(
    select(triggers)
    .where(triggers.c.wake_at <= param("now"), DUE_FRONT.above_floor)
    .order_by(triggers.c.wake_at, triggers.c.priority.desc())
    .limit(LIMIT)
)


def get(tx: Transaction, keys: Iterable[str]) -> list[TriggerRow]:
    return list(starmap(TriggerRow, tx.tuples(_BY_KEY, keys=list(keys))))


def lock(tx: Transaction, keys: Iterable[str]) -> list[TriggerRow]:
    return list(starmap(TriggerRow, tx.tuples(_LOCK, keys=list(keys))))


def claim(tx: Transaction, keys: Iterable[str]) -> list[TriggerRow]:
    return list(starmap(TriggerRow, tx.tuples(_CLAIM, keys=list(keys))))


def claim_due(tx: Transaction, limit: int) -> list[TriggerRow]:
    due = tx.tuples(_DUE, now=tx.now, limit=limit, floor=DUE_FRONT.floor(tx))
    return list(starmap(TriggerRow, due))


_ONE_FOR_EACH_ERROR = (
    select(func.min(triggers.c.key))
    .where(triggers.c.error.is_not(None), triggers.c.error.like(param("pattern", Text)))
    .group_by(triggers.c.error)
)
_WITH_ERROR = claiming(
    select(triggers.c.key).where(
        triggers.c.error == param("reason", Text), triggers.c.wake_at.is_not(None)
    )
)
_WAKE = (
    triggers.update()
    .where(triggers.c.key.in_(_WITH_ERROR.correlate(None)))
    .values(wake_at=param("now"))
)


def sample_too_new(tx: Transaction) -> list[TriggerRow]:
    """Return one trigger for each reason that a scheduler gave for finding triggers too new."""
    keys = tx.column(_ONE_FOR_EACH_ERROR, pattern=f"{TooNew.PREFIX}%")
    return get(tx, keys) if keys else []


def wake_alike(tx: Transaction, row: TriggerRow) -> None:
    """Make the triggers due that were set aside for the same reason as this one."""
    tx.change(_WAKE, reason=row.error, now=tx.now)


_SAVE_PROGRESS = bulk_update(triggers, *_PROGRESS)
_SAVE_ONE = (
    triggers.update()
    .where(triggers.c.key == param("key", Text))
    .values({name: param(name, triggers.c[name].type) for name in _PROGRESS[1:]})
)
_UPSERT = BulkInsert(triggers, _NAMES, lambda new: {name: new[name] for name in _NAMES[2:]})
_DELETE = triggers.delete().where(_KEYS)


def save_progress(tx: Transaction, rows: Iterable[TriggerRow]) -> None:
    values = list(map(attrgetter(*_PROGRESS), rows))
    if len(values) == 1:
        # A lone fire waits for this, and PostgreSQL plans it much sooner than a join.
        tx.change(_SAVE_ONE, **dict(zip(_PROGRESS, values[0], strict=True)))
    else:
        tx.change_each(_SAVE_PROGRESS, values)


def put(tx: Transaction, rows: Sequence[TriggerRow]) -> None:
    tx.change_each(_UPSERT, list(map(attrgetter(*_NAMES), rows)))


def delete(tx: Transaction, keys: Iterable[str]) -> None:
    tx.change(_DELETE, keys=list(keys))
