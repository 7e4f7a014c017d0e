"""All that the in-process broker holds, and how a change to it leads to deliveries."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dispatcher.broker.in_process.queues import Consumer, MemoryQueue
from dispatcher.broker.in_process.routing import Exchange
from dispatcher.broker.interface import Message, Queue, Unsent

log = logging.getLogger("dispatcher.broker")

CALLBACK_TIMEOUT = 2.0


class State:
    """Hold `lock` to read, and use `change` to write."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self.clock = clock
        self.lock = threading.Condition()
        self.queues: dict[str, MemoryQueue] = {}
        self.exchanges = {f"amq.{kind}": Exchange(kind) for kind in ("direct", "fanout", "topic")}
        self._touched: dict[MemoryQueue, None] = {}

    @contextmanager
    def change(self) -> Iterator[None]:
        """Hold the lock for a block. Then release it, and deliver from the queues it touched."""
        with self.lock:
            yield
            touched = self._take_touched()
        for queue in touched:
            touched.extend(self._deliver(queue))

    def touch(self, queue: MemoryQueue) -> None:
        self._touched[queue] = None

    def route(self, message: Message) -> Unsent | None:
        exchange = self.exchanges.get(message.exchange)
        if message.exchange and exchange is None:
            return Unsent("unroutable", f"no exchange {message.exchange!r}")
        names = exchange.route(message.routing_key) if exchange else [message.routing_key]
        queues = [self.queues[name] for name in names if name in self.queues]
        if not queues:
            return Unsent.no_route(message.exchange, message.routing_key)
        outcome = None
        for queue in queues:
            self.touch(queue)
            if not queue.put(message):
                outcome = Unsent("refused", f"queue {queue.declared.name!r} is full")
        return outcome

    def dead_letter(self, queue: Queue, message: Message, reason: str) -> None:
        if (exchange := queue.arguments.get("x-dead-letter-exchange")) is None:
            return
        death = {"queue": queue.name, "reason": reason}
        headers = {**message.properties.get("headers", {}), "x-death": [death]}
        properties = {**message.properties, "headers": headers}
        properties.pop("expiration", None)
        key = queue.arguments.get("x-dead-letter-routing-key", message.routing_key)
        self.route(Message(exchange, key, message.body, properties))

    def delete_queue(self, name: str) -> None:
        if queue := self.queues.pop(name, None):
            queue.consumers.clear()
            queue.ready.clear()
            for exchange in self.exchanges.values():
                exchange.bindings = {pair for pair in exchange.bindings if pair[0] != name}

    def stop_consumer(self, consumer: Consumer) -> None:
        if consumer in consumer.queue.consumers:
            consumer.queue.consumers.remove(consumer)
        self.touch(consumer.queue)

    def close_consumer(self, consumer: Consumer) -> None:
        self.stop_consumer(consumer)
        consumer.is_closed = True
        held, consumer.unsettled = consumer.unsettled, {}
        consumer.queue.requeue(held.values())

    def wait_for_callback(self, consumer: Consumer) -> None:
        """Wait for a delivery that another thread has begun, so that none arrives afterwards."""
        queue = consumer.queue
        with self.lock:
            if queue.delivering_thread != threading.get_ident():
                self.lock.wait_for(lambda: queue.delivering_to is not consumer, CALLBACK_TIMEOUT)

    def _take_touched(self) -> list[MemoryQueue]:
        touched = list(self._touched)
        self._touched.clear()
        return touched

    def _deliver(self, queue: MemoryQueue) -> list[MemoryQueue]:
        """Deliver as much as possible, and return the queues that dead letters went to."""
        touched: list[MemoryQueue] = []
        while True:
            with self.lock:
                # One thread delivers at a time, to keep the order. That thread will deliver what we
                # added, even if it is this same thread, further up the stack.
                if queue.delivering_thread is not None:
                    return touched
                due = queue.next_deliveries()
                touched += self._take_touched()
                if due is None:
                    return touched
                consumer, deliveries = due
                queue.delivering_thread, queue.delivering_to = threading.get_ident(), consumer
            try:
                consumer.on_deliveries(deliveries)
            except Exception:
                name = queue.declared.name
                log.exception("the consumer of queue %r failed; its messages go back", name)
                with self.lock:
                    self.close_consumer(consumer)
            finally:
                with self.lock:
                    queue.delivering_thread = queue.delivering_to = None
                    self.lock.notify_all()
