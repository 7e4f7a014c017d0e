"""PgQueuer: one worker process on uvloop and asyncpg, with its default durable tables.

It logs each job's end in the database, and stores no results. Its batches are raised from 10 jobs.
A job's end is logged when a batch is full or on a timer, and only then is its place under a limit
free, or its caller told. So for lone jobs and under a limit, it also runs with small batches.
"""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager
from pgqueuer.core.completion import CompletionWatcher

from benchmarks import shared_jobs
from benchmarks.databases import POSTGRES
from benchmarks.measurements import everyday

BATCH = 1000
DEFAULT_BATCH = 10
IS_EMPTY = "SELECT NOT EXISTS (SELECT FROM pgqueuer)"
IS_LISTENING = """SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND query LIKE '%pgqueuer%' AND pid <> pg_backend_pid()"""


def serve(trial, count):
    database = _start(trial, "noop", 0, batch=BATCH if count else 1)
    trial.wait(lambda: database.value(IS_LISTENING), "PgQueuer's worker to start")
    return database.url, lambda: database.value(IS_EMPTY)


@asynccontextmanager
async def client(url):
    async def enqueue(job, **arguments):
        [job_id] = await queries.enqueue(job, json.dumps(arguments).encode())

        async def result():
            if not watchers:
                watcher = CompletionWatcher(queries.driver, queries=queries, debounce=timedelta(0))
                watchers.append(await stack.enter_async_context(watcher))
            await watchers[0].wait_for(job_id)

        return result

    # A watcher hears of every job, so only a caller that waits for results makes one.
    watchers = []
    async with _queries(url) as queries, AsyncExitStack() as stack:
        yield enqueue


def noops(trial, count):
    return _drain(trial, "noop", count, batch=BATCH)


def coroutines(trial, count, slots):
    return _drain(trial, "nap", count, batch=min(BATCH, slots // 2), slots=slots)


def limited(trial, count, places, batch):
    return _drain(trial, "noop", count, batch=batch, places=places)


def _drain(trial, job, count, **settings):
    database = _start(trial, job, count, **settings)
    return everyday.draining_rate(trial, count, lambda: database.value(IS_EMPTY))


def _start(trial, job, count, batch, slots=0, places=0):
    """Store `count` jobs, and launch a worker. Zero slots or places means no limit."""

    async def fill():
        async with _queries(database.url) as queries:
            await queries.install()
            await queries.enqueue([job] * count, [b"{}"] * count, [0] * count)

    database = trial.database(POSTGRES)
    asyncio.run(fill())
    if count:
        database.analyze("pgqueuer")
    trial.python(__name__, database.url, batch, slots, places)
    return database


@asynccontextmanager
async def _queries(url):
    connection = await asyncpg.connect(url)
    try:
        yield Queries(AsyncpgDriver(connection))
    finally:
        await connection.close()


async def _work(url, batch, slots, places):
    async def run(job):
        await shared_jobs.COROUTINES[job.entrypoint](**json.loads(job.payload))

    async with _queries(url) as queries:
        manager = QueueManager(queries)
        for name in shared_jobs.COROUTINES:
            manager.entrypoint(name, concurrency_limit=places)(run)
        await manager.run(batch_size=batch, max_concurrent_tasks=slots)


if __name__ == "__main__":
    uvloop.run(_work(sys.argv[1], *map(int, sys.argv[2:])))
