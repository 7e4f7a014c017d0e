"""Applies the options and triggers that workers announce."""

from datetime import timedelta

from dispatcher.engine.other_stores import OtherStores
from dispatcher.engine.service import AT_ONCE, IDLE, OUTAGES, Service, log
from dispatcher.operations.apply.declare import adopt
from dispatcher.operations.apply.standing import Standing
from dispatcher.store import declarations
from dispatcher.store.queries.definitions import recent_changes
from dispatcher.store.store import Store

AFTER_A_FAULT = timedelta(minutes=1)


class ApplyDeclarations(Service):
    def __init__(self, store: Store, other_stores: OtherStores) -> None:
        super().__init__()
        self._store = store
        self._other_stores = other_stores
        # What the last decision depended on. While that stays the same, there is nothing to do.
        self._decided_on: object = None

    def step(self) -> timedelta:
        try:
            return self._apply()
        except OUTAGES:
            raise
        except Exception:
            # What a worker announces must not be able to stop the scheduler.
            log.exception("workers' declarations could not be applied")
            return AFTER_A_FAULT

    def _apply(self) -> timedelta:
        elsewhere = self._other_stores.elsewhere
        with self._store.read() as tx:
            if not (workers := declarations.announcers(tx)):
                self._decided_on = None
                return IDLE
            known = declarations.known(tx, {worker.digest for worker in workers})
            # Another definition may be what a declaration was waiting for.
            facts = (workers, known, elsewhere, recent_changes(tx, None, 1, None))
            if facts == self._decided_on:
                return IDLE
            has_work = bool(Standing(tx, workers, elsewhere=elsewhere).changes)
        changes = []
        if has_work:
            with self._store.work() as tx:
                changes = list(adopt(tx, elsewhere=elsewhere).changes)
        self._decided_on = facts
        for change in changes:
            log.info("%s %s %r, as workers declare", change.action, change.kind, change.key)
        return AT_ONCE if changes else IDLE
