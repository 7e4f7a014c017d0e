"""The subscription to one feed's or delay's queue."""

import time
from collections import deque
from collections.abc import Callable
from itertools import islice

from dispatcher.broker.interface import Delivery, Link, Subscription
from dispatcher.common.errors import InvalidInput
from dispatcher.engine.repeats import Repeats
from dispatcher.engine.service import log
from dispatcher.formats.delays import delay_name
from dispatcher.operations.incoming import Inlet
from dispatcher.protocol.topology import REPORT_DELIVERY_LIMIT, Namespace
from dispatcher.store.backlog import BATCH_BYTES

PREFETCH = 3000
# This is less, so that the next messages arrive while a batch is being stored.
BATCH = 1000
# Once this much has arrived, the rest goes back, and fewer are fetched for a while.
MOST_BYTES = 64 * 2**20
FEW = 8
FEW_FOR_SECONDS = 300.0
# Nothing tells a consumer that the exchange in front of its queue was deleted.
REDECLARE_SECONDS = 30.0


class InletReader:
    def __init__(self, inlet: Inlet, namespace: Namespace, on_arrival: Callable[[], None]) -> None:
        self.inlet = inlet
        self.queue = inlet.name if inlet.kind == "feed" else namespace.delayed(inlet.name)
        # A delivery stays here until it is stored.
        self.arrived: deque[Delivery] = deque()
        self.problem: str | None = None
        # It may take this many more messages before its job's backlog is counted again.
        self.room = 0
        self.is_full = False
        # This is None while acks may have been lost, until what was seen has been read.
        self.repeats: Repeats | None = None
        # The last subscription ended with every stored message acked, so none of them will return.
        self.has_acked_all = False
        self.subscribed_at = 0.0
        self._namespace = namespace
        self._on_arrival = on_arrival
        self._subscription: Subscription | None = None
        self._is_stopping = self._is_stream = False
        self._prefetch = self._bytes_in = self._bytes_out = 0
        self._few_until = self._declare_at = 0.0

    @property
    def is_active(self) -> bool:
        return self._subscription is not None and self._subscription.is_active

    def keep_open(self, link: Link) -> None:
        """Subscribe, unless that would be wrong. Raise `InvalidInput` with the reason then."""
        if self._is_stopping:
            return
        if self._subscription is not None and not self.is_active:
            self.close()
        self._prepare(link)
        if (status := link.queue_status(self.queue, is_ours=False)) is None:
            raise InvalidInput(f"there is no queue {self.queue!r}; declare it, or correct the name")
        if status.consumers > self.is_active:
            raise InvalidInput(
                f"queue {self.queue!r} has another consumer, which would lose messages to it; "
                "stop that one, or bind a queue of its own"
            )
        wanted = FEW if time.monotonic() < self._few_until else PREFETCH
        wanted = min(wanted, self.inlet.max_backlog or wanted)
        if self.is_active and (self.is_full or wanted != self._prefetch):
            self.stop()
            self.close_if_stopped()
        if self._subscription is None and not self.is_full:
            self._subscribe(link, wanted)

    def _prepare(self, link: Link) -> None:
        namespace, inlet = self._namespace, self.inlet
        if inlet.unknown:
            raise InvalidInput(f"it has options of a newer release: {', '.join(inlet.unknown)}")
        if self._is_stream:
            raise InvalidInput(
                f"queue {self.queue!r} is a stream, which keeps no place for its reader; "
                "bind a quorum queue to the same exchange, and name that"
            )
        if inlet.kind == "feed" and namespace.owns(inlet.name):
            raise InvalidInput("it names one of Dispatcher's own queues; name one of yours")
        if inlet.kind == "feed" or (self.is_active and time.monotonic() < self._declare_at):
            return
        if (exchange := delay_name(inlet.job)) in (namespace.heartbeats, namespace.commands):
            raise InvalidInput("its name is that of one of our own exchanges; choose another")
        # The queue comes first: until the binding exists, the exchange drops what it gets.
        link.declare_queue(namespace.durable_queue(self.queue, REPORT_DELIVERY_LIMIT))
        link.declare_exchange(exchange, "fanout")
        link.bind(self.queue, exchange)
        self._declare_at = time.monotonic() + REDECLARE_SECONDS

    def _subscribe(self, link: Link, prefetch: int) -> None:
        arrived = self.arrived = deque()
        self._prefetch, self._bytes_in, self._bytes_out = prefetch, 0, 0

        def on_deliveries(deliveries: list[Delivery]) -> None:
            if self._is_stopping:
                return
            # Only a delivery shows the type of somebody else's queue.
            headers = deliveries[0].message.properties.get("headers") or {}
            if self.inlet.kind == "feed" and "x-stream-offset" in headers:
                self._is_stream = True
                return
            arrived.extend(deliveries)
            self._bytes_in += sum(len(each.message.body) for each in deliveries)
            if self._bytes_in - self._bytes_out > MOST_BYTES and prefetch > FEW:
                self._few_until = time.monotonic() + FEW_FOR_SECONDS
                self.stop()
            self._on_arrival()

        self._subscription = link.consume(self.queue, prefetch, on_deliveries)
        self.subscribed_at = time.monotonic()

    def report(self, problem: str | None) -> None:
        if problem is not None and problem != self.problem:
            log.error("%s takes in no messages: %s", self.inlet.key, problem)
        self.problem = problem

    def wait_for_redeliveries(self) -> None:
        """They come first, and one key's must be judged together."""
        count = 0
        while self.arrived[-1].redelivered and count < len(self.arrived):
            count = len(self.arrived)
            time.sleep(0.1)

    def front(self) -> list[Delivery]:
        """Return the next deliveries to store. They stay until they are acked."""
        batch, size = [], 0
        for delivery in islice(self.arrived.copy(), BATCH):
            batch.append(delivery)
            if (size := size + len(delivery.message.body)) >= BATCH_BYTES:
                break
        return batch

    def ack(self, count: int) -> None:
        """Ack this many deliveries from the front."""
        stored = [self.arrived.popleft() for _ in range(count)]
        self._bytes_out += sum(len(each.message.body) for each in stored)
        if self._subscription is not None:
            self._subscription.ack([each.tag for each in stored])

    def stop(self) -> None:
        """Take no more. What has arrived is stored, as giving it back uses its delivery limit.

        Later deliveries go back when the channel closes. A cancel would change their order.
        """
        if self.is_active:
            self._is_stopping = True

    def close_if_stopped(self) -> None:
        if self._is_stopping and not self.arrived:
            self.close()

    def close(self) -> None:
        """Stop consuming. Unacked deliveries go back to the queue."""
        if self._subscription is not None and self._subscription.close() and self.repeats:
            self.has_acked_all = not self.repeats.any_among(self.arrived)
        self._subscription, self.arrived, self._is_stopping = None, deque(), False
        self.repeats = None
