"""Counts a queue's messages and consumers, without trusting a count of nothing.

A passive declare of a quorum queue answers "no messages, no consumers" when the queue's leader is
down or slow. Fetching a message has to go through the leader, so that confirms such an answer.
"""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from pika.channel import Channel
from pika.spec import Basic

from dispatcher.broker.interface import BrokerUnavailable, QueueStatus
from dispatcher.broker.rabbit.connection import Answer, Connection
from dispatcher.broker.rabbit.failures import (
    ACCESS_REFUSED,
    NOT_FOUND,
    describe,
    reply_code,
    request_failure,
)
from dispatcher.broker.rabbit.requests import ask, start_request
from dispatcher.common.errors import short_repr

NOTHING = QueueStatus(0, 0)
FETCH_SECONDS = 2.0
# RabbitMQ waits this long for a queue's leader before it answers with zeros.
LEADER_SECONDS = 0.25
TIMED_TRIES = 3
# The broker's answer to a fetch from a queue that has a single active consumer.
RESOURCE_LOCKED = 405


class QueueCounter:
    def __init__(self, connection: Connection, connect: Callable[[], Connection]) -> None:
        self._connection = connection
        self._connect = connect
        self._lock = threading.Lock()
        # Fetches have a connection to themselves, as the broker closes it when one of them fails.
        self._fetching: Connection | None = None
        self._unanswered: dict[str, Answer] = {}

    def status(self, name: str) -> QueueStatus | None:
        if (status := self._declare(name)) != NOTHING:
            return status
        answer = self._fetch(name)
        if answer.error is None:
            return QueueStatus(answer.value, 0)
        if reply_code(answer.error) in (ACCESS_REFUSED, RESOURCE_LOCKED):
            return self.prompt_status(name)
        raise _no_count(name)

    def close(self) -> None:
        if self._fetching is not None:
            # Closing politely would wait for any fetch that is stuck.
            if self._unanswered:
                self._fetching.abandon(ConnectionError("the link was closed"))
            self._fetching.close()

    def _declare(self, name: str) -> QueueStatus | None:
        answer = ask(
            self._connection,
            lambda channel, done: channel.queue_declare(name, passive=True, callback=done),
        )
        if answer.error is None:
            method = answer.value.method
            return QueueStatus(method.message_count, method.consumer_count)
        # The same code also stands for a queue whose node is down, and that one isn't missing.
        if reply_code(answer.error) == NOT_FOUND and "- no queue " in describe(answer.error):
            return None
        raise request_failure(answer.error, f"look at queue {short_repr(name)}")

    def _fetch(self, name: str) -> Answer:
        with self._lock:
            # Each fetch that a slow leader gets round to counts against a delivery limit.
            if name in self._unanswered and not self._unanswered[name].arrived.is_set():
                raise _no_count(name)
            if self._fetching is None or self._fetching.ended_by is not None:
                self._fetching = self._connect()
            connection, answer = self._fetching, Answer()
            self._unanswered[name] = answer
        request = partial(_count_by_fetching, name)
        connection.submit(lambda: start_request(connection, request, answer), answer)
        if not answer.arrived.wait(FETCH_SECONDS):
            raise _no_count(name)
        connection.forget(answer)
        self._unanswered.pop(name, None)
        return answer

    def prompt_status(self, name: str) -> QueueStatus | None:
        """Where we may not fetch, trust zeros that came too soon to be a timeout."""
        for _ in range(TIMED_TRIES):
            began = time.monotonic()
            status = self._declare(name)
            if status != NOTHING or time.monotonic() - began < LEADER_SECONDS:
                return status
        raise _no_count(name)


def _count_by_fetching(name: str, channel: Channel, done: Callable[[Any], None]) -> None:
    # The message is never acked, so it goes back when the channel closes.
    channel.add_callback(lambda _: done(0), [Basic.GetEmpty])
    channel.basic_get(name, lambda _channel, method, *_: done(method.message_count + 1))


def _no_count(name: str) -> BrokerUnavailable:
    return BrokerUnavailable(
        f"the broker could not count queue {short_repr(name)}, as the node that leads it did not "
        "answer; check the cluster's nodes"
    )
