"""The broker: RabbitMQ, or one inside this process, behind a single interface."""

from dispatcher.broker.addresses import EMBEDDED, redact
from dispatcher.broker.backoff import Backoff
from dispatcher.broker.failover import Failover
from dispatcher.broker.in_process import InProcessBroker
from dispatcher.broker.interface import (
    Broker,
    BrokerRefused,
    BrokerUnavailable,
    Delivery,
    Link,
    Message,
    Queue,
    QueueStatus,
    Subscription,
    Unsent,
)
from dispatcher.broker.properties import check_properties

__all__ = [
    "EMBEDDED",
    "Backoff",
    "Broker",
    "BrokerRefused",
    "BrokerUnavailable",
    "Delivery",
    "Failover",
    "InProcessBroker",
    "Link",
    "Message",
    "Queue",
    "QueueStatus",
    "Subscription",
    "Unsent",
    "check_properties",
    "open_broker",
    "redact",
]


def open_broker(url: str) -> Broker:
    """Return the broker for "embedded", or for AMQP URLs separated by commas. Do not connect."""
    if isinstance(url, str) and url.strip() == EMBEDDED:
        return InProcessBroker()
    # Importing pika takes time that a process which only enqueues or runs handlers can save.
    from dispatcher.broker.rabbit import RabbitBroker

    return RabbitBroker(url)
