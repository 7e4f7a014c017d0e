"""The broker: RabbitMQ, or one inside this process, behind a single interface."""

from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from dispatcher.broker.rabbit import RabbitBroker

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
    "RabbitBroker",
    "Subscription",
    "Unsent",
    "check_properties",
    "open_broker",
    "redact",
]


def open_broker(url: str) -> Broker:
    """Check "embedded", an AMQP URL, or several with commas between. Nothing connects yet."""
    if isinstance(url, str) and url.strip() == EMBEDDED:
        return InProcessBroker()
    from dispatcher.broker.rabbit import RabbitBroker

    return RabbitBroker(url)


def __getattr__(name: str) -> object:
    # Importing pika takes time that a process which only enqueues or runs handlers can save.
    if name == "RabbitBroker":
        from dispatcher.broker.rabbit import RabbitBroker

        return RabbitBroker
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
