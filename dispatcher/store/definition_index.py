"""What all definitions share: their references to each other, and their sources."""

from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import Any

from sqlalchemy import Text, select

from dispatcher.definitions.job import WATCHED_OPTIONS, JobDefinition
from dispatcher.store import named_options
from dispatcher.store.database.sql import BulkInsert, among, bulk_update, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import (
    calendars,
    feeds,
    jobs,
    limits,
    queues,
    references,
    triggers,
)

_TABLES = {
    "calendar": calendars,
    "job": jobs,
    "trigger": triggers,
    "queue": queues,
    "limit": limits,
    "feed": feeds,
}


class Relation(StrEnum):
    """Read as "owner RELATION target"."""

    FIRES = "fires"  # a trigger, a job
    OBSERVES = "observes"  # a trigger, a calendar
    CHAINS_TO = "chains_to"  # a job, a job
    TAGGED = "tagged"  # a job, a tag
    LIMITED_BY = "limited_by"  # a job, a shared limit
    FEEDS = "feeds"  # a feed, a job
    SETS = "sets"  # a job, one of `WATCHED_OPTIONS`
    DECLARES = "declares"  # a handler, a trigger
    ALSO_NAMED = "also_named"  # a job, its alias
    ALSO_RUN_BY = "also_run_by"  # a job, its handler before it was renamed
    FIRED_AS = "fired_as"  # a renamed trigger, an earlier key that finished runs still have
    WOKEN_UP_TO = "woken_up_to"  # "*", the last paused run that was woken after a pause ended
    REMOVED_AT = "removed_at"  # a job whose runs are not all cancelled yet, a time


_RELATION = references.c.relation == param("relation", Text)
_OWNERS = select(references.c.target, references.c.owner).where(
    _RELATION, among(references.c.target, "targets")
)
_ALL = select(references.c.owner, references.c.target).where(_RELATION)
_FORGET = references.delete().where(_RELATION, among(references.c.owner, "owners"))
_FORGET_TARGETS = references.delete().where(_RELATION, among(references.c.target, "targets"))
_ADD_REFERENCES = BulkInsert(references, ("owner", "relation", "target"))


def owners(tx: Transaction, relation: Relation, targets: Iterable[str]) -> list[tuple[str, str]]:
    """Return pairs of target and owner, for the definitions that refer to these targets."""
    targets = list(targets)
    return tx.tuples(_OWNERS, relation=relation, targets=targets) if targets else []


def all_references(tx: Transaction, relation: Relation) -> list[tuple[str, str]]:
    """Return every pair of owner and target."""
    return tx.tuples(_ALL, relation=relation)


def set_references(
    tx: Transaction, relation: Relation, of: Iterable[str], pairs: Iterable[tuple[str, str]]
) -> None:
    """Replace the references of these owners with new pairs of owner and target."""
    if of := list(of):
        tx.change(_FORGET, relation=relation, owners=of)
    tx.change_each(_ADD_REFERENCES, [(owner, relation.value, target) for owner, target in pairs])


def forget_targets(tx: Transaction, relation: Relation, targets: Sequence[str]) -> None:
    if targets:
        tx.change(_FORGET_TARGETS, relation=relation, targets=targets)


def forget_jobs(tx: Transaction, keys: Collection[str]) -> None:
    """Undo `index_jobs`."""
    for relation in (Relation.TAGGED, Relation.CHAINS_TO, Relation.LIMITED_BY, Relation.SETS):
        set_references(tx, relation, keys, [])


def index_jobs(tx: Transaction, written: Sequence[JobDefinition]) -> None:
    keys = [job.key for job in written]
    tags = [(job.key, tag) for job in written for tag in job.options.tags]
    chains = [
        (job.key, follower)
        for job in written
        for follower in job.options.on_success + job.options.on_failure
    ]
    set_references(tx, Relation.TAGGED, keys, tags)
    set_references(tx, Relation.CHAINS_TO, keys, chains)
    limited = [(job.key, job.options.limit) for job in written if job.options.limit]
    set_references(tx, Relation.LIMITED_BY, keys, limited)
    watched = [
        (j.key, name) for j in written for name in WATCHED_OPTIONS if getattr(j.options, name)
    ]
    set_references(tx, Relation.SETS, keys, watched)


_FROM_SOURCE = {
    kind: select(table.c.key).where(table.c.source == param("source", Text))
    for kind, table in _TABLES.items()
}
_EXISTING = {
    kind: select(table.c.key).where(among(table.c.key, "keys")) for kind, table in _TABLES.items()
}
_ROWS = {kind: select(table).where(among(table.c.key, "keys")) for kind, table in _TABLES.items()}
_PAGE = {
    kind: select(table).where(table.c.key > param("after", Text)).order_by(table.c.key).limit(LIMIT)
    for kind, table in _TABLES.items()
}
_SOME = {kind: select(table.c.key).limit(LIMIT) for kind, table in _TABLES.items()}
_SET_SOURCE = {kind: bulk_update(table, "key", "source") for kind, table in _TABLES.items()}


def keys_from(tx: Transaction, kind: str, source: str) -> list[str]:
    return tx.column(_FROM_SOURCE[kind], source=source)


def existing(tx: Transaction, kind: str, keys: Iterable[str]) -> set[str]:
    return set(tx.column(_EXISTING[kind], keys=list(keys)))


def rows_of(tx: Transaction, kind: str, keys: Iterable[str]) -> list[Any]:
    return tx.rows(_ROWS[kind], keys=list(keys))


def page_of(tx: Transaction, kind: str, after: str, limit: int) -> list[Any]:
    return tx.rows(_PAGE[kind], after=after, limit=limit)


def some_keys(tx: Transaction, kind: str) -> list[str]:
    """Return enough keys to suggest a correction for a mistyped one."""
    return tx.column(_SOME[kind], limit=2000)


def set_source(tx: Transaction, kind: str, keys: Iterable[str], source: str | None) -> None:
    tx.change_each(_SET_SOURCE[kind], [(key, source) for key in keys])


def packed_calendars(tx: Transaction, names: Iterable[str]) -> dict[str, bytes]:
    stored = named_options.calendars.stored(tx, names)
    return {name: row.definition for name, row in stored.items()}
