"""Repairs the timers, ranges and triggers written while the clock was ahead, once it is right."""

from datetime import timedelta

from dispatcher.common.times import from_micros, to_micros
from dispatcher.common.values import describe_error
from dispatcher.definitions.job import LONGEST_LEASE
from dispatcher.engine.service import AT_ONCE, Service, log
from dispatcher.lifecycle.defined_ahead import bring_back, find_jump
from dispatcher.lifecycle.firing import CLOCK_TOLERANCE, UNSCHEDULED, set_next_fire, timeline_for
from dispatcher.store import finished_runs, lanes, leases, triggers, waiting_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import RunRow
from dispatcher.store.store import Store

BATCH = 500


class RepairClock(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        # The log keeps its entries from ahead, so this saves going over their triggers again.
        self._mended_up_to: str | None = None

    def step(self) -> timedelta:
        with self._store.work() as tx:
            horizon = tx.now + to_micros(LONGEST_LEASE) * 9
            leases.reset_future_timers(tx, horizon)
            waiting_runs.reset_future_timers(tx, horizon)
            lanes.reset_future_timers(tx, horizon)
            ranges = finished_runs.claim_ranges_ahead(tx, tx.now + CLOCK_TOLERANCE, BATCH)
            reopened_count = _reopen_ranges(tx, ranges)
            jump = None if reopened_count else find_jump(tx)
            if jump and jump.last_change != self._mended_up_to:
                reopened_count = bring_back(tx, jump)
        if jump:
            self._mended_up_to = jump.last_change
        if reopened_count:
            log.warning("the clock was ahead; %d triggers go on from the present", reopened_count)
        return AT_ONCE if reopened_count else timedelta(seconds=5)


def _reopen_ranges(tx: Transaction, ranges: list[RunRow]) -> int:
    """Reopen skipped instants that are in the future. Instants that ran are never repeated."""
    reopened_count = 0
    for row in triggers.lock(tx, {each.trigger for each in ranges if each.trigger}):
        own = [each for each in ranges if each.trigger == row.key]
        try:
            timeline = timeline_for(tx, row)
        except Exception as error:
            log.error("trigger %r cannot be repaired: %s", row.key, describe_error(error))
            continue
        for each in own:
            if each.scheduled_for <= tx.now:
                first, now = from_micros(each.scheduled_for), from_micros(tx.now)
                each.until = to_micros(timeline.schedule.last_between(first, now) or first)
        finished_runs.shorten_ranges(tx, [each for each in own if each.scheduled_for <= tx.now])
        finished_runs.delete(tx, [each.id for each in own if each.scheduled_for > tx.now])
        if row.cursor_at != UNSCHEDULED:
            reopened = max(tx.now, min(each.scheduled_for for each in own) - 1)
            row.cursor_at = min(row.cursor_at, reopened)
            set_next_fire(row, timeline)
            triggers.save_progress(tx, [row])
        reopened_count += 1
    return reopened_count
