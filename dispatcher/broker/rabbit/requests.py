"""Requests to the broker, each on a new channel, because the broker refuses by closing it."""

from collections.abc import Callable
from typing import Any

from pika.channel import Channel

from dispatcher.broker.interface import BrokerRefused
from dispatcher.broker.rabbit.connection import Answer, Connection

Request = Callable[[Channel, Callable[[Any], None]], None]


def ask(connection: Connection, request: Request) -> Answer:
    return connection.ask(lambda answer: start_request(connection, request, answer))


def start_request(connection: Connection, request: Request, answer: Answer) -> None:
    """Call this on the connection's I/O thread."""

    def finish(channel: Channel, value: object) -> None:
        answer.give(value)
        if channel.is_open:
            channel.close()

    def send(channel: Channel) -> None:
        try:
            request(channel, lambda value: finish(channel, value))
        except Exception as error:
            answer.fail(BrokerRefused(f"AMQP can't encode it ({type(error).__name__})"))
            channel.close()

    opening = connection.amqp.channel(on_open_callback=send)
    opening.add_on_close_callback(lambda _, error: answer.fail(error))
