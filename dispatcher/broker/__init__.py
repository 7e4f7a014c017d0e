"""The broker: RabbitMQ, or one inside this process, behind a single interface."""

from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.interface import Broker


def open_broker(url: str) -> Broker:
    """Return the broker for "embedded", or for AMQP URLs separated by commas. Do not connect."""
    # The imports are here because a process that only enqueues or runs handlers needs neither.
    if isinstance(url, str) and url.strip() == EMBEDDED:
        from dispatcher.broker.in_process.broker import InProcessBroker

        return InProcessBroker()
    from dispatcher.broker.rabbit import RabbitBroker

    return RabbitBroker(url)
