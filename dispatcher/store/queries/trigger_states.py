"""Finds jobs and triggers by part of their keys, and finds and counts triggers by their states."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from sqlalchemy import ColumnElement, Select, Table, false, func, or_, select, true, union_all

from dispatcher.common.keys import Selector
from dispatcher.common.zones import DAY
from dispatcher.store import pauses
from dispatcher.store.database.sql import constant, opaque, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.queries.causes import OVERDUE_AFTER
from dispatcher.store.queries.contains import contains_text
from dispatcher.store.queries.definitions import page_of_triggers
from dispatcher.store.queries.failures import FAILED_SINCE
from dispatcher.store.queries.selected import of_jobs, tagged
from dispatcher.store.schema import history, jobs, references, triggers

Standing = Literal["overdue", "set_aside", "failed", "paused", "ended"]
STANDINGS: tuple[Standing, ...] = get_args(Standing)

Condition = ColumnElement[bool]
_ALIVE = triggers.c.error.is_(None)
_FAILED = select(history.c.trigger).where(FAILED_SINCE, history.c.trigger.is_not(None))
_FIRES = references.alias()
_GOES_ON = _ALIVE & triggers.c.wake_at.is_not(None)
_CONDITIONS: dict[Standing | None, Condition] = {
    None: true(),
    "overdue": triggers.c.wake_at <= param("now") - OVERDUE_AFTER,
    "set_aside": triggers.c.error.is_not(None),
    "failed": triggers.c.key.in_(_FAILED),
    "ended": _ALIVE & triggers.c.wake_at.is_(None),
}


def _selected(table: Table, selectors: list[Selector]) -> Condition:
    def values(by: str) -> list[str]:
        return [each.value for each in selectors if each.by == by]

    parts = [table.c.key.in_(tagged(tag)) for tag in values("tag")]
    parts += [table.c.key.in_(keys)] if (keys := values("key")) else []
    parts += [table.c.group_name.in_(groups)] if (groups := values("group")) else []
    return or_(false(), *parts)


def _firing(*conditions: Condition) -> Select[Any]:
    return select(_FIRES.c.owner).where(_FIRES.c.relation == constant(Relation.FIRES), *conditions)


def _paused(tx: Transaction) -> Condition:
    """A trigger is paused if a pause selects it, or each of its jobs."""
    chosen: dict[str, list[Selector]] = {"trigger": [], "job": []}
    for row in pauses.active(tx):
        if (selector := Selector.stored(row.selector)) is None:
            return _GOES_ON
        chosen[row.kind].append(selector)
    parts = [select(triggers.c.key).where(_selected(triggers, chosen["trigger"]))]
    for selector in chosen["job"]:
        parts.append(_firing(of_jobs(selector, _FIRES.c.target)))
    is_paused_job = or_(false(), *(of_jobs(each, _FIRES.c.target) for each in chosen["job"]))
    has_other_job = _firing(_FIRES.c.owner == triggers.c.key, ~is_paused_job).exists()
    is_whole = _selected(triggers, chosen["trigger"]) | triggers.c.jobs.not_like("%\n%")
    is_selected = triggers.c.key.in_(select(union_all(*parts).subquery()))
    return _GOES_ON & is_selected & opaque(is_whole | ~has_other_job)


def _in(tx: Transaction, standing: Standing | None) -> Condition:
    return _paused(tx) if standing == "paused" else _CONDITIONS[standing]


def _found_by(table: Table, search: Selector | str) -> Condition:
    if isinstance(search, str):
        return contains_text(table.c.key, search) if search else true()
    if search.by == "tag" and table is triggers:
        return triggers.c.key.in_(_firing(of_jobs(search, _FIRES.c.target)))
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
    if table is triggers and isinstance(search, Selector) and standing is None:
        return [row.key for row in page_of_triggers(tx, search, after or None, limit, None)]
    query = select(table.c.key).where(_found_by(table, search), table.c.key > (after or ""))
    query = query.where(_in(tx, standing))
    return tx.column(query.order_by(table.c.key).limit(limit), now=tx.now, since=tx.now - DAY)


def counts(tx: Transaction, standings: Iterable[Standing | None]) -> dict[Standing | None, int]:
    """Count the triggers in each standing. None stands for all of them."""
    count = select(func.count()).select_from(triggers)
    return {
        each: tx.scalar(count.where(_in(tx, each)), now=tx.now, since=tx.now - DAY)
        for each in standings
    }
