"""Dramatiq: one process with eight threads, as in our thread pool, and its default middleware.

Its prefetch is raised from 16 to the widest that ours gets. It sends no results and logs nothing
for a job, and its queue is classic, its only kind. Its publishes are confirmed.
"""

import os
from contextlib import asynccontextmanager

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker

from benchmarks import shared_jobs
from benchmarks.measurements import everyday
from benchmarks.workload import PERSISTENT
from consumers.worker.prefetch import WIDEST

QUEUE = "dramatiq"


def set_up(url=None):
    """Return the actors by name. Dramatiq's worker calls this too."""
    dramatiq.set_broker(RabbitmqBroker(url=url or os.environ["BROKER_URL"], confirm_delivery=True))
    jobs = (shared_jobs.noop, shared_jobs.note_start)
    return {job.__name__: dramatiq.actor(job, queue_name=QUEUE) for job in jobs}


def serve(trial, count):
    _declare(trial)
    _launch_worker(trial, count)
    trial.wait_for_consumers(QUEUE, 1)
    return trial.broker_url, lambda: shared_jobs.have_all_run(trial)


@asynccontextmanager
async def client(url):
    async def enqueue(job, **arguments):
        actors[job].send(**arguments)

    actors = set_up(url)
    yield enqueue


def noops(trial, count):
    _declare(trial)
    for _ in range(count):
        message = dramatiq.Message(QUEUE, "noop", args=(), kwargs={}, options={})
        trial.channel.basic_publish("", QUEUE, message.encode(), PERSISTENT)
    trial.wait(lambda: trial.depth(QUEUE) == count, "Dramatiq's queue to fill")
    _launch_worker(trial, count)
    return everyday.draining_rate(trial, count, lambda: shared_jobs.have_all_run(trial))


def _declare(trial):
    broker = RabbitmqBroker(url=trial.broker_url)
    broker.declare_queue(QUEUE, ensure=True)
    broker.close()
    for queue in (QUEUE, f"{QUEUE}.DQ", f"{QUEUE}.XQ"):
        trial.delete_later(queue)


def _launch_worker(trial, count):
    settings = {"BROKER_URL": trial.broker_url, "dramatiq_queue_prefetch": str(WIDEST)}
    options = ("--processes=1", "--threads=8")
    trial.python("dramatiq", f"{__name__}:set_up", *options, **settings, JOBS=str(count))
