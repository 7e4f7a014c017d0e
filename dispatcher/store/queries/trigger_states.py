"""Finds jobs and triggers by part of their keys, and finds and counts triggers by their states."""

from typing import Literal, get_args

from sqlalchemy import ColumnElement, Table, and_, case, false, func, or_, select, true

from dispatcher.common.keys import Selector
from dispatcher.common.zones import DAY
from dispatcher.store import pauses
from dispatcher.store.database.sql import constant, opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.queries.causes import OVERDUE_AFTER
from dispatcher.store.queries.contains import contains_text
from dispatcher.store.queries.failures import FAILED_SINCE
from dispatcher.store.queries.run_filter import tagged
from dispatcher.store.schema import history, jobs, references, triggers

Standing = Literal["overdue", "set_aside", "failed", "paused", "ended"]
STANDINGS: tuple[Standing, ...] = get_args(Standing)

Condition = ColumnElement[bool]
_ALIVE = triggers.c.error.is_(None)
_FAILED = select(history.c.trigger).where(FAILED_SINCE, history.c.trigger.is_not(None))
_CONDITIONS: dict[Standing, Condition] = {
    "overdue": triggers.c.wake_at <= param("now") - OVERDUE_AFTER,
    "set_aside": triggers.c.error.is_not(None),
    "failed": triggers.c.key.in_(_FAILED),
    "ended": _ALIVE & triggers.c.wake_at.is_(None),
}


def _selected(table: Table, selectors: list[Selector | None]) -> Condition:
    if None in selectors:
        return true()

    def values(by: str) -> list[str]:
        return [each.value for each in selectors if each and each.by == by]

    parts = [table.c.key.in_(tagged(tag)) for tag in values("tag")]
    parts += [table.c.key.in_(keys)] if (keys := values("key")) else []
    parts += [table.c.group_name.in_(groups)] if (groups := values("group")) else []
    return or_(false(), *parts)


def _paused(tx: Transaction) -> Condition:
    """A trigger is paused if a pause selects it, or each of its jobs."""
    active = pauses.active(tx)
    own, of_jobs = (
        [Selector.stored(row.selector) for row in active if row.kind == kind]
        for kind in ("trigger", "job")
    )
    parts = [_selected(triggers, own)] if own else []
    if of_jobs:
        keys = select(jobs.c.key).where(_selected(jobs, of_jobs))
        parts.append(triggers.c.jobs.in_(keys))
        several = select(triggers.c.jobs).where(triggers.c.jobs.like("%\n%")).distinct()
        if lists := tx.column(several):
            paused = set(tx.column(keys))
            if lists := [each for each in lists if paused.issuperset(each.split("\n"))]:
                parts.append(triggers.c.jobs.in_(lists))
    return and_(_ALIVE, triggers.c.wake_at.is_not(None), or_(*parts)) if parts else false()


def _in(tx: Transaction, standing: Standing) -> Condition:
    return _paused(tx) if standing == "paused" else _CONDITIONS[standing]


def _found_by(table: Table, search: Selector | str) -> Condition:
    if isinstance(search, str):
        return contains_text(table.c.key, search) if search else true()
    if search.by == "tag" and table is triggers:
        fires = references.alias()
        is_firing = fires.c.relation == constant(Relation.FIRES)
        firing = select(fires.c.owner).where(is_firing, fires.c.target.in_(tagged(search.value)))
        return triggers.c.key.in_(firing)
    return _selected(table, [search])


def keys(
    tx: Transaction,
    kind: str,
    search: Selector | str,
    standing: Standing | None,
    after: str | None,
    limit: int,
) -> list[str]:
    """Return keys in order. Text matches any part of a key, in either case."""
    table = jobs if kind == "job" else triggers
    query = select(table.c.key).where(_found_by(table, search), table.c.key > (after or ""))
    query = query.where(_in(tx, standing)) if standing else query
    return tx.column(query.order_by(table.c.key).limit(limit), now=tx.now, since=tx.now - DAY)


def counts(tx: Transaction, search: Selector | str) -> dict[Standing | None, int]:
    """Count the triggers that a search finds, under None, and those in each standing."""
    each = (func.count(case((opaque(_in(tx, standing)), 1))) for standing in STANDINGS)
    query = select(func.count(), *each).select_from(triggers).where(_found_by(triggers, search))
    [row] = tx.tuples(query, now=tx.now, since=tx.now - DAY)
    return dict(zip((None, *STANDINGS), row, strict=True))
