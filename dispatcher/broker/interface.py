"""What the scheduler and workers need from a broker. RabbitMQ and the in-process one provide it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from dispatcher.common.errors import DispatcherError, InvalidInput


class BrokerUnavailable(DispatcherError):
    """The broker cannot be reached, or the link broke. Connect again, after a pause."""


class BrokerRefused(InvalidInput):
    """The broker refused because of a wrong password, virtual host, certificate or declaration."""


@dataclass(slots=True)
class Message:
    """`properties` holds AMQP basic properties by their usual names, `headers` among them."""

    exchange: str
    routing_key: str
    body: bytes
    properties: Mapping[str, Any]


@dataclass(slots=True)
class Delivery:
    message: Message
    tag: int
    redelivered: bool


@dataclass(frozen=True, slots=True)
class Unsent:
    """Why one message was not confirmed.

    - `unroutable`: its exchange is missing, or has no queue for it. It is in no queue.
    - `refused`: the broker nacked or rejected it, or it cannot be encoded. It is in no queue.
    - `unknown`: the link broke or the deadline passed, so it may be in a queue.
    """

    kind: Literal["unroutable", "refused", "unknown"]
    detail: str
    # The broker takes no messages during a memory or disk alarm.
    by_alarm: bool = False

    @classmethod
    def no_route(cls, exchange: str, routing_key: str) -> "Unsent":
        if exchange:
            return cls("unroutable", f"exchange {exchange!r} has no queue for key {routing_key!r}")
        return cls("unroutable", f"there is no queue {routing_key!r}")


@dataclass(frozen=True, slots=True)
class Queue:
    """A queue of ours. An exclusive one dies with its link; any other is durable."""

    name: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    exclusive: bool = False


@dataclass(frozen=True, slots=True)
class QueueStatus:
    ready: int
    consumers: int


def check_prefetch(prefetch: int) -> None:
    """AMQP reads 0 as no limit, which would let one consumer take a whole queue."""
    if not isinstance(prefetch, int) or not 1 <= prefetch <= 65_535:
        raise InvalidInput(f"prefetch is {prefetch!r}; use a whole number from 1 to 65535")


class Subscription(Protocol):
    """One consumer, on a channel of its own. Settling on a dead channel does nothing."""

    @property
    def is_active(self) -> bool:
        """False once cancelled, by us or by the broker, or once the channel or link is gone."""

    def ack(self, tags: Sequence[int]) -> None: ...

    def give_back(self, tags: Sequence[int]) -> None:
        """Requeue these deliveries. They may lose their place in the queue."""

    def reject(self, tags: Sequence[int]) -> None:
        """Send these deliveries to the queue's dead-letter queue."""

    def cancel(self) -> None:
        """Stop deliveries: none arrives after this returns. Earlier ones can still be settled."""

    def resume(self, prefetch: int) -> None:
        """Consume again after `cancel`, on the same channel, with a new prefetch."""

    def close(self) -> bool:
        """Close the channel, which requeues whatever is unsettled, in its order.

        Return whether the broker answered, which shows that it has had every ack.
        """


class Link(Protocol):
    """One connection, usable from any thread. It never reconnects: its owner makes a new one.

    A call that needs the broker's answer raises `BrokerUnavailable` when none comes in time.
    """

    @property
    def is_open(self) -> bool: ...

    @property
    def server_version(self) -> str: ...

    def declare_queue(self, queue: Queue) -> None: ...

    def declare_exchange(self, name: str, kind: Literal["fanout", "direct", "topic"]) -> None:
        """Declare a durable exchange."""

    def bind(self, queue: str, exchange: str, routing_key: str = "") -> None: ...

    def queue_status(self, name: str, is_ours: bool = True) -> QueueStatus | None:
        """Look without declaring. None means that the queue is missing.

        A queue that gives no count raises `BrokerUnavailable`, and never passes for empty. While
        its leader is slow, its consumers may go uncounted. Only in a queue that `is_ours` may a
        message be fetched and given back, to confirm a count.
        """

    def publish(
        self, messages: Sequence[Message], timeout: float = 10.0
    ) -> Callable[[], list[Unsent | None]]:
        """Start publishing these, in order and mandatory, and return a function that waits.

        It returns one entry for each message: None if confirmed and not returned. It never
        raises, and one bad message never fails the others. Several batches may be in flight.
        """

    def consume(
        self, queue: str, prefetch: int, on_deliveries: Callable[[list[Delivery]], None]
    ) -> Subscription:
        """Deliver what arrives, in order. The callback must not block, or wait on this link."""

    def close(self) -> None:
        """Flush acks and close, within a few seconds even if the broker is silent."""


class Broker(Protocol):
    @property
    def address(self) -> str:
        """The broker's address, with any password hidden."""

    def connect(self, name: str) -> Link:
        """Open a link, shown under `name` in the broker's management tools."""

    def leave_node(self) -> None:
        """If there is another address, break our links so that their owners connect there."""
