"""A channel in confirm mode, which matches each ack, nack and return to its message."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pika import spec

from dispatcher.broker.interface import Message, Unsent
from dispatcher.broker.rabbit.connection import Answer, Connection
from dispatcher.broker.rabbit.frames import Encoded, framed, has_properties

UNANSWERED = Unsent("unknown", "the broker has not answered")
NACKED = Unsent("refused", "the broker did not take it; the queue may be full or unavailable")


class Batch:
    """The outcomes of one call to `publish`."""

    def __init__(self, connection: Connection, size: int, timeout: float) -> None:
        self.answer = Answer()
        self.deadline = time.monotonic() + timeout
        self.outcomes: list[Unsent | None] = [UNANSWERED] * size
        self._connection = connection
        self._unanswered = size

    def settle(self, index: int, outcome: Unsent | None) -> None:
        self.outcomes[index] = outcome
        self._unanswered -= 1
        if not self._unanswered:
            self.answer.give()
            self._connection.forget(self.answer)


@dataclass(slots=True)
class Outgoing:
    message: Message
    encoded: Encoded
    batch: Batch
    index: int
    channels_lost: int = 0
    returned: Unsent | None = None

    def settle(self, outcome: Unsent | None) -> None:
        self.batch.settle(self.index, outcome)


class ConfirmChannel:
    """Used on the I/O thread only. `on_progress` is called once open, and after every confirm."""

    def __init__(
        self,
        connection: Connection,
        on_progress: Callable[["ConfirmChannel"], None],
        on_closed: Callable[["ConfirmChannel", Exception], None],
    ) -> None:
        self.is_ready = False
        self.has_nacked = False
        self.unconfirmed: dict[int, Outgoing] = {}
        self._amqp = connection.amqp
        self._on_progress = on_progress
        self._last_sent = 0
        self._confirmed_through = 0
        self._last_returned = 0
        self._channel = self._amqp.channel(on_open_callback=self._on_open)
        self._channel.add_on_close_callback(lambda _, error: on_closed(self, error))
        self._channel.add_on_return_callback(self._on_return)

    def send(self, items: list[Outgoing]) -> None:
        self.unconfirmed.update(enumerate(items, self._last_sent + 1))
        self._last_sent += len(items)
        number, frame_max = self._channel.channel_number, self._amqp.params.frame_max
        self._amqp.write(framed([item.encoded for item in items], number, frame_max))

    def close(self) -> None:
        if self._channel.is_open:
            self._channel.close()

    def _on_open(self, _channel: object) -> None:
        self._channel.confirm_delivery(self._on_confirm, self._on_ready)

    def _on_ready(self, _frame: object) -> None:
        self.is_ready = True
        self._on_progress(self)

    def _on_confirm(self, frame: Any) -> None:
        last = frame.method.delivery_tag
        first = self._confirmed_through + 1 if frame.method.multiple else last
        if first == self._confirmed_through + 1:
            self._confirmed_through = max(last, self._confirmed_through)
        outcome = None if isinstance(frame.method, spec.Basic.Ack) else NACKED
        self.has_nacked |= outcome is NACKED
        for tag in range(first, last + 1):
            if item := self.unconfirmed.pop(tag, None):
                item.batch.settle(item.index, item.returned or outcome)
        self._on_progress(self)

    def _on_return(self, _channel: object, method: Any, properties: Any, body: bytes) -> None:
        # A return has no tag, but returns keep the order of publishing and precede their acks. So
        # it belongs to the next unconfirmed message that looks the same, or to an identical twin.
        route = (method.exchange, method.routing_key)
        for tag in range(max(self._last_returned, self._confirmed_through), self._last_sent):
            item = self.unconfirmed.get(tag + 1)
            if (
                item
                and (item.message.exchange, item.message.routing_key) == route
                and item.encoded[2] == body
                and has_properties(item.encoded[1], properties)
            ):
                item.returned = Unsent.no_route(*route)
                self._last_returned = tag + 1
                return
        # Nothing matches, so a broker plugin must have rewritten the message. It could be any of
        # those on this route, so none of them counts as sent.
        for item in self.unconfirmed.values():
            if (item.message.exchange, item.message.routing_key) == route and not item.returned:
                item.returned = Unsent("unknown", "the broker returned a message on this route")
