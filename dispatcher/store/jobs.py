"""Stored jobs: their definitions and their state."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Text, case, func, select

from dispatcher.common.keys import group_of
from dispatcher.definitions.job import JobDefinition, JobOptions, stored_options
from dispatcher.definitions.layers import how_stated
from dispatcher.store import aliases
from dispatcher.store.database.sql import (
    BulkInsert,
    among,
    any_row,
    bulk_update,
    constant,
    param,
)
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import jobs

_KEYS = among(jobs.c.key, "keys")

_STORED = select(*jobs.c["key", "options", "data", "layers", "source"]).where(_KEYS)
_OPTIONS = select(jobs.c.key, jobs.c.options).where(_KEYS)
_OTHER = jobs.alias("other")
_HAS_OWN_OPTIONS = _OTHER.c.stated == constant("options")
HAS_RIVALS = case(
    (jobs.c.stated.is_(None), any_row(_OTHER.c.handler == jobs.c.key, _HAS_OWN_OPTIONS))
)
_DEFINITIONS = select(jobs.c.key, jobs.c.options, jobs.c.data, HAS_RIVALS).where(_KEYS)
_RUNNING = select(jobs.c.key).where(among(jobs.c.handler, "handlers"))
_WITH_OWN_OPTIONS = (
    select(_OTHER.c.key)
    .where(_OTHER.c.handler == param("handler", Text), _HAS_OWN_OPTIONS)
    .order_by(_OTHER.c.key)
    .limit(LIMIT)
)


def _by_any_name(tx: Transaction, statement: Any, keys: Iterable[str]) -> list[tuple[str, Any]]:
    """Return each name with its job's row. A run may have been made just before a rename."""
    keys = list(keys)
    found = [(row[0], row) for row in tx.tuples(statement, keys=keys)]
    if len(found) < len(keys) and (named := aliases.jobs_named(tx, set(keys) - dict(found).keys())):
        rows = {row[0]: row for row in tx.tuples(statement, keys=list(named.values()))}
        found += [(name, rows[job]) for name, job in named.items() if job in rows]
    return found


def stored(tx: Transaction, keys: Iterable[str]) -> dict[str, Any]:
    """Rows of key, options, data, layers and source, with the values still packed."""
    return {row.key: row for row in tx.rows(_STORED, keys=list(keys))}


def definitions(tx: Transaction, keys: Iterable[str]) -> dict[str, JobDefinition]:
    """Read what it takes to make runs, which leaves out the layers."""
    return {
        name: JobDefinition(key, stored_options(packed), data, has_rivals=bool(has_rivals))
        for name, (key, packed, data, has_rivals) in _by_any_name(tx, _DEFINITIONS, keys)
    }


def whole(tx: Transaction, keys: Collection[str]) -> dict[str, JobDefinition]:
    return {
        key: JobDefinition(key, stored_options(row.options), row.data, row.layers)
        for key, row in (stored(tx, keys).items() if keys else ())
    }


def keys_running(tx: Transaction, handlers: Collection[str]) -> list[str]:
    return tx.column(_RUNNING, handlers=list(handlers)) if handlers else []


def keys_with_own_options(tx: Transaction, handler: str, limit: int) -> list[str]:
    return tx.column(_WITH_OWN_OPTIONS, handler=handler, limit=limit)


def options(tx: Transaction, keys: Iterable[str]) -> dict[str, JobOptions]:
    return {name: stored_options(row[1]) for name, row in _by_any_name(tx, _OPTIONS, keys)}


def readable_options(tx: Transaction, keys: Iterable[str]) -> dict[str, JobOptions]:
    """Like `options`, but leave out any job whose definition cannot be read."""
    found = {}
    for key, (_, packed) in _by_any_name(tx, _OPTIONS, keys):
        with suppress(Exception):
            found[key] = stored_options(packed)
    return found


_COLUMNS = ("key", "group_name", "options", "data", "source", "layers", "handler", "stated")
_INSERT = BulkInsert(jobs, _COLUMNS)
_UPSERT = BulkInsert(jobs, _COLUMNS, lambda new: {name: new[name] for name in _COLUMNS[2:]})
_DELETE = jobs.delete().where(_KEYS)


def _row(job: JobDefinition, source: str | None) -> tuple[object, ...]:
    layering = (job.layers, job.options.handler, how_stated(job.layers))
    return (job.key, group_of(job.key), job.packed_options, job.data, source, *layering)


def put(tx: Transaction, rows: Iterable[tuple[JobDefinition, str | None]]) -> None:
    """Write each job with its source, keeping the job's state."""
    tx.change_each(_UPSERT, [_row(*each) for each in rows])


def add_if_missing(tx: Transaction, job: JobDefinition) -> bool:
    return tx.change_each(_INSERT, [_row(job, None)]) == 1


def delete(tx: Transaction, keys: Iterable[str]) -> None:
    tx.change(_DELETE, keys=list(keys))


_STATES = select(jobs.c.key, jobs.c.state).where(_KEYS)
_SET_STATE = bulk_update(jobs, "key", "state")


def states(tx: Transaction, keys: Iterable[str]) -> dict[str, bytes | None]:
    return {name: row[1] for name, row in _by_any_name(tx, _STATES, keys)}


def set_states(tx: Transaction, by_job: Mapping[str, bytes]) -> None:
    if tx.change_each(_SET_STATE, sorted(by_job.items())) < len(by_job):
        named = aliases.jobs_named(tx, by_job)
        tx.change_each(_SET_STATE, sorted((job, by_job[name]) for name, job in named.items()))


_RENAME = (
    jobs.update()
    .where(jobs.c.key == param("old", Text), ~any_row(_OTHER.c.key == param("new", Text)))
    .values(key=param("new", Text), group_name=param("group", Text))
)


def rename(tx: Transaction, old: str, new: str) -> bool:
    """Return false if the new key had a job already. That keeps its own state, if it has any."""
    if tx.change(_RENAME, old=old, new=new, group=group_of(new)):
        return True
    found = dict(tx.tuples(_STATES, keys=[old, new]))
    if found[new] is None and found[old] is not None:
        set_states(tx, {new: found[old]})
    delete(tx, [old])
    return False


_IN_GROUP = select(jobs.c.key).where(jobs.c.group_name == param("group", Text))


def keys_in_group(tx: Transaction, group: str) -> list[str]:
    return tx.column(_IN_GROUP, group=group)


_PUBLISHING = (
    select(func.min(jobs.c.key), jobs.c.options)
    .where(jobs.c.handler.is_(None))
    .group_by(jobs.c.options)
)


def publishing(tx: Transaction) -> dict[str, JobOptions]:
    """Return the readable publish jobs. Of those with equal options, return only the first."""
    return readable_options(tx, sorted(tx.column(_PUBLISHING)))
