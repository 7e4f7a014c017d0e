"""An ordinary Dramatiq application, which knows nothing of Dispatcher."""

import os
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

dramatiq.set_broker(RabbitmqBroker(url=os.environ["AMQP_URL"]))


@dramatiq.actor(queue_name=os.environ["QUEUE"])
def write(path, *, text):
    Path(path).write_text(text, encoding="utf-8")
