"""Claims due triggers, advances their cursors and writes their runs, in one transaction."""

import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from dispatcher.common.times import SECOND
from dispatcher.common.values import describe_error
from dispatcher.definitions.stored import TooNew
from dispatcher.engine.publish_handoff import Batch, Handoff, lease_what_fits
from dispatcher.engine.service import AT_ONCE, OUTAGES, Service, bisect_failures, log
from dispatcher.engine.windows import Windows
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.firing import Firing, set_aside, timeline_for
from dispatcher.store import triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.store import Store
from dispatcher.store.triggers import TriggerRow

BATCH = 500
# A burst goes a tenth faster in larger batches. They follow a full one that was quick and small.
LARGE_BATCH = 2000
QUICK_SECONDS = 0.25
SMALL_BYTES = 1024 * 1024
# No timer says that an older scheduler has set a trigger aside, so we look this often.
LOOK_AGAIN = timedelta(seconds=1.5)


class FireTriggers(Service):
    def __init__(self, store: Store, handoff: Handoff, windows: Windows) -> None:
        super().__init__()
        self._store = store
        self._handoff = handoff
        self._windows = windows
        self._limit = BATCH
        self._looked_at = 0
        self._logged: set[str] = set()

    def step(self) -> timedelta:
        due: list[TriggerRow] = []
        windows = self._windows if self._handoff.has_room() else None
        limit, self._limit, began = self._limit, BATCH, time.monotonic()
        try:
            with self._store.work() as tx:
                self._take_over_from_older_schedulers(tx)
                due = triggers.claim_due(tx, limit)
                batch = _fire(tx, due, windows)
        except OUTAGES:
            raise
        except Exception:
            if not due:
                raise
            bisect_failures([row.key for row in due], self._fire_these, self._set_aside)
        else:
            if batch is not None:
                self._handoff.put(batch)
            self._log_too_new(due)
        if len(due) == limit:
            is_small = sum(len(row.data) for row in due) < SMALL_BYTES
            if is_small and time.monotonic() - began < QUICK_SECONDS:
                self._limit = LARGE_BATCH
            return AT_ONCE
        if due:
            # This was probably the last batch. Looking again now would only slow its publishing.
            self.after_work()
        return LOOK_AGAIN

    def _take_over_from_older_schedulers(self, tx: Transaction) -> None:
        """Wake the triggers that were too new for another scheduler, if we can read them."""
        if abs(tx.now - self._looked_at) < SECOND:
            return
        self._looked_at = tx.now
        for row in triggers.sample_too_new(tx):
            with suppress(ValueError, KeyError):
                timeline_for(tx, row)
                triggers.wake_alike(tx, row)

    def _log_too_new(self, rows: Sequence[TriggerRow]) -> None:
        for row in rows:
            if row.error and row.error.startswith(TooNew.PREFIX) and row.error not in self._logged:
                self._logged.add(row.error)
                log.warning("trigger %r and any like it are set aside: %s", row.key, row.error)

    def _fire_these(self, keys: Sequence[str]) -> None:
        with self._store.work() as tx:
            _fire(tx, triggers.claim(tx, keys), None)

    def _set_aside(self, key: str, error: Exception) -> None:
        log.error("trigger %r is set aside for a minute: %s", key, describe_error(error))
        with self._store.work() as tx:
            rows = triggers.claim(tx, [key])
            for row in rows:
                set_aside(row, describe_error(error), tx.now)
            triggers.save_progress(tx, rows)


def _fire(tx: Transaction, due: list[TriggerRow], windows: Windows | None) -> Batch | None:
    """Write the runs. Given `windows`, lease for publishing those that fit, and return them."""
    if not due:
        return None
    changes = ChangeSet(tx)
    triggers.save_progress(tx, Firing(changes, due).settle())
    options = lease_what_fits(changes, changes.new_runs, windows) if windows else {}
    leased = [run for run in changes.write() if run.sends]
    return Batch(leased, options, tx.now) if leased else None
