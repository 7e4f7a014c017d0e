"""Dramatiq: one process with eight threads, as in our thread pool, and its default middleware.

Its prefetch is raised from 16 to the widest that ours gets. It sends no results and logs nothing
for a job, and its queue is classic, its only kind.
"""

import itertools
import os

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks.trial import PERSISTENT
from consumers.worker.prefetch import WIDEST

QUEUE = "dramatiq"

_calls = itertools.count(1)


def noop(total):
    if next(_calls) == total:
        print("ran them all", flush=True)


def set_up():
    """Dramatiq's worker calls this."""
    dramatiq.set_broker(RabbitmqBroker(url=os.environ["BROKER_URL"]))
    dramatiq.actor(noop, queue_name=QUEUE)


def drain(trial, count):
    broker = RabbitmqBroker(url=trial.broker_url)
    broker.declare_queue(QUEUE, ensure=True)
    broker.close()
    for queue in (QUEUE, f"{QUEUE}.DQ", f"{QUEUE}.XQ"):
        trial.delete_later(queue)
    for _ in range(count):
        message = dramatiq.Message(QUEUE, "noop", args=(count,), kwargs={}, options={})
        trial.channel.basic_publish("", QUEUE, message.encode(), PERSISTENT)
    trial.wait(lambda: trial.depth(QUEUE) == count, "Dramatiq's queue to fill")
    settings = {"BROKER_URL": trial.broker_url, "dramatiq_queue_prefetch": str(WIDEST)}
    trial.python("dramatiq", f"{__name__}:set_up", "--processes=1", "--threads=8", **settings)
    rate = trial.draining_rate(QUEUE, count)
    trial.wait_for_line("ran them all")
    return {"rate": rate}
