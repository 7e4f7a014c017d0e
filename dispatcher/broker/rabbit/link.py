"""The broker interface over RabbitMQ."""

import logging
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from dispatcher.broker.addresses import parse_addresses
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
)
from dispatcher.broker.properties import check_name
from dispatcher.broker.rabbit.connection import Connection
from dispatcher.broker.rabbit.failures import request_failure
from dispatcher.broker.rabbit.parameters import parameters_for
from dispatcher.broker.rabbit.publisher import Publisher
from dispatcher.broker.rabbit.queue_counter import QueueCounter
from dispatcher.broker.rabbit.requests import Request, ask
from dispatcher.broker.rabbit.subscription import RabbitSubscription
from dispatcher.common.errors import short_repr

log = logging.getLogger("dispatcher.broker")

FLUSH_TIMEOUT = 1.0


class RabbitBroker:
    """RabbitMQ at one or more URLs, which are tried in turn from the one that last worked."""

    def __init__(self, url: str) -> None:
        self._nodes = [(parameters_for(each), each.redacted) for each in parse_addresses(url)]
        self.address = ",".join(address for _, address in self._nodes)
        self._first = 0
        self._lock = threading.Lock()
        self._connections: list[Connection] = []
        # pika logs several tracebacks for each failure that we report in a line.
        if (pika_log := logging.getLogger("pika")).level == logging.NOTSET:
            pika_log.setLevel(logging.CRITICAL)

    def connect(self, name: str) -> Link:
        failures: list[Exception] = []
        first = self._first
        for step in range(len(self._nodes)):
            index = (first + step) % len(self._nodes)
            connect = partial(Connection, *self._nodes[index])
            try:
                connection = connect(name)
            except (BrokerRefused, BrokerUnavailable) as failure:
                failures.append(failure)
            else:
                with self._lock:
                    self._first = index
                    self._connections = [*self._open_connections(), connection]
                return RabbitLink(
                    connection, QueueCounter(connection, partial(connect, f"{name} count"))
                )
        # A refusal is final only if every node refused. One that is down may accept us later.
        is_final = all(isinstance(failure, BrokerRefused) for failure in failures)
        raise (BrokerRefused if is_final else BrokerUnavailable)("; ".join(map(str, failures)))

    def leave_node(self) -> None:
        with self._lock:
            connections = self._open_connections()
            # A memory or disk alarm blocks every node of a cluster, so moving would not help.
            if len(self._nodes) == 1 or any(each.blocked_by for each in connections):
                return
            self._first = (self._first + 1) % len(self._nodes)
        for address in {each.address for each in connections}:
            log.warning("the broker at %s is not taking our messages; trying the next", address)
        for connection in connections:
            connection.abandon(ConnectionError("it was left for the next address"))

    def _open_connections(self) -> list[Connection]:
        return [each for each in self._connections if each.ended_by is None]


class RabbitLink:
    def __init__(self, connection: Connection, counter: QueueCounter) -> None:
        self.server_version = connection.server_version
        self._connection = connection
        self._counter = counter
        self._publisher = Publisher(connection)

    @property
    def is_open(self) -> bool:
        return self._connection.ended_by is None

    def declare_queue(self, queue: Queue) -> None:
        # A virtual host's default type may be one that can't be exclusive.
        arguments = {"x-queue-type": "classic"} if queue.exclusive else {}
        self._require(
            f"declare queue {short_repr(queue.name)}",
            lambda channel, done: channel.queue_declare(
                queue.name,
                durable=not queue.exclusive,
                exclusive=queue.exclusive,
                arguments={**arguments, **queue.arguments},
                callback=done,
            ),
        )

    def declare_exchange(self, name: str, kind: Literal["fanout", "direct", "topic"]) -> None:
        self._require(
            f"declare exchange {short_repr(name)}",
            lambda channel, done: channel.exchange_declare(name, kind, durable=True, callback=done),
        )

    def bind(self, queue: str, exchange: str, routing_key: str = "") -> None:
        self._require(
            f"bind queue {short_repr(queue)} to {short_repr(exchange)}",
            lambda channel, done: channel.queue_bind(queue, exchange, routing_key, callback=done),
        )

    def queue_status(self, name: str, is_ours: bool = True) -> QueueStatus | None:
        return self._counter.status(name) if is_ours else self._counter.prompt_status(name)

    def publish(
        self, messages: Sequence[Message], timeout: float = 10.0
    ) -> Callable[[], list[Unsent | None]]:
        return self._publisher.publish(messages, timeout)

    def consume(
        self, queue: str, prefetch: int, on_deliveries: Callable[[list[Delivery]], None]
    ) -> Subscription:
        check_name(queue, "queue")
        subscription = RabbitSubscription(self._connection, queue, on_deliveries)
        subscription.resume(prefetch)
        return subscription

    def close(self) -> None:
        if self.is_open and not self._connection.is_own_thread:
            self._publisher.flush(FLUSH_TIMEOUT)
        self._connection.close()
        self._counter.close()

    def _require(self, action: str, request: Request) -> None:
        if error := ask(self._connection, request).error:
            raise request_failure(error, action)
