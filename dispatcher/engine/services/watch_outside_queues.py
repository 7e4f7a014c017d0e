"""Counts the messages and consumers of other people's queues that definitions name."""

from collections.abc import Mapping
from datetime import timedelta

from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import IDLE, Service
from dispatcher.store import jobs
from dispatcher.store.named_options import feeds
from dispatcher.store.queries.definitions import recent_changes
from dispatcher.store.store import Store

MOST_QUEUES = 200
EVERY_SECONDS = 5.0


class WatchOutsideQueues(Service):
    def __init__(self, store: Store, connection: ReconnectingLink) -> None:
        super().__init__()
        # The scheduler's heartbeat stores this. Each queue has one job that publishes to it, or
        # None for a feed's, and then its messages and consumers, which are None if it is missing.
        self.statuses: Mapping[str, tuple[str | None, int | None, int | None]] = {}
        self._store = store
        self._connection = connection
        self._monotonic = store.monotonic
        self._named: dict[str, str | None] = {}
        self._last_change: object = ()
        self._counted_at = float("-inf")

    def step(self) -> timedelta:
        if self._monotonic() - self._counted_at < EVERY_SECONDS:
            return IDLE
        with self._store.read() as tx:
            if (last_change := recent_changes(tx, None, 1)) != self._last_change:
                self._named = dict.fromkeys(row.key for row in feeds.every(tx, MOST_QUEUES))
                for key, job in jobs.publishing(tx).items():
                    if job.publish and job.publish.queue and len(self._named) < MOST_QUEUES:
                        self._named.setdefault(job.publish.queue, key)
                self._last_change = last_change
        statuses = {}
        for queue, publisher in self._named.items():
            link = self._connection.link()
            try:
                status = link.queue_status(queue, is_ours=False)
            except (BrokerRefused, BrokerUnavailable):
                # Our login may have no right to look, and that says nothing about the queue.
                continue
            statuses[queue] = (
                (publisher, status.ready, status.consumers) if status else (publisher, None, None)
            )
        self.statuses, self._counted_at = statuses, self._monotonic()
        return IDLE
