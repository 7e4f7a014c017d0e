"""The minimal worker of docs/protocol.md: it sends results, and no heartbeat or `started`."""

import os
import secrets
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgpack
import pika

from consumers import Context
from tests.faults.handlers import work

LONGEST_SECONDS = 600


def serve(channel, queue, slots):
    pool, lock = ThreadPoolExecutor(slots), threading.Lock()
    # These are the jobs' delivery tags, in the order in which their reports were published.
    reported, confirmed = [], set()

    def run(method, properties, body):
        job = msgpack.unpackb(body)
        due = datetime.fromtimestamp(job["scheduled_for"] / 1e6, UTC)
        work(Context(job["run_id"], job["job"], None, due, job["attempt"]), **job["data"])
        report = {"type": "result", "outcome": "succeeded", "delivery": secrets.token_hex(8)}
        report |= {"run_id": job["run_id"], "attempt": job["attempt"]}
        reports = {"v": 1, "type": "reports", "worker": "minimal", "reports": [report]}
        with lock:
            reported.append(method.delivery_tag)
            persistent = pika.BasicProperties(delivery_mode=2)
            channel.basic_publish("", properties.reply_to, msgpack.packb(reports), persistent)

    def on_confirm(frame):
        last = frame.method.delivery_tag
        for number in set(range(1, last + 1) if frame.method.multiple else [last]) - confirmed:
            confirmed.add(number)
            channel.basic_ack(reported[number - 1])

    channel.confirm_delivery(on_confirm)
    channel.basic_qos(prefetch_count=slots)
    channel.basic_consume(queue, lambda _, *message: pool.submit(run, *message))
    threading.Event().wait(LONGEST_SECONDS)


if __name__ == "__main__":
    with pika.Connection(pika.URLParameters(os.environ["DISPATCHER_BROKER"])) as connection:
        serve(connection.channel(), sys.argv[1], int(sys.argv[2]))
