"""Asks the broker what is left in each full job queue, to learn what workers have taken from it.

A worker that reports only its results, or whose reports are behind, is then still kept busy.
"""

from datetime import timedelta

from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import Service
from dispatcher.engine.windows import Windows
from dispatcher.store import windows
from dispatcher.store.store import Store

WHILE_CONSUMED = timedelta(milliseconds=100)
OTHERWISE = timedelta(milliseconds=500)


class MeasureQueues(Service):
    def __init__(self, store: Store, link: ReconnectingLink, shared: Windows) -> None:
        super().__init__()
        self._store = store
        self._link = link
        self._windows = shared

    def step(self) -> timedelta:
        before, unreported = self._windows.unreported, {}
        try:
            for queue in self._windows.full:
                # The store is read first, so that a publish in between can't pass for taken.
                with self._store.read() as tx:
                    queued = windows.count_queued(tx, queue)
                status = self._link.job_queue_statuses([queue]).get(queue)
                if status is not None and status.consumers:
                    unreported[queue] = max(0, queued - status.ready)
        finally:
            self._windows.unreported = unreported
        if any(count > before.get(queue, 0) for queue, count in unreported.items()):
            self.after_work()
        return WHILE_CONSUMED if unreported else OTHERWISE
