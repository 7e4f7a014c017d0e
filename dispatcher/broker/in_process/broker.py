"""The in-process broker's links and subscriptions, which act on one shared `State`."""

import copy
import time
from collections.abc import Callable, Sequence
from typing import Literal

from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.in_process.queues import Consumer, MemoryQueue, Stored
from dispatcher.broker.in_process.routing import Exchange
from dispatcher.broker.in_process.state import State
from dispatcher.broker.interface import (
    BrokerRefused,
    BrokerUnavailable,
    Delivery,
    Link,
    Message,
    Queue,
    QueueStatus,
    Subscription,
    Unsent,
    check_prefetch,
)
from dispatcher.broker.properties import check_name, check_properties
from dispatcher.common.errors import InvalidInput, short_repr


class InProcessBroker:
    """A thread-safe broker with no thread. The call that allows a delivery also makes it.

    `clock` gives the seconds by which messages expire.
    """

    address = EMBEDDED

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._state = State(clock)

    def connect(self, name: str) -> Link:
        return InProcessLink(self._state)

    def leave_node(self) -> None:
        """Do nothing, since there is no other node."""


class InProcessLink:
    server_version = EMBEDDED

    def __init__(self, state: State) -> None:
        self.is_open = True
        self._state = state
        self._consumers: list[Consumer] = []

    def declare_queue(self, queue: Queue) -> None:
        state = self._state
        with state.lock:
            existing = self._find(queue.name)
            if existing is None:
                owner = self if queue.exclusive else None
                state.queues[queue.name] = MemoryQueue(queue, owner, state.clock, state.dead_letter)
            elif existing.declared != queue:
                raise BrokerRefused(f"queue {short_repr(queue.name)} exists with other settings")

    def declare_exchange(self, name: str, kind: Literal["fanout", "direct", "topic"]) -> None:
        with self._state.lock:
            self._check_open()
            if self._state.exchanges.setdefault(name, Exchange(kind)).kind != kind:
                raise BrokerRefused(f"exchange {short_repr(name)} exists, and is not {kind}")

    def bind(self, queue: str, exchange: str, routing_key: str = "") -> None:
        with self._state.lock:
            self._require(queue)
            if exchange not in self._state.exchanges:
                raise BrokerUnavailable(f"there is no exchange {short_repr(exchange)} to bind to")
            self._state.exchanges[exchange].bindings.add((queue, routing_key))

    def queue_status(self, name: str, is_ours: bool = True) -> QueueStatus | None:
        with self._state.change():
            if queue := self._find(name):
                queue.expire()
                return QueueStatus(len(queue.ready), len(queue.consumers))
            return None

    def publish(
        self, messages: Sequence[Message], timeout: float = 10.0
    ) -> Callable[[], list[Unsent | None]]:
        copies = [_checked_copy(message) for message in messages]
        outcomes: list[Unsent | None] = [Unsent("unknown", "the link is closed")] * len(copies)
        with self._state.change():
            if self.is_open:
                route = self._state.route
                outcomes = [each if isinstance(each, Unsent) else route(each) for each in copies]
        return lambda: outcomes

    def consume(
        self, queue: str, prefetch: int, on_deliveries: Callable[[list[Delivery]], None]
    ) -> Subscription:
        with self._state.lock:
            consumer = Consumer(self._require(queue), on_deliveries)
            self._consumers = [*(each for each in self._consumers if not each.is_closed), consumer]
        subscription = InProcessSubscription(self._state, consumer)
        subscription.resume(prefetch)
        return subscription

    def close(self) -> None:
        state = self._state
        with state.change():
            self.is_open = False
            for consumer in self._consumers:
                state.close_consumer(consumer)
            for name in [name for name, queue in state.queues.items() if queue.owner is self]:
                state.delete_queue(name)
        for consumer in self._consumers:
            state.wait_for_callback(consumer)

    def _check_open(self) -> None:
        if not self.is_open:
            raise BrokerUnavailable("the link to the embedded broker is closed")

    def _find(self, name: str) -> MemoryQueue | None:
        self._check_open()
        queue = self._state.queues.get(name)
        if queue and queue.owner not in (None, self):
            raise BrokerUnavailable(f"queue {short_repr(name)} is exclusive to another link")
        return queue

    def _require(self, name: str) -> MemoryQueue:
        if queue := self._find(name):
            return queue
        raise BrokerUnavailable(f"there is no queue {short_repr(name)}")


class InProcessSubscription:
    def __init__(self, state: State, consumer: Consumer) -> None:
        self._state = state
        self._queue = consumer.queue
        self._consumer = consumer

    @property
    def is_active(self) -> bool:
        with self._state.lock:
            return self._consumer in self._queue.consumers

    def ack(self, tags: Sequence[int]) -> None:
        with self._state.change():
            self._take(tags)

    def give_back(self, tags: Sequence[int]) -> None:
        with self._state.change():
            self._queue.requeue(self._take(tags))

    def reject(self, tags: Sequence[int]) -> None:
        with self._state.change():
            self._queue.discard(self._take(tags), "rejected")

    def cancel(self) -> None:
        with self._state.change():
            self._state.stop_consumer(self._consumer)
        self._state.wait_for_callback(self._consumer)

    def resume(self, prefetch: int) -> None:
        check_prefetch(prefetch)
        name = self._queue.declared.name
        with self._state.change():
            if self._consumer.is_closed or self._state.queues.get(name) is not self._queue:
                raise BrokerUnavailable(f"the subscription to queue {short_repr(name)} has ended")
            self._state.stop_consumer(self._consumer)
            self._consumer.prefetch = prefetch
            self._consumer.counted.clear()
            self._queue.consumers.append(self._consumer)

    def close(self) -> bool:
        with self._state.change():
            was_open = not self._consumer.is_closed
            self._state.close_consumer(self._consumer)
        self._state.wait_for_callback(self._consumer)
        return was_open

    def _take(self, tags: Sequence[int]) -> list[Stored]:
        self._state.touch(self._queue)
        self._consumer.counted.difference_update(tags)
        unsettled = self._consumer.unsettled
        return [unsettled.pop(tag) for tag in sorted(tags) if tag in unsettled]


def _checked_copy(message: Message) -> Message | Unsent:
    """Refuse what RabbitMQ would. Copy the rest, since the publisher could change it later."""
    try:
        check_name(message.exchange, "exchange")
        check_name(message.routing_key, "routing key")
        check_properties(message.properties)
    except InvalidInput as error:
        return Unsent("refused", str(error))
    if not isinstance(message.body, bytes):
        return Unsent("refused", f"the body is {type(message.body).__name__}; use bytes")
    properties = {name: value for name, value in message.properties.items() if value is not None}
    if "headers" in properties:
        properties["headers"] = copy.deepcopy(properties["headers"])
    return Message(message.exchange, message.routing_key, message.body, properties)
