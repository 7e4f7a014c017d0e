"""PgQueuer: one worker process on uvloop and asyncpg, with its default durable tables.

Its batches are raised from 10 jobs. It logs each job's end in the database, and stores no results.
"""

import asyncio
import sys
from contextlib import asynccontextmanager

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.async_nap import async_nap, first_began_at

BATCH = 1000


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
    trial.python(__name__, database.url, slots, NAPS=str(count))
    began = first_began_at(trial)
    trial.wait(lambda: trial.has_line("ran them all"), "PgQueuer to run them all", began)
    is_empty = "SELECT NOT EXISTS (SELECT FROM pgqueuer)"
    done = trial.wait(lambda: database.value(is_empty), "PgQueuer's table to empty")
    return {"rate": count / (done - began)}


if __name__ == "__main__":
    uvloop.run(_work(sys.argv[1], int(sys.argv[2])))
