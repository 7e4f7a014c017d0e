"""PgQueuer: one worker process on uvloop and asyncpg, with its default durable tables.

It logs each job's end in the database, and stores no results. For coroutines, its batches are
raised from 10 jobs. Under a `concurrency_limit`, a place is free once the job's end is logged,
which waits for a full batch or for a timer. So it also runs with batches of the limit's size.
"""

import asyncio
import itertools
import sys
import time
from contextlib import asynccontextmanager

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.async_nap import async_nap, first_began_at

BATCH = 1000
DEFAULT_BATCH = 10
IS_EMPTY = "SELECT NOT EXISTS (SELECT FROM pgqueuer)"


@asynccontextmanager
async def _queries(url):
    connection = await asyncpg.connect(url)
    try:
        yield Queries(AsyncpgDriver(connection))
    finally:
        await connection.close()


async def _fill(url, count):
    async with _queries(url) as queries:
        await queries.install()
        await queries.enqueue(["nap"] * count, [None] * count, [0] * count)


async def _work(url, slots):
    async with _queries(url) as queries:
        manager = QueueManager(queries)

        @manager.entrypoint("nap")
        async def nap(job):
            await async_nap()

        await manager.run(batch_size=min(BATCH, slots // 2), max_concurrent_tasks=slots)


def coroutines(trial, count, slots):
    database = trial.database("PostgreSQL")
    asyncio.run(_fill(database.url, count))
    database.analyze("pgqueuer")
    trial.python(__name__, "naps", database.url, slots, NAPS=str(count))
    began = first_began_at(trial)
    trial.wait(lambda: trial.has_line("ran them all"), "PgQueuer to run them all", began)
    done = trial.wait(lambda: database.value(IS_EMPTY), "PgQueuer's table to empty")
    return {"rate": count / (done - began)}


async def _work_under_limit(url, places, batch):
    async with _queries(url) as queries:
        manager, calls = QueueManager(queries), itertools.count()

        @manager.entrypoint("nap", concurrency_limit=places)
        async def noop(job):
            if not next(calls):
                print(f"the first began at {time.time()}.", flush=True)

        await manager.run(batch_size=batch)


def limited(trial, count, places, batch):
    database = trial.database("PostgreSQL")
    asyncio.run(_fill(database.url, count))
    database.analyze("pgqueuer")
    trial.python(__name__, "limited", database.url, places, batch)
    began = first_began_at(trial)
    done = trial.wait(lambda: database.value(IS_EMPTY), "PgQueuer's table to empty", began)
    return {"rate": count / (done - began)}


if __name__ == "__main__":
    kind, url, *numbers = sys.argv[1:]
    uvloop.run({"naps": _work, "limited": _work_under_limit}[kind](url, *map(int, numbers)))
