"""Handlers and lifespans run on the loop of a test that awaits, or of an embedding application."""

import asyncio

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from consumers import handler, lifespan
from dispatcher import InvalidInput, Scheduler
from dispatcher.handlers.hooks import lifespan_hooks
from dispatcher.testing import ManualScheduler
from tests.support.connections import in_loop


@handler(name="loops.which")
async def which_loop() -> int:
    return id(asyncio.get_running_loop())


@pytest.fixture
def life():
    """Each start and end of an async lifespan, with its loop."""
    seen = []

    @lifespan
    async def hook():
        seen.append(("start", asyncio.get_running_loop()))
        yield
        seen.append(("end", asyncio.get_running_loop()))

    yield seen
    lifespan_hooks.remove(hook)


@in_loop
async def test_a_handler_shares_the_tests_database_engine(postgres_url, life):
    engine = create_async_engine(postgres_url.replace("postgresql:", "postgresql+asyncpg:"))

    @handler(name="loops.query")
    async def query() -> int:
        async with engine.connect() as connection:
            return await connection.scalar(text("SELECT 7"))

    assert await query() == 7
    async with ManualScheduler() as kit:
        assert await (await query.aenqueue()).aresult() == 7
        for after in ("0s", "1h", "2h"):
            await query.using(after=after).aenqueue()
        await kit.arun_due()
        await kit.aadvance("1h")
        kit.assert_ran(query, times=3)
        await kit.aadvance_to("2030-01-02")
        kit.assert_ran(query, times=4)
    await engine.dispose()
    loop = asyncio.get_running_loop()
    assert life == [("start", loop), ("end", loop)]


def test_lifespans_follow_the_loop_and_end_however_it_is_left(life):
    async def on_loop():
        assert await which_loop.enqueue().aresult() == await which_loop() == id(life[-1][1])

    with asyncio.Runner() as still_open, ManualScheduler():
        assert which_loop.enqueue().result() == id(life[-1][1])
        asyncio.run(on_loop())
        assert which_loop.enqueue().result() == id(life[-1][1])
        still_open.run(on_loop())
    assert [event for event, _ in life] == ["start", "end"] * 4
    assert [loop for _, loop in life[::2]] == [loop for _, loop in life[1::2]]


@in_loop
async def test_a_blocking_call_that_cannot_work_says_what_to_await():
    future = asyncio.get_running_loop().create_future()

    @handler(name="loops.needs")
    async def needs_the_tests_loop():
        await future

    with ManualScheduler() as kit:
        assert which_loop.enqueue().result() != await which_loop()
        needs_the_tests_loop.enqueue()
        with pytest.raises(InvalidInput, match=r"different loop.*await arun_due"):
            kit.run_due()


@in_loop
async def test_a_blocking_call_is_refused_once_lifespans_are_on_the_loop(life):
    with ManualScheduler() as kit:
        await which_loop.enqueue().aresult()
        run = which_loop.enqueue()
        with pytest.raises(InvalidInput, match="await arun_due"):
            kit.run_due()
        assert await run.aresult() == await which_loop()


def test_lifespans_can_be_left_out(life):
    with ManualScheduler(lifespans=False):
        assert which_loop.enqueue().result()
    assert life == []


@in_loop
async def test_an_embedded_worker_uses_the_applications_loop(sqlite_url, life):
    async with Scheduler(sqlite_url, "embedded") as scheduler:
        await scheduler.astart()
        run = await scheduler.aenqueue(which_loop)
        assert await run.aresult(60) == await which_loop()
        for blocking in (run.result, scheduler.shutdown):
            with pytest.raises(InvalidInput, match=f"await a{blocking.__name__}"):
                blocking()
    loop = asyncio.get_running_loop()
    assert life == [("start", loop), ("end", loop)]


def test_a_job_outlives_an_application_whose_loop_ends_without_a_shutdown(sqlite_url):
    began, scheduler = asyncio.Event(), Scheduler(sqlite_url, "embedded")

    @handler(name="loops.long")
    async def long(context):
        if not began.is_set():
            began.set()
            await asyncio.sleep(600)
        return "done"

    async def application():
        await scheduler.astart()
        run = await scheduler.aenqueue(long)
        await began.wait()
        return run

    with scheduler:
        run = asyncio.run(application())
        assert scheduler.wait(0)
        scheduler.start()
        assert run.result(60) == "done"
