"""Builds a count that stops at the query's `limit`, so that it does not grow with the store."""

from typing import Any

from sqlalchemy import Select, func, select

from dispatcher.store.runs import LIMIT


def capped_count(rows: Select[Any], *index: Any) -> Any:
    # Sorting in an index's order keeps a planner on that index.
    return select(func.count()).select_from(rows.order_by(*index).limit(LIMIT).subquery())
