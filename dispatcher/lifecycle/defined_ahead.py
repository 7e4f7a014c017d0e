"""Brings back the triggers that were defined or edited while the clock was ahead.

To one trigger, a clock that was put right looks just like one that has wrongly gone back, and
mending it then would invent fires. The rest of the store tells them apart: a clock that jumped
ahead leaves records before the present, then a long gap, and then a short stretch of records.
"""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from dispatcher.common.chunks import chunks
from dispatcher.common.times import SECOND
from dispatcher.definitions.trigger import anchor, stored_schedule
from dispatcher.lifecycle.firing import CLOCK_TOLERANCE, set_next_fire, timeline_for
from dispatcher.store import clock_jumps, triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.triggers import TriggerRow

BATCH = 500
# A store that was made while the clock was ahead has no earlier records. Applying a trigger again
# stands in for them, but only up to this gap: applications also apply when they start in 1970.
LONGEST_VOUCHED_GAP = 7 * 24 * 3600 * SECOND


class Jump(NamedTuple):
    # A trigger that has come further than this has lived too long there to be put back.
    reach: int
    # This stays the same until something else is defined ahead of the clock.
    last_change: str


def find_jump(tx: Transaction, is_vouched_for: bool = False) -> Jump | None:
    horizon = tx.now + CLOCK_TOLERANCE
    found = clock_jumps.records(tx, horizon)
    # Only its record keeps an instant that ran from running again.
    if found is None or found.pruned_before > tx.now:
        return None
    gap = found.first_ahead_at - tx.now
    if found.first_at < horizon or (is_vouched_for and gap <= LONGEST_VOUCHED_GAP):
        return Jump(found.first_ahead_at + gap, found.last_change_ahead)
    return None


def bring_back(tx: Transaction, jump: Jump, only: Collection[str] | None = None) -> int:
    """Have the triggers go on as if they had been defined now. Return how many there were."""
    horizon, count = tx.now + CLOCK_TOLERANCE, 0
    changed = clock_jumps.triggers_changed_after(tx, horizon)
    keys = sorted(key for key in changed if only is None or key in only)
    for some in chunks(keys, BATCH):
        mended = []
        for row in triggers.lock(tx, some):
            if horizon < max(row.cursor_at, row.anchored_at) < jump.reach:
                # One that cannot be read or searched stays as it is.
                with suppress(ValueError, KeyError):
                    mended += _from_now(tx, row)
        triggers.put(tx, mended)
        count += len(mended)
    return count


def _from_now(tx: Transaction, row: TriggerRow) -> list[TriggerRow]:
    schedule = stored_schedule(row.anchored)
    # Starting again would exceed the number of fires that it was given.
    if (schedule.count or schedule.kind == "at") and schedule.last(row.cursor_at) is not None:
        return []
    row = replace(row, cursor_at=min(row.cursor_at, tx.now))
    if row.anchored_at > tx.now:
        row.anchored, row.anchored_at = anchor(row.schedule, tx.now), tx.now
    set_next_fire(row, timeline_for(tx, row))
    return [row]
