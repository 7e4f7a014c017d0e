"""Pipelined publishing in which one bad message neither fails nor repeats its neighbours.

RabbitMQ answers a missing exchange, a missing permission or an oversized body by closing the
channel, and the confirms in flight are lost with it. So a message of a kind that the broker has not
lately accepted is sent as a probe, with nothing else in flight. If the channel then closes, that
message was the cause.
"""

import math
import time
from collections import deque
from collections.abc import Callable, Sequence

from dispatcher.broker.interface import Message, Unsent
from dispatcher.broker.rabbit.confirms import UNANSWERED, Batch, ConfirmChannel, Outgoing
from dispatcher.broker.rabbit.connection import Connection
from dispatcher.broker.rabbit.failures import (
    ACCESS_REFUSED,
    NOT_FOUND,
    PRECONDITION_FAILED,
    describe,
    is_alarm,
    reply_code,
)
from dispatcher.broker.rabbit.frames import encode
from dispatcher.common.errors import InvalidInput

# How long an exchange counts as usable after the broker accepted a message for it.
ACCEPTED_SECONDS = 10.0
# A body up to this size is assumed to be within the broker's limit.
SAFE_BODY_BYTES = 2 * 1024 * 1024
MAX_REMEMBERED = 10_000
# How long a probe may hold up later messages before they move to a new channel.
PROBE_WAIT_SECONDS = 1.0
RETIRED_CHANNEL_SECONDS = 60.0
# Hand over part of a large batch, so that the broker works while we encode the rest.
HANDOVER_SIZE = 1_000


class AcceptedKinds:
    """The kinds of message that the broker is known to accept."""

    def __init__(self) -> None:
        self._exchanges_until = {"": math.inf}
        self._body_bytes = SAFE_BODY_BYTES
        self._failed_routes: set[tuple[str, str]] = set()

    def covers(self, message: Message, now: float) -> bool:
        failed = self._failed_routes
        return (
            self._exchanges_until.get(message.exchange, 0) > now
            and len(message.body) <= self._body_bytes
            and message.properties.get("user_id") is None
            and not (failed and (message.exchange, message.routing_key) in failed)
        )

    def add(self, message: Message) -> None:
        if len(self._exchanges_until) > MAX_REMEMBERED:
            self._exchanges_until.clear()
        # The default exchange can't be deleted.
        seconds = ACCEPTED_SECONDS if message.exchange else math.inf
        self._exchanges_until[message.exchange] = time.monotonic() + seconds
        self._body_bytes = max(self._body_bytes, len(message.body))
        self._failed_routes.discard((message.exchange, message.routing_key))

    def exclude_route(self, message: Message) -> None:
        if len(self._failed_routes) > MAX_REMEMBERED:
            self._failed_routes.clear()
        self._failed_routes.add((message.exchange, message.routing_key))

    def clear(self) -> None:
        self._exchanges_until.clear()
        self._body_bytes = 0


def _unconfirmed(error: BaseException) -> Unsent:
    return Unsent("unknown", f"no confirm from the broker: {describe(error)}", is_alarm(error))


