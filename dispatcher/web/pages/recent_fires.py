"""A trigger's recent due instants, one cell each: those that ran, were skipped, or are overdue."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from itertools import islice
from typing import Any, NamedTuple

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.lifecycle.firing import timeline_for
from dispatcher.schedules import Schedule, Timeline
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import dashboard
from dispatcher.store.queries.causes import OVERDUE_AFTER
from dispatcher.store.run_row import Origin, Reason, State
from dispatcher.store.triggers import TriggerRow
from dispatcher.web.pages import wording

_MOST_ROWS = 1000
_WORST_FIRST = list(wording.MARKS)


class Cell(NamedTuple):
    at: datetime
    outcome: str


def strips(tx: Transaction, rows: Sequence[TriggerRow], length: int) -> dict[str, list[Cell]]:
    """Return each trigger's cells, oldest first. A cell has the worst outcome among its jobs."""
    limits = {row.key: min(length * len(row.job_keys), _MOST_ROWS) for row in rows}
    fired, backfilled = (
        dashboard.last_fires(tx, each, limits) for each in (Origin.TRIGGER, Origin.BACKFILL)
    )
    return {row.key: _strip(tx, row, fired[row.key], backfilled[row.key], length) for row in rows}


def _strip(
    tx: Transaction, row: TriggerRow, fires: list[Any], backfills: list[Any], length: int
) -> list[Cell]:
    timeline = cache(lambda: timeline_for(tx, row))
    outcomes: dict[int, str] = {}
    skipped: set[str] = set()

    def add(instant: int, outcome: str) -> None:
        outcomes[instant] = min(outcome, outcomes.get(instant, outcome), key=_WORST_FIRST.index)

    def add_between(first: int, last: int, outcome: str) -> None:
        # A trigger that was set aside may have a schedule that cannot be searched.
        with suppress(InvalidInput):
            source = timeline().schedule if outcome == Reason.CALENDAR else timeline()
            for instant in islice(_backwards(source, first, last), length):
                add(instant, outcome)

    if row.next_fire_at is not None and row.next_fire_at <= tx.now - OVERDUE_AFTER:
        add_between(row.next_fire_at, tx.now, "overdue")
    for due in fires:
        outcome = wording.outcome(due.state, due.reason)
        if due.state == State.SKIPPED:
            skipped.add(outcome)
        if due.until is not None and due.until > due.scheduled_for:
            if sum(instant > due.until for instant in outcomes) >= length:
                continue
            add(due.until, outcome)
            add_between(due.scheduled_for, due.until, outcome)
        add(due.scheduled_for, outcome)
    # A backfill has made up for a skipped instant, so the cell shows how that went.
    made_up = [run for run in backfills if outcomes.get(run.scheduled_for) in skipped]
    for run in made_up:
        outcomes.pop(run.scheduled_for, None)
    for run in made_up:
        add(run.scheduled_for, run.state)
    return [Cell(from_micros(at), outcomes[at]) for at in sorted(outcomes)[-length:]]


def _backwards(source: Schedule | Timeline, first: int, last: int) -> Iterator[int]:
    while (found := source.last(last)) is not None and found >= first:
        yield found
        last = found - 1
