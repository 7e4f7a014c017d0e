"""Finds and counts the jobs and triggers that a selector matches. None matches them all."""

from typing import Any

from sqlalchemy import ColumnElement, Select, Text, and_, func, select

from dispatcher.common.keys import DEFAULT_GROUP, Selector
from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.schema import jobs, references, triggers

_TABLES = {"job": jobs, "trigger": triggers}
_TAGGED = references.c.relation == constant(Relation.TAGGED)


def tagged(tag: str) -> Select[Any]:
    return select(references.c.owner).where(_TAGGED, references.c.target == tag)


def of_jobs(selector: Selector, column: Any) -> ColumnElement[bool]:
    if selector.by == "key":
        return and_(column == selector.value)
    if selector.by == "tag":
        return and_(column.in_(tagged(selector.value)))
    if selector.value == DEFAULT_GROUP:
        return and_(column.not_like("%/%"))
    # "0" is the character after "/".
    return and_(column > f"{selector.value}/", column < f"{selector.value}0")


def _keys(kind: str, selector: Selector | None) -> Select[Any]:
    table = _TABLES[kind]
    if selector is None:
        return select(table.c.key)
    if selector.by == "tag":
        return tagged(selector.value)
    column = table.c["key" if selector.by == "key" else "group_name"]
    return select(table.c.key).where(column == selector.value)


def keys(tx: Transaction, kind: str, selector: Selector | None) -> list[str]:
    return tx.column(_keys(kind, selector))


def count(tx: Transaction, kind: str, selector: Selector | None) -> int:
    return int(tx.scalar(select(func.count()).select_from(_keys(kind, selector).subquery())))


def jobs_fired(tx: Transaction, selector: Selector) -> set[str]:
    """Return the jobs of the triggers that a key or a group matches."""
    lists = tx.column(_keys("trigger", selector).with_only_columns(triggers.c.jobs))
    return {job for each in lists for job in each.split("\n")}


def _next_value(column: Any, *conditions: Any) -> Select[Any]:
    return select(func.min(column)).where(column > param("after", Text), *conditions)


_NEXT_GROUP = {kind: _next_value(table.c.group_name) for kind, table in _TABLES.items()}
_NEXT_TAG = _next_value(references.c.target, _TAGGED)


def groups(tx: Transaction, kind: str, limit: int) -> list[str]:
    return _distinct(tx, _NEXT_GROUP[kind], limit)


def tags(tx: Transaction, limit: int) -> list[str]:
    return _distinct(tx, _NEXT_TAG, limit)


def _distinct(tx: Transaction, following: Select[Any], limit: int) -> list[str]:
    """Step from value to value in an index, so that the time does not grow with the rows."""
    found, value = list[str](), ""
    while len(found) < limit and (value := tx.scalar(following, after=value)):
        found.append(value)
    return found
