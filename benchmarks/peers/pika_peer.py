"""Bare pika: what publishing alone costs, with no store and no schedule.

One `SelectConnection`, pika's fastest, publishes one ready-made persistent message over and over
to a quorum queue, mandatory, with confirms pipelined: 500 at a time, and at most 2,000 unconfirmed.
"""

import time

import pika

from benchmarks.trial import apart
from benchmarks.workload import BODY, PERSISTENT, QUORUM

QUEUE = "pika"
BATCH = 500
WINDOW = 2000


def burst(trial, count):
    trial.declare(QUEUE, QUORUM)
    seconds = apart(_time_publishing, trial.broker_url, count)
    trial.expect(trial.depth(QUEUE), count, "messages")
    return {"rate": count / seconds}


def _time_publishing(broker_url, count):
    sent = confirmed = 0
    times = []

    def on_channel(channel):
        def publish():
            nonlocal sent
            if sent < count and sent - confirmed <= WINDOW - BATCH:
                for _ in range(min(BATCH, count - sent)):
                    channel.basic_publish("", QUEUE, BODY, PERSISTENT, mandatory=True)
                    sent += 1
                connection.ioloop.call_later(0, publish)

        def on_confirm(frame):
            nonlocal confirmed
            confirmed = max(confirmed, frame.method.delivery_tag)
            if confirmed == count:
                times.append(time.time())
                connection.close()
            publish()

        def begin(_):
            times.append(time.time())
            publish()

        channel.confirm_delivery(on_confirm, begin)

    connection = pika.SelectConnection(
        pika.URLParameters(broker_url),
        on_open_callback=lambda _: connection.channel(on_open_callback=on_channel),
        on_close_callback=lambda *_: connection.ioloop.stop(),
    )
    connection.ioloop.start()
    return times[1] - times[0]
