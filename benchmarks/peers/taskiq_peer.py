"""Taskiq on RabbitMQ: one worker process on uvloop, and its default quorum queue.

Its prefetch and its limit on tasks are raised to the concurrency, and its line for each task is
turned off. It stores no results.
"""

import asyncio
import os
from contextlib import asynccontextmanager

from taskiq_aio_pika import AioPikaBroker

from benchmarks import shared_jobs
from benchmarks.measurements import everyday

QUEUE = "taskiq"
KICKS_AT_ONCE = 500
SLOTS = 1000


def make_broker(url=None):
    """Taskiq's worker calls this."""
    broker = AioPikaBroker(url or os.environ["BROKER_URL"], qos=int(os.environ.get("SLOTS", 1)))
    for name, job in shared_jobs.COROUTINES.items():
        broker.register_task(job, name)
    return broker


def serve(trial, count):
    _fill(trial, "noop", 0)
    _launch_worker(trial, count, SLOTS)
    trial.wait_for_consumers(QUEUE, 1)
    return trial.broker_url, lambda: shared_jobs.have_all_run(trial)


@asynccontextmanager
async def client(url):
    async def enqueue(job, **arguments):
        await broker.find_task(job).kiq(**arguments)

    broker = make_broker(url)
    await broker.startup()
    yield enqueue
    await broker.shutdown()


def noops(trial, count):
    return _drain(trial, "noop", count, SLOTS)


def coroutines(trial, count, slots):
    return _drain(trial, "nap", count, slots)


def _drain(trial, job, count, slots):
    _fill(trial, job, count)
    _launch_worker(trial, count, slots)
    return everyday.draining_rate(trial, count, lambda: shared_jobs.have_all_run(trial))


def _fill(trial, job, count):
    async def kick():
        async with client(trial.broker_url) as enqueue:
            for start in range(0, count, KICKS_AT_ONCE):
                size = min(KICKS_AT_ONCE, count - start)
                await asyncio.gather(*(enqueue(job) for _ in range(size)))

    for queue in (QUEUE, f"{QUEUE}.dead_letter"):
        trial.delete_later(queue)
    asyncio.run(kick())
    trial.wait(lambda: trial.depth(QUEUE) == count, "Taskiq's queue to fill")


def _launch_worker(trial, count, slots):
    options = ("--workers=1", f"--max-async-tasks={slots}", "--log-level=WARNING")
    settings = {"BROKER_URL": trial.broker_url, "SLOTS": str(slots), "JOBS": str(count)}
    trial.python("taskiq", "worker", f"{__name__}:make_broker", *options, **settings)
