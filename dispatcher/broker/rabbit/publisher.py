"""Pipelined publishing in which one bad message neither fails nor repeats its neighbours.

RabbitMQ answers a missing exchange, a missing permission or an oversized body by closing the
channel, and the confirms in flight are lost with it. So a message of a kind that the broker has not
lately accepted goes on trial: it is sent with nothing else in flight, and a close is its own fault.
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
    reply_code,
)
from dispatcher.broker.rabbit.frames import encode
from dispatcher.common.errors import InvalidInput

TRUST_SECONDS = 10.0
TRUSTED_BODY_BYTES = 2 * 1024 * 1024
MAX_REMEMBERED = 10_000
# How long a trial may hold up later messages before they move to a new channel.
PATIENCE_SECONDS = 1.0
RETIRED_CHANNEL_SECONDS = 60.0
# Hand over part of a large batch, so that the broker works while we encode the rest.
HANDOVER_SIZE = 1_000


class Trust:
    """The kinds of message that the broker is known to accept."""

    def __init__(self) -> None:
        self._exchanges_until = {"": math.inf}
        self._body_bytes = TRUSTED_BODY_BYTES
        self._failed_routes: set[tuple[str, str]] = set()

    def covers(self, message: Message, now: float) -> bool:
        failed = self._failed_routes
        return (
            self._exchanges_until.get(message.exchange, 0) > now
            and len(message.body) <= self._body_bytes
            and message.properties.get("user_id") is None
            and not (failed and (message.exchange, message.routing_key) in failed)
        )

    def accepted(self, message: Message) -> None:
        if len(self._exchanges_until) > MAX_REMEMBERED:
            self._exchanges_until.clear()
        # The default exchange can't be deleted.
        seconds = TRUST_SECONDS if message.exchange else math.inf
        self._exchanges_until[message.exchange] = time.monotonic() + seconds
        self._body_bytes = max(self._body_bytes, len(message.body))
        self._failed_routes.discard((message.exchange, message.routing_key))

    def failed(self, message: Message) -> None:
        if len(self._failed_routes) > MAX_REMEMBERED:
            self._failed_routes.clear()
        self._failed_routes.add((message.exchange, message.routing_key))

    def withdraw(self) -> None:
        self._exchanges_until.clear()
        self._body_bytes = 0


class Publisher:
    """`publish` and `flush` are for any thread; the rest runs on the I/O thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._frame_max = connection.amqp.params.frame_max
        self._trust = Trust()
        self._backlog: deque[Outgoing] = deque()
        self._channel: ConfirmChannel | None = None
        self._on_trial: Outgoing | None = None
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
            unknown = Unsent(
                "unknown", f"no confirm from the broker: {describe(batch.answer.error)}"
            )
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
        # Whoever published these has been told "unknown", and will have sent them again.
        while backlog and backlog[0].batch.deadline < now:
            self._connection.wait(backlog.popleft().batch.answer, 0)
        if not backlog or not self._connection.amqp.is_open:
            return
        if self._channel is None:
            self._channel = ConfirmChannel(self._connection, self._on_progress, self._on_closed)
        channel = self._channel
        if not channel.is_ready:
            return
        if self._on_trial is None:
            items, covers = [], self._trust.covers
            # One lost channel withdraws trust; if that didn't expose the culprit, all go singly.
            while backlog and backlog[0].channels_lost < 2 and covers(backlog[0].message, now):
                items.append(backlog.popleft())
            if not items and not channel.unconfirmed:
                self._on_trial = backlog.popleft()
                items.append(self._on_trial)
            if items:
                channel.send(items)
        if backlog and backlog[0] is not self._held_up:
            held_up = self._held_up = backlog[0]
            self._connection.loop.call_later(
                PATIENCE_SECONDS, lambda: self._retire_if_stuck(channel, held_up)
            )

    def _retire_if_stuck(self, channel: ConfirmChannel, held_up: Outgoing) -> None:
        """A queue that has lost its majority confirms nothing, and must not stall the others."""
        if channel is self._channel and self._backlog and self._backlog[0] is held_up:
            self._retire(channel)

    def _retire(self, channel: ConfirmChannel) -> None:
        self._channel = self._on_trial = self._held_up = None
        if channel.unconfirmed:
            self._connection.loop.call_later(RETIRED_CHANNEL_SECONDS, channel.close)
        self._send_backlog()

    def _on_progress(self, channel: ConfirmChannel) -> None:
        # A channel that first used a queue while it had no leader may nack all it sends there.
        if channel.has_nacked and channel is self._channel:
            if self._on_trial:
                self._trust.accepted(self._on_trial.message)
            self._retire(channel)
        if channel.unconfirmed:
            return
        if channel is not self._channel:
            channel.close()
            return
        if self._on_trial:
            self._trust.accepted(self._on_trial.message)
            self._on_trial = None
        self._send_backlog()

    def _on_closed(self, channel: ConfirmChannel, error: Exception) -> None:
        was_on_trial = channel is self._channel and self._on_trial is not None
        if channel is self._channel:
            self._channel = self._on_trial = self._held_up = None
        items = list(channel.unconfirmed.values())
        if reply_code(error) not in (NOT_FOUND, ACCESS_REFUSED, PRECONDITION_FAILED):
            for item in items:
                item.settle(Unsent("unknown", f"no confirm from the broker: {describe(error)}"))
        else:
            if not was_on_trial:
                self._trust.withdraw()
            if len(items) == 1:
                self._blame(items[0], error)
            else:
                # Those ahead of the culprit may be in their queues, and now arrive twice.
                for item in items:
                    item.channels_lost += 1
                self._backlog.extendleft(reversed(items))
        # Not at once: pika has yet to release the closed channel's number.
        self._connection.submit(self._send_backlog)

    def _blame(self, culprit: Outgoing, error: Exception) -> None:
        """Fail it, and the waiting messages that would certainly meet the same end."""
        code, bad = reply_code(error), culprit.message
        outcome = Unsent("unroutable" if code == NOT_FOUND else "refused", describe(error))
        culprit.settle(outcome)
        self._trust.failed(bad)
        if code == PRECONDITION_FAILED:
            return
        waiting, self._backlog = self._backlog, deque()
        for item in waiting:
            if item.message.exchange == bad.exchange and (
                code == NOT_FOUND or item.message.routing_key == bad.routing_key
            ):
                item.settle(outcome)
            else:
                self._backlog.append(item)
