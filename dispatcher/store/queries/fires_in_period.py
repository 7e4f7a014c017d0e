"""Reads what became of a trigger's instants in a period, without loading the runs."""

from typing import Any

from sqlalchemy import Text, null, select, union_all

from dispatcher.store.database.sql import constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin
from dispatcher.store.runs import LIMIT
from dispatcher.store.schema import history, runs

_IN_PERIOD = union_all(
    *(
        select(t.c.job, t.c.origin, t.c.state, t.c.reason, t.c.scheduled_for)
        .add_columns(t.c.get("until", null()))
        .where(t.c.trigger == param("trigger", Text), t.c.origin == constant(origin))
        .where(t.c.scheduled_for.between(param("first"), param("last")))
        # Only the history has ranges. It is first, to give the column its name and type.
        for t in (history, runs)
        for origin in (Origin.TRIGGER, Origin.BACKFILL)
    )
).limit(LIMIT)


def fires_in_period(tx: Transaction, trigger: str, first: int, last: int, limit: int) -> list[Any]:
    """The fired and backfilled runs, and the skipped ranges, that begin in it, in no order."""
    return list(tx.rows(_IN_PERIOD, trigger=trigger, first=first, last=last, limit=limit))
