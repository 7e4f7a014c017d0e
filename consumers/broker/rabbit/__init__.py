"""RabbitMQ, through pika. Nothing outside this package imports pika."""

from consumers.broker.rabbit.link import RabbitBroker

__all__ = ["RabbitBroker"]
