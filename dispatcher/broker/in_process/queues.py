"""One in-process queue and its consumers. `State.lock` guards all of this."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from dispatcher.broker.interface import Delivery, Message, Queue

# As on RabbitMQ 4.3, whose quorum queues are the first with strict priorities.
QUORUM_MAX_PRIORITY = 31
QUORUM_DEFAULT_PRIORITY = 4


@dataclass(slots=True)
class Stored:
    message: Message
    place: tuple[int, int]
    expires_at: float
    returns: int = 0


@dataclass(slots=True, eq=False)
class Consumer:
    queue: "MemoryQueue"
    on_deliveries: Callable[[list[Delivery]], None]
    is_closed: bool = False
    last_tag: int = 0
    unsettled: dict[int, Stored] = field(default_factory=dict)
    prefetch: int = 0
    # A prefetch counts only what was delivered since consuming last began.
    counted: set[int] = field(default_factory=set)

    @property
    def room(self) -> int:
        return self.prefetch - len(self.counted)


class MemoryQueue:
    def __init__(
        self,
        declared: Queue,
        owner: object,
        clock: Callable[[], float],
        dead_letter: Callable[[Queue, Message, str], None],
    ) -> None:
        self.declared = declared
        self.owner = owner
        self.consumers: list[Consumer] = []
        self.ready: list[tuple[tuple[int, int], Stored]] = []
        self.delivering_thread: int | None = None
        self.delivering_to: Consumer | None = None
        self._arguments = declared.arguments
        self._clock = clock
        self._dead_letter = dead_letter
        self._sequence = itertools.count()

    def put(self, message: Message) -> bool:
        """Return False if the queue is full and refuses."""
        self.expire()
        limit = self._arguments.get("x-max-length", math.inf)
        if len(self.ready) >= limit and self._arguments.get("x-overflow") == "reject-publish":
            return False
        lifetime = float(message.properties.get("expiration", math.inf))
        place = (-self._priority(message), next(self._sequence))
        heapq.heappush(self.ready, (place, Stored(message, place, self._clock() + lifetime / 1000)))
        return True

    def requeue(self, returned: Iterable[Stored]) -> None:
        for stored in returned:
            stored.returns += 1
            if stored.returns > self._arguments.get("x-delivery-limit", math.inf):
                self.discard([stored], "delivery_limit")
            else:
                heapq.heappush(self.ready, (stored.place, stored))

    def discard(self, dead: Iterable[Stored], reason: str) -> None:
        for stored in dead:
            self._dead_letter(self.declared, stored.message, reason)

    def expire(self) -> None:
        """Discard expired messages. Like RabbitMQ, look only at the head of the queue."""
        while self.ready and self.ready[0][1].expires_at < self._clock():
            self.discard([heapq.heappop(self.ready)[1]], "expired")

    def next_deliveries(self) -> tuple[Consumer, list[Delivery]] | None:
        """Give the next consumer in turn its share of what is ready."""
        is_single = self._arguments.get("x-single-active-consumer")
        able = [each for each in self.consumers[: 1 if is_single else None] if each.room > 0]
        self.expire()
        if not able or not self.ready:
            return None
        consumer = able[0]
        if not is_single:
            self.consumers.remove(consumer)
            self.consumers.append(consumer)
        share = min(consumer.room, math.ceil(len(self.ready) / len(able)))
        deliveries: list[Delivery] = []
        while self.ready and len(deliveries) < share:
            _, stored = heapq.heappop(self.ready)
            tag = consumer.last_tag = consumer.last_tag + 1
            consumer.unsettled[tag] = stored
            consumer.counted.add(tag)
            deliveries.append(Delivery(stored.message, tag, stored.returns > 0))
            self.expire()
        return consumer, deliveries

    def _priority(self, message: Message) -> int:
        if self._arguments.get("x-queue-type") == "quorum":
            default, highest = QUORUM_DEFAULT_PRIORITY, QUORUM_MAX_PRIORITY
        else:
            default, highest = 0, self._arguments.get("x-max-priority", 0)
        return int(min(message.properties.get("priority", default), highest))
