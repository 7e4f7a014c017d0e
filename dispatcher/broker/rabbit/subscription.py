"""One RabbitMQ consumer, on a channel of its own."""

import itertools
from collections.abc import Callable, Sequence
from operator import countOf
from typing import Any

from pika.channel import Channel
from pika.exceptions import ChannelClosedByClient

from dispatcher.broker.interface import Delivery, Message, check_prefetch
from dispatcher.broker.rabbit.connection import (
    CLOSE_TIMEOUT,
    Answer,
    Connection,
    close_without_cancelling,
    log,
)
from dispatcher.broker.rabbit.failures import request_failure
from dispatcher.broker.rabbit.frames import set_properties

# Once 32 of a channel's acks and nacks wait for a quorum queue, the channel holds back the next
# ones, and loses them if it closes. This is lower, as one ack can become a few inside the broker.
SAFE_BACKLOG = 16


class RabbitSubscription:
    """Public methods are for any thread; the rest runs on the I/O thread."""

    def __init__(
        self, connection: Connection, queue: str, on_deliveries: Callable[[list[Delivery]], None]
    ) -> None:
        self._connection = connection
        self._queue = queue
        self._on_deliveries = on_deliveries
        self._channel: Channel | None = None
        self._consumer_tags = (f"consumer-{number}" for number in itertools.count(1))
        self._consumer: str | None = None
        self._awaited = Answer()
        self._arrived: list[Delivery] = []
        self._unsettled: dict[int, str] = {}  # The consumer of each tag, ordered by tag.
        self._prefetch = 0
        # The most acks and nacks that may still be waiting for the queue.
        self._backlog = 0
        self._sees_every_delivery = True
        self._is_closed = False

    @property
    def is_active(self) -> bool:
        return self._consumer is not None and self._connection.ended_by is None

    def ack(self, tags: Sequence[int]) -> None:
        self._settle_soon(tags, Channel.basic_ack)

    def give_back(self, tags: Sequence[int]) -> None:
        # A close returns messages in their order. A nack may send one to the back of its queue.
        if not self._is_closed:
            self._settle_soon(tags, lambda channel, tag, many: channel.basic_nack(tag, many, True))

    def reject(self, tags: Sequence[int]) -> None:
        self._settle_soon(tags, lambda channel, tag, many: channel.basic_nack(tag, many, False))

    def cancel(self) -> None:
        consumer = self._consumer
        self._stop(lambda answer: self._cancel(answer, consumer))

    def close(self) -> bool:
        self._is_closed = True
        return isinstance(self._stop(self._close).error, ChannelClosedByClient)

    def resume(self, prefetch: int) -> None:
        check_prefetch(prefetch)
        if self.is_active:
            self.cancel()
        answer = self._connection.ask(lambda answer: self._start(answer, prefetch))
        if answer.error:
            self._is_closed = True
            self._connection.submit(lambda: self._close(Answer()))
            raise request_failure(answer.error, f"deliver from queue {self._queue!r}")

    def _stop(self, action: Callable[[Answer], None]) -> Answer:
        if self._connection.is_own_thread:
            answer = Answer()
            # Submitting puts the action after the acks that are already queued.
            self._connection.submit(lambda: action(answer))
        else:
            answer = self._connection.ask(action, CLOSE_TIMEOUT)
        self._consumer = None
        return answer

    def _settle_soon(self, tags: Sequence[int], send: Callable[[Channel, int, bool], None]) -> None:
        if chosen := set(tags):
            self._connection.submit(lambda: self._settle(chosen, send))

    def _settle(self, tags: set[int], send: Callable[[Channel, int, bool], None]) -> None:
        if not (channel := self._open_channel()):
            return
        if self._sees_every_delivery:
            oldest = list(itertools.takewhile(tags.__contains__, self._unsettled))
            for tag in oldest:
                del self._unsettled[tag]
            if oldest:
                send(channel, oldest[-1], len(oldest) > 1)
                self._backlog += 1
        # Settling a tag twice would close the channel.
        for tag in sorted(tags & self._unsettled.keys()):
            del self._unsettled[tag]
            send(channel, tag, False)
            self._backlog += 1

    def _open_channel(self) -> Channel | None:
        return self._channel if self._channel is not None and self._channel.is_open else None

    def _start(self, answer: Answer, prefetch: int) -> None:
        def consume(channel: Channel) -> None:
            self._consumer, self._prefetch = self._consume(channel, prefetch, answer.give), prefetch

        self._awaited = answer
        if self._is_closed:
            answer.fail(ConnectionError("the channel is closed"))
        elif self._channel is not None:
            consume(self._channel)
        else:
            self._channel = self._connection.amqp.channel(on_open_callback=consume)
            self._channel.add_on_close_callback(self._on_closed)
            self._channel.add_on_cancel_callback(self._on_cancelled)
            self._connection.closers[self._channel] = lambda: self._close(Answer())

    def _consume(
        self, channel: Channel, prefetch: int, then: Callable[[Any], None], priority: int = 0
    ) -> str:
        tag, arguments = next(self._consumer_tags), {"x-priority": priority} if priority else None
        channel.basic_qos(prefetch_count=prefetch)
        return channel.basic_consume(
            self._queue, self._on_message, consumer_tag=tag, arguments=arguments, callback=then
        )

    def _cancel(self, answer: Answer, consumer: str | None) -> None:
        channel = self._open_channel()
        if channel is None or consumer is None:
            answer.give()
            return
        earlier, prefetch = self._backlog, self._prefetch

        def finish(_frame: object) -> None:
            # The queue has now had all that came before the cancel. But the broker itself nacks
            # each delivery that it had not passed on yet, up to the unused prefetch.
            unused = prefetch - countOf(self._unsettled.values(), consumer)
            self._backlog = max(0, self._backlog - earlier) + unused
            self._hand_over()
            if self._consumer == consumer:
                self._consumer = None
            answer.give()

        # Once a cancel is answered pika drops late deliveries, which would stay unacknowledged.
        # So ask for no answer, and learn from the next request that the broker has seen it.
        self._awaited = answer
        channel.basic_cancel(consumer)
        channel.basic_qos(prefetch_count=1, callback=finish)

    def _close(self, answer: Answer) -> None:
        self._consumer = None
        self._awaited = answer
        if (channel := self._channel) is None or channel.is_closed:
            answer.give()
            return

        def close(_frame: object = None) -> None:
            if not channel.is_closing:
                close_without_cancelling(channel)

        if channel.is_open and self._backlog > SAFE_BACKLOG:
            # The answer to a consume waits for the queue, so it shows that the backlog is gone.
            # This consumer gets a message only if no other has room, and the close returns it.
            self._consume(channel, 1, close, priority=-1)
        else:
            close()

    def _on_message(self, _channel: Channel, method: Any, properties: Any, body: bytes) -> None:
        self._unsettled[method.delivery_tag] = method.consumer_tag
        if method.consumer_tag != self._consumer:
            self.give_back([method.delivery_tag])
            return
        if not self._arrived:
            # Timers run after the socket is read, so messages that came together form one list.
            self._connection.loop.call_later(0, self._hand_over)
        message = Message(method.exchange, method.routing_key, body, set_properties(properties))
        self._arrived.append(Delivery(message, method.delivery_tag, method.redelivered))

    def _hand_over(self) -> None:
        deliveries, self._arrived = self._arrived, []
        if not deliveries:
            return
        if not self.is_active:
            self.give_back([delivery.tag for delivery in deliveries])
            return
        try:
            self._on_deliveries(deliveries)
        except Exception:
            log.exception("the consumer of queue %r failed; its messages go back", self._queue)
            self.close()

    def _on_cancelled(self, frame: Any) -> None:
        # From now on pika may drop a delivery without telling us. An ack with `multiple` could
        # cover that delivery and lose its message, so each tag is settled alone.
        self._sees_every_delivery = False
        if frame.method.consumer_tag == self._consumer:
            self._hand_over()
            self._consumer = None

    def _on_closed(self, channel: Channel, error: Exception) -> None:
        del self._connection.closers[channel]
        self._is_closed = True
        self._consumer = None
        self._unsettled.clear()
        self._awaited.fail(error)
