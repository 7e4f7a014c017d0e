"""RabbitMQ, through pika. Nothing outside this package imports pika."""

from pika.data import LongLong

from dispatcher.broker.rabbit.link import RabbitBroker

__all__ = ["LongLong", "RabbitBroker"]
