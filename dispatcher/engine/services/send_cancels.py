"""Tells live workers of cancel requests. A worker that starts later asks for them itself."""

from datetime import timedelta

from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import AT_ONCE, UNTIL_WOKEN, Service
from dispatcher.lifecycle.reports import EVERY_WORKER
from dispatcher.protocol.messages import Command
from dispatcher.store import runs
from dispatcher.store.run_row import Cancel
from dispatcher.store.store import Store

BATCH = 1000


class SendCancels(Service):
    def __init__(self, store: Store, control: ReconnectingLink) -> None:
        super().__init__()
        self._store = store
        self._control = control

    def step(self) -> timedelta:
        with self._store.read() as tx:
            asked = runs.unannounced_cancels(tx, BATCH)
        if not asked:
            return UNTIL_WOKEN
        # A crash between sending and marking repeats the command, which is harmless.
        self._control.command({EVERY_WORKER: [Command("stop", *each) for each in asked]})
        with self._store.work() as tx:
            rows = [run for run in runs.claim(tx, dict(asked)) if run.cancel == Cancel.ASKED]
            for run in rows:
                run.cancel = Cancel.ANNOUNCED
            runs.save(tx, rows)
        return AT_ONCE if rows else UNTIL_WOKEN
