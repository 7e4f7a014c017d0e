"""Queries for pages of definitions and of the change log. Each uses an index."""

from itertools import starmap
from typing import Any

from sqlalchemy import ColumnElement, Select, Table, Text, select

from dispatcher.common.keys import Selector
from dispatcher.store.database.sql import among, any_row, constant, opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.ids import AFTER_ANY_ID
from dispatcher.store.queries.run_pages import few
from dispatcher.store.queries.selected import of_jobs
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import calendars, changes, jobs, references, triggers
from dispatcher.store.triggers import TriggerRow

_MOST_MERGED = 50


def _page(table: Table, selector: Selector | None, after: str | None, limit: int | None) -> Any:
    """Build the query for one page. The caller must add the condition for a tag selector."""
    query = select(table).order_by(table.c.key).limit(limit)
    if after is not None:
        query = query.where(table.c.key > after)
    if selector is None or selector.by == "tag":
        return query
    return query.where(table.c["key" if selector.by == "key" else "group_name"] == selector.value)


def _owners(relation: Relation, target: str, after: str | None, limit: int | None) -> Select[Any]:
    return (
        select(references.c.owner)
        .where(references.c.relation == constant(relation), references.c.target == target)
        .where(references.c.owner > (after or ""))
        .order_by(references.c.owner)
        .limit(limit)
    )


def page_of_jobs(
    tx: Transaction, selector: Selector | None, after: str | None, limit: int | None
) -> list[Any]:
    query = _page(jobs, selector, after, limit)
    if selector is not None and selector.by == "tag":
        query = query.where(jobs.c.key.in_(_owners(Relation.TAGGED, selector.value, after, limit)))
    return tx.rows(query)


def page_of_triggers(
    tx: Transaction,
    selector: Selector | None,
    after: str | None,
    limit: int | None,
    job: str | None,
) -> list[TriggerRow]:
    """A tag selects the triggers of the jobs that have it."""
    query = _page(triggers, selector, after, limit)
    tag = selector.value if selector is not None and selector.by == "tag" else None
    if job is not None:
        query = query.where(opaque(_fires(references.c.target == job)))
    if tag is not None:
        query = query.where(opaque(_fires(*_of_tagged_job(tag))))
    keys = None
    if job is not None and selector is None:
        keys = tx.column(_owners(Relation.FIRES, job, after, limit))
    elif job is not None:
        keys = few(tx, _owners(Relation.FIRES, job, after, None))
    elif tag is not None:
        keys = _triggers_of_tag(tx, tag, after, limit)
    if keys is not None:
        query = query.where(among(triggers.c.key, "keys"))
    return list(starmap(TriggerRow, tx.tuples(query, keys=keys)))


def _triggers_of_tag(
    tx: Transaction, tag: str, after: str | None, limit: int | None
) -> list[str] | None:
    """Return keys that include the page's, or None if so many match that a scan is quicker."""
    fires = references.alias()
    firing = fires.c.relation == constant(Relation.FIRES)
    # Without the ordering, PostgreSQL scans the table for each job if one job has most triggers.
    following = select(fires.c.target).where(firing, fires.c.target >= references.c.owner)
    has_trigger = (
        references.c.owner == following.order_by(fires.c.target).limit(1).scalar_subquery()
    )
    if (tagged := few(tx, _owners(Relation.TAGGED, tag, None, None).where(has_trigger))) is None:
        return None
    if len(tagged) >= _MOST_MERGED:
        of_tagged = select(fires.c.owner).where(firing, fires.c.target.in_(tagged))
        return few(tx, of_tagged.order_by(fires.c.target, fires.c.owner))
    pages = (tx.column(_owners(Relation.FIRES, job, after, limit)) for job in tagged)
    return sorted({key for page in pages for key in page})[:limit]


def _of_tagged_job(tag: str) -> list[ColumnElement[bool]]:
    tags = references.alias()
    tagged = tags.c.relation == constant(Relation.TAGGED)
    return [tagged, tags.c.target == tag, tags.c.owner == references.c.target]


def _fires(*conditions: ColumnElement[bool]) -> ColumnElement[bool]:
    of_trigger = references.c.owner == triggers.c.key
    return any_row(references.c.relation == constant(Relation.FIRES), of_trigger, *conditions)


def all_calendars(tx: Transaction) -> list[Any]:
    return tx.rows(_page(calendars, None, None, None))


_CHANGES = (
    select(changes)
    .where(changes.c.id < param("before", Text))
    .order_by(changes.c.id.desc())
    .limit(LIMIT)
)
_CHANGES_TO = _CHANGES.where(changes.c.key == param("key", Text))


def recent_changes(
    tx: Transaction, key: str | None, limit: int, after: str | None = None
) -> list[Any]:
    query = _CHANGES if key is None else _CHANGES_TO
    return tx.rows(query, key=key, before=after or AFTER_ANY_ID, limit=limit)


def changed_keys(tx: Transaction, selector: Selector, limit: int, after: str | None) -> list[str]:
    """Return the key of each of the newest changes to a selector's jobs and their triggers."""
    key, value = changes.c.key, selector.value
    if selector.by == "group":
        matches = of_jobs(selector, key)
    else:
        own: Any = [value] if selector.by == "key" else _owners(Relation.TAGGED, value, None, None)
        fires = references.alias()
        is_firing = fires.c.relation == constant(Relation.FIRES), fires.c.target.in_(own)
        matches = key.in_(own) | key.in_(select(fires.c.owner).where(*is_firing))
    query = _CHANGES.with_only_columns(key).where(matches | (key == str(selector)))
    return tx.column(query, before=after or AFTER_ANY_ID, limit=limit)
