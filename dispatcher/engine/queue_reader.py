"""Keeps a subscription to one queue, and gathers what arrives."""

from collections import deque
from collections.abc import Callable

from dispatcher.broker.interface import Delivery, Subscription
from dispatcher.engine.broker_links import ReconnectingLink

PREFETCH = 256


class QueueReader:
    def __init__(self, connection: ReconnectingLink, on_arrival: Callable[[], None]) -> None:
        self.arrived: deque[Delivery] = deque()
        self._connection = connection
        self._on_arrival = on_arrival
        self._subscription: Subscription | None = None

    def subscribe(self, queue: str) -> Subscription:
        """Return the subscription. If it has ended, forget its deliveries and make a new one."""
        if self._subscription is not None:
            if self._subscription.is_active:
                return self._subscription
            # The broker redelivers what was unacked, and a new link declares the queue again.
            self._subscription = None
            self._connection.close()
        arrived = self.arrived = deque()

        def on_deliveries(deliveries: list[Delivery]) -> None:
            arrived.extend(deliveries)
            self._on_arrival()

        try:
            self._subscription = self._connection.link().consume(queue, PREFETCH, on_deliveries)
        except BaseException:
            self._connection.close()
            raise
        return self._subscription

    def close(self) -> None:
        if self._subscription is not None:
            self._subscription.close()
            self._subscription = None
