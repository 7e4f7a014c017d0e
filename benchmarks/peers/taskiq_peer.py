"""Taskiq on RabbitMQ: one worker process on uvloop, and its default quorum queue.

Its prefetch and its limit on tasks are raised to the concurrency, and its line for each task is
turned off. It stores no results.
"""

import asyncio
import os

from taskiq_aio_pika import AioPikaBroker

from benchmarks.async_nap import async_nap, first_began_at

QUEUE = "taskiq"
KICKS_AT_ONCE = 500


def make_broker(url=None):
    """Taskiq's worker calls this."""
    broker = AioPikaBroker(url or os.environ["BROKER_URL"], qos=int(os.environ.get("SLOTS", 1)))
    broker.register_task(async_nap, "nap")
    return broker


async def _fill(url, count):
    broker = make_broker(url)
    await broker.startup()
    for start in range(0, count, KICKS_AT_ONCE):
        size = min(KICKS_AT_ONCE, count - start)
        await asyncio.gather(*(broker.find_task("nap").kiq() for _ in range(size)))
    await broker.shutdown()


def coroutines(trial, count, slots):
    for queue in (QUEUE, f"{QUEUE}.dead_letter"):
        trial.delete_later(queue)
    asyncio.run(_fill(trial.broker_url, count))
    trial.wait(lambda: trial.depth(QUEUE) == count, "Taskiq's queue to fill")
    options = ("--workers=1", f"--max-async-tasks={slots}", "--log-level=WARNING")
    settings = {"BROKER_URL": trial.broker_url, "SLOTS": str(slots), "NAPS": str(count)}
    trial.python("taskiq", "worker", f"{__name__}:make_broker", *options, **settings)
    began = first_began_at(trial)
    done = trial.wait(lambda: trial.has_line("ran them all"), "Taskiq to run them all", began)
    return {"rate": count / (done - began)}
