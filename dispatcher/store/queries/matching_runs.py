"""Finds every run that a filter matches, by short scans that each read one part of an index."""

from typing import Any, NamedTuple

from sqlalchemy import and_, select, text

from dispatcher.store.database.sql import constant, leading, opaque
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.limit_queues import HOLDS_LANE
from dispatcher.store.queries.run_pages import RunFilter
from dispatcher.store.run_row import State
from dispatcher.store.runs import UNFINISHED, in_state
from dispatcher.store.schema import NOT_SUCCEEDED, history, runs

SCANNED_AT_ONCE = 5000


class Part(NamedTuple):
    ids: list[str]
    # The next scan goes on below this id. It is None after the last.
    floor: str | None


def scan(tx: Transaction, wanted: RunFilter, below: str | None) -> Part:
    """Scan from newest to oldest, for unfinished states, or for "failed" or "cancelled" alone."""
    table = runs if wanted.states[0] in UNFINISHED else history
    stretch: dict[str, Any] = {}
    if wanted.batch is not None:
        stretch["batch"] = leading(table.c.batch, wanted.batch)
    elif table is history and wanted.job_key is not None:
        stretch["job"] = leading(table.c.job, wanted.job_key)
    ids = select(table.c.id)
    if table is history and stretch:
        ids = ids.where(in_state(wanted.states[0], table=history))
    elif table is history:
        stretch["state"] = leading(history.c.state, constant(wanted.states[0]))
        ids = ids.where(text(NOT_SUCCEEDED))
    ids = ids.where(*stretch.values()).order_by(*(table.c[n].desc() for n in (*stretch, "id")))
    if below is not None:
        ids = ids.where(table.c.id < below)
    floor = tx.scalar(ids.offset(SCANNED_AT_ONCE).limit(1))
    matches = and_(in_state(*wanted.states, table=table), *wanted.conditions(table))
    return Part(tx.column(ids.where(table.c.id >= (floor or ""), opaque(matches))), floor)


def holding_lanes(tx: Transaction, wanted: RunFilter) -> list[str]:
    """Return the failed runs that match, whatever the filter's states, and hold ordered lanes."""
    matches = and_(in_state(State.FAILED, table=history), *wanted.conditions(history))
    ids, columns = select(history.c.id), history.c
    if wanted.batch is None:
        return tx.column(ids.where(HOLDS_LANE, opaque(matches)).order_by(columns.job, columns.lane))
    failed = ids.where(columns.batch == wanted.batch, in_state(State.FAILED, table=history))
    return tx.column(failed.where(opaque(matches & columns.holds_lane)))
