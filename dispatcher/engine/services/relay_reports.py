"""Moves what is in the reports queue to the results queue, which the collector reads.

Heartbeats and markers wait in the reports queue while no scheduler can apply them, so they take no
room from results. Once relayed, a marker is behind everything that came before it in either queue.
Reports come this way too, if their job message is of release 0.1 or they were dead-lettered.
"""

from collections.abc import Callable
from datetime import timedelta

from dispatcher.broker.interface import BrokerUnavailable, Message
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.queue_reader import QueueReader
from dispatcher.engine.service import AT_ONCE, IDLE, Service

# The collector reads no others. With its expiration, a heartbeat could be dead-lettered to us.
_KEPT_PROPERTIES = ("content_type", "correlation_id", "reply_to")


class RelayReports(Service):
    def __init__(self, connection: ReconnectingLink, is_store_usable: Callable[[], bool]) -> None:
        super().__init__()
        self._connection = connection
        self._is_store_usable = is_store_usable
        self._reader = QueueReader(connection, self.wakeup.set)

    def step(self) -> timedelta:
        if not self._is_store_usable():
            self._reader.close()
            return IDLE
        subscription = self._reader.subscribe(self._connection.reports_queue)
        arrived = self._reader.arrived
        if not arrived:
            return IDLE
        link, queue = self._connection.link(), self._connection.results_queue
        batch = [arrived.popleft() for _ in range(len(arrived))]
        outcomes = link.publish([_copy(each.message, queue) for each in batch])()
        failed = {each.tag: unsent for each, unsent in zip(batch, outcomes, strict=True) if unsent}
        # A crash before the ack repeats a report, which is harmless.
        subscription.ack([each.tag for each in batch if each.tag not in failed])
        arrived.extendleft(each for each in reversed(batch) if each.tag in failed)
        for unsent in failed.values():
            raise BrokerUnavailable(f"queue {queue!r} did not take a message: {unsent.detail}")
        return AT_ONCE


def _copy(message: Message, queue: str) -> Message:
    kept = {name: value for name, value in message.properties.items() if name in _KEPT_PROPERTIES}
    return Message("", queue, message.body, kept | {"delivery_mode": 2})