class Publisher:
    """`publish` and `flush` are for any thread; the rest runs on the I/O thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._frame_max = connection.amqp.params.frame_max
        self._accepted = AcceptedKinds()
        self._backlog: deque[Outgoing] = deque()
        self._channel: ConfirmChannel | None = None
        self._probe: Outgoing | None = None
        self._held_up: Outgoing | None = None
        self._latest: Batch | None = None

    def publish(
        self, messages: Sequence[Message], timeout: float
    ) -> Callable[[], list[Unsent | None]]:
        if not messages:
            return list
        batch = self._latest = Batch(self._connection, len(messages), timeout)
        for start in range(0, len(messages), HANDOVER_SIZE):
            self._hand_over(batch, messages[start : start + HANDOVER_SIZE], start)

        def wait() -> list[Unsent | None]:
            self._connection.wait(batch.answer, max(0, batch.deadline - time.monotonic()))
            if batch.answer.error is None:
                return batch.outcomes
            unknown = _unconfirmed(batch.answer.error)
            return [unknown if each is UNANSWERED else each for each in batch.outcomes]

        return wait

    def flush(self, timeout: float) -> None:
        if self._latest:
            self._latest.answer.arrived.wait(timeout)

    def _hand_over(self, batch: Batch, messages: Sequence[Message], start: int) -> None:
        items, refused = [], []
        for index, message in enumerate(messages, start):
            try:
                items.append(Outgoing(message, encode(message, self._frame_max), batch, index))
            except InvalidInput as error:
                refused.append((index, Unsent("refused", str(error))))

        def take() -> None:
            for index, outcome in refused:
                batch.settle(index, outcome)
            self._backlog.extend(items)
            self._send_backlog()

        self._connection.submit(take, batch.answer)

    def _send_backlog(self) -> None:
        backlog, now = self._backlog, time.monotonic()
        # Drop messages past their deadline. Their publisher was told "unknown", and sends again.
        while backlog and backlog[0].batch.deadline < now:
            self._connection.wait(backlog.popleft().batch.answer, 0)
        if not backlog or not self._connection.amqp.is_open:
            return
        if self._channel is None:
            self._channel = ConfirmChannel(self._connection, self._on_progress, self._on_closed)
        channel = self._channel
        if not channel.is_ready:
            return
        if self._probe is None:
            items, covers = [], self._accepted.covers
            # After one lost channel, every kind is probed again. If a second is lost even so, the
            # messages that were on it are all sent as probes.
            while backlog and backlog[0].channels_lost < 2 and covers(backlog[0].message, now):
                items.append(backlog.popleft())
            if not items and not channel.unconfirmed:
                self._probe = backlog.popleft()
                items.append(self._probe)
            if items:
                channel.send(items)
        if backlog and backlog[0] is not self._held_up:
            held_up = self._held_up = backlog[0]
            self._connection.loop.call_later(
                PROBE_WAIT_SECONDS, lambda: self._retire_if_stuck(channel, held_up)
            )

    def _retire_if_stuck(self, channel: ConfirmChannel, held_up: Outgoing) -> None:
        """A queue that has lost its majority confirms nothing, and must not stall the others."""
        if channel is self._channel and self._backlog and self._backlog[0] is held_up:
            self._retire(channel)

    def _retire(self, channel: ConfirmChannel) -> None:
        self._channel = self._probe = self._held_up = None
        if channel.unconfirmed:
            self._connection.loop.call_later(RETIRED_CHANNEL_SECONDS, channel.close)
        self._send_backlog()

    def _on_progress(self, channel: ConfirmChannel) -> None:
        # A channel that first used a queue while it had no leader may nack all it sends there.
        if channel.has_nacked and channel is self._channel:
            if self._probe:
                self._accepted.add(self._probe.message)
            self._retire(channel)
        if channel.unconfirmed:
            return
        if channel is not self._channel:
            channel.close()
            return
        if self._probe:
            self._accepted.add(self._probe.message)
            self._probe = None
        self._send_backlog()

    def _on_closed(self, channel: ConfirmChannel, error: Exception) -> None:
        was_probing = channel is self._channel and self._probe is not None
        if channel is self._channel:
            self._channel = self._probe = self._held_up = None
        items = list(channel.unconfirmed.values())
        if reply_code(error) not in (NOT_FOUND, ACCESS_REFUSED, PRECONDITION_FAILED):
            outcome = _unconfirmed(self._connection.ended_by or error)
            for item in items:
                item.settle(outcome)
        else:
            if not was_probing:
                self._accepted.clear()
            if len(items) == 1:
                self._fail_with_similar(items[0], error)
            else:
                # Messages ahead of the bad one may be in their queues, and will arrive twice.
                for item in items:
                    item.channels_lost += 1
                self._backlog.extendleft(reversed(items))
        # Sending is deferred, because pika has yet to release the closed channel's number.
        self._connection.submit(self._send_backlog)

    def _fail_with_similar(self, item: Outgoing, error: Exception) -> None:
        """Fail the message that closed the channel, and waiting ones that would close it too."""
        code, bad = reply_code(error), item.message
        outcome = Unsent("unroutable" if code == NOT_FOUND else "refused", describe(error))
        item.settle(outcome)
        self._accepted.exclude_route(bad)
        if code == PRECONDITION_FAILED:
            return
        waiting, self._backlog = self._backlog, deque()
        for other in waiting:
            if other.message.exchange == bad.exchange and (
                code == NOT_FOUND or other.message.routing_key == bad.routing_key
            ):
                other.settle(outcome)
            else:
                self._backlog.append(other)
