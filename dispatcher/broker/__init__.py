"""The broker: RabbitMQ, or one inside this process, behind a single interface."""

from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.interface import Broker


def open_broker(url: str) -> Broker:
    """Return the broker for "embedded", or for AMQP URLs separated by commas. Do not connect."""
    if isinstance(url, str) and url.strip() == EMBEDDED:
        return InProcessBroker()
    # Importing pika takes time that a process which only enqueues or runs handlers can save.
    from dispatcher.broker.rabbit import RabbitBroker

    return RabbitBroker(url)
