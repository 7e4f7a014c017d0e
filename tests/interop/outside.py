"""Someone else's application. It speaks to RabbitMQ through pika, with no code of ours."""

import json
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pika
import pytest

from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
DISPATCHER = Path(sys.executable).with_name("dispatcher")

on_both_stores = pytest.mark.parametrize("store_url", ["sqlite", "postgres"], indirect=True)


def environment(**settings):
    return {**os.environ, "PYTHONPATH": str(ROOT), **settings}


def in_state(scheduler, run, *states):
    """Wait until the run is in one of these states, and return its record."""
    wait_until(lambda: scheduler.get_run(run).state in states, 90, f"a run to be {states}")
    return scheduler.get_run(run)


def dead_letters(scheduler, count):
    """Wait for this many dead letters, and return each one's reason by its body."""
    wait_until(lambda: len(scheduler.dead_letters()) >= count, 90, f"{count} dead letters")
    return {scheduler.get_dead_letter(each).body: each.reason for each in scheduler.dead_letters()}


@dataclass
class Received:
    exchange: str
    routing_key: str
    body: bytes
    properties: dict
    at: float

    @property
    def headers(self):
        return self.properties["headers"]


class Outside:
    def __init__(self, url, namespace):
        self.url, self._namespace = url, namespace
        parameters = pika.URLParameters(url)
        self.login = parameters.credentials.username
        self._connection = pika.Connection(parameters)
        self._publishing = self._connection.channel()
        self._publishing.confirm_delivery(self._on_confirm)
        self._sent = self._confirmed = 0
        self._queues, self._exchanges = set(), set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        channel = self._connection.channel()
        for queue in self._queues:
            channel.queue_delete(queue)
        for exchange in self._exchanges:
            channel.exchange_delete(exchange)
        self._connection.close()

    def name(self, word):
        """A name of this test's own, for a queue or an exchange that is deleted afterwards."""
        name = f"{self._namespace}.{word}"
        self._queues.add(name)
        self._exchanges.add(name)
        return name

    def channel(self):
        return self._connection.channel()

    def listen(self, queue, exchange=None, pattern="#"):
        """Declare a queue, bound to a topic exchange if one is named. The list fills itself."""
        channel = self.channel()
        channel.queue_declare(queue, durable=True)
        if exchange:
            channel.exchange_declare(exchange, "topic", durable=True)
            channel.queue_bind(queue, exchange, pattern)
        return self.consume(queue)

    def consumers(self, queue):
        """How many a queue has, or None if it is missing."""
        channel = self.channel()
        try:
            count = channel.queue_declare(queue, passive=True).method.consumer_count
        except pika.exceptions.AMQPError:
            return None
        channel.close()
        return count

    def has_exchange(self, name):
        channel = self.channel()
        try:
            channel.exchange_declare(name, passive=True)
        except pika.exceptions.AMQPError:
            return False
        channel.close()
        return True

    def send(self, exchange, routing_key, body, **properties):
        self._sent += 1
        self._publishing.basic_publish(
            exchange, routing_key, body, pika.BasicProperties(**properties)
        )

    def confirm(self):
        wait_until(lambda: self._confirmed == self._sent, 90, "the broker's confirms")

    def reply(self, job, **reply):
        queue, correlation_id = job.properties["reply_to"], job.properties["correlation_id"]
        self.send("", queue, json.dumps(reply).encode(), correlation_id=correlation_id)

    def _on_confirm(self, frame):
        self._confirmed = max(self._confirmed, frame.method.delivery_tag)

    def consume(self, queue):
        received = []

        def on_message(channel, method, properties, body):
            given = {name: value for name, value in vars(properties).items() if value is not None}
            received.append(Received(method.exchange, method.routing_key, body, given, time.time()))
            channel.basic_ack(method.delivery_tag)

        channel = self.channel()
        channel.basic_qos(prefetch_count=200)
        channel.basic_consume(queue, on_message)
        return received


def nth(received, number):
    """Wait for this message, counting from 1."""
    wait_until(lambda: len(received) >= number, 60, f"message {number}")
    return received[number - 1]
