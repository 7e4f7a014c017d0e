"""Each call that takes `connection=` shares the caller's fate, on every driver and wrapper."""

import asyncio
import sqlite3
from contextlib import closing
from functools import partial
from uuid import UUID, uuid4

import asyncpg
import psycopg
import psycopg2.extensions
import psycopg2.extras
import pytest
from sqlalchemy import create_engine

from consumers import handler
from dispatcher import Every, InvalidInput, NotFound, RunRequest, Scheduler
from dispatcher.store.database.postgres_arrays import array_text
from tests.support.connections import ASYNC, BLOCKING, caller_for, in_loop, url_with
from tests.support.postgres import fresh_database

# Text that each driver's quoting, placeholders and arrays could get wrong.
ODD = ["100% %s $1 ?", 'a "b", {c}', "back\\slash'", "NULL", "é😀"]


@pytest.fixture(scope="module")
def stores(postgres_server, tmp_path_factory):
    with (
        fresh_database(postgres_server) as url,
        Scheduler(url) as on_postgres,
        Scheduler(file := f"sqlite:///{tmp_path_factory.mktemp('drivers')}/s.db") as on_sqlite,
    ):
        yield {False: (url, on_postgres), True: (file, on_sqlite)}


@pytest.fixture(params=BLOCKING + ASYNC)
def driver(request):
    return request.param


@pytest.fixture
def url(stores, driver):
    return stores["sqlite" in driver][0]


@pytest.fixture
def scheduler(stores, driver):
    return stores["sqlite" in driver][1]


@pytest.fixture
def job(scheduler, namespace):
    scheduler.add_job(namespace, "note")
    return namespace


def states(scheduler, job):
    return sorted(run.state for run in scheduler.runs(job=job))


@pytest.mark.parametrize("wrapper", ["plain", "connection", "session", "scoped"])
@in_loop
async def test_a_first_statement_commits_or_rolls_back(scheduler, url, job, driver, wrapper):
    async with caller_for(url, driver, wrapper) as caller:
        await caller.call(scheduler, "enqueue", job)
        await caller.rollback()
        run = await caller.call(scheduler, "enqueue", job, {"raw": b"\0\xff"})
        with pytest.raises(NotFound):
            await caller.call(scheduler, "enqueue", "absent")
        await caller.execute("SAVEPOINT inner_part")
        await caller.call(scheduler, "fire", job)
        await caller.execute("ROLLBACK TO inner_part")
        assert states(scheduler, job) == []
        await caller.commit()
    assert states(scheduler, job) == ["pending"]
    assert run.record().data == {"raw": b"\0\xff"}


@pytest.mark.parametrize("wrapper", ["plain", "session"])
@in_loop
async def test_autocommit_commits_each_call_whole(scheduler, url, job, driver, wrapper):
    async with caller_for(url, driver, wrapper, autocommit=True) as caller:
        with pytest.raises(NotFound):
            await caller.call(scheduler, "enqueue", "absent")
        await caller.call(scheduler, "enqueue_many", job, [{}, {}])
        assert states(scheduler, job) == ["pending"] * 2


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg_async"])
@in_loop
async def test_a_sessions_nested_transaction_may_be_its_first(scheduler, url, job, driver):
    async with caller_for(url, driver, "session") as caller, caller.connection.begin():
        nested = await caller.connection.begin_nested()
        await caller.call(scheduler, "enqueue", job)
        await nested.rollback()
        kept = await caller.call(scheduler, "enqueue", job)
    assert [run.id for run in scheduler.runs(job=job)] == [kept.id]


@in_loop
async def test_keys_moves_cancels_and_retries(scheduler, url, job, driver, monkeypatch):
    as_json = (list, psycopg2.extensions.ISQLQuote)
    monkeypatch.setitem(psycopg2.extensions.adapters, as_json, psycopg2.extras.Json)
    requests = [RunRequest({"key": key}, "1h", key=key, priority=n) for n, key in enumerate(ODD)]
    async with caller_for(url, driver) as caller:
        # A driver may prepare a statement that it has run five times.
        for _ in range(7):
            await caller.rollback()
            runs = await caller.call(scheduler, "enqueue_many", job, [*requests, {}])
        again = await caller.call(scheduler, "enqueue", job, key=ODD[0], unique_for="1h")
        assert (again, again.created) == (runs[0], False)
        await caller.commit()
        assert [(r.record().key, r.record().data) for r in runs[:-1]] == [
            (key, {"key": key}) for key in ODD
        ]
        for end, year, state in (
            (caller.rollback, None, "waiting"),
            (caller.commit, 2100, "cancelled"),
        ):
            await caller.call(scheduler, "move", key=ODD[1], job=job, at="2100-01-01T00:00Z")
            assert await caller.call(scheduler, "cancel", key=ODD[2], job=job) == "cancelled"
            assert await caller.call(scheduler, "cancel", runs[-1]) == "cancelled"
            await end()
            assert (runs[1].record().scheduled_for.year == 2100) == bool(year)
            assert runs[2].record().state == state
        for end, state in ((caller.rollback, "cancelled"), (caller.commit, "pending")):
            assert len(await caller.call(scheduler, "retry", runs[2], runs[-1])) == 2
            await end()
            assert runs[-1].record().state == state


@in_loop
async def test_definitions_and_pauses(scheduler, url, job, driver):
    def stored():
        jobs, triggers = scheduler.jobs(f"{job}/*"), scheduler.triggers(f"{job}/*")
        calendars = [each for each in scheduler.calendars() if each.name == job]
        return len(jobs), len(triggers), len(calendars), len(scheduler.pauses())

    a, b, every_hour = f"{job}/a", f"{job}/b", {"every": "1h", "start": "2020-01-01T00:00Z"}
    file = {
        "jobs": {f"{job}/{n}": {"handler": "note", "tags": ["x"], "retries": n} for n in range(3)},
        "triggers": {f"{job}/{n}": {"job": f"{job}/{n}", "every": f"{n + 1}h"} for n in range(3)},
    }
    async with caller_for(url, driver) as caller:
        call = partial(caller.call, scheduler)
        for end, left in ((caller.rollback, (0, 0, 0, 0)), (caller.commit, (5, 5, 1, 2))):
            await call("add_calendar", job, weekdays=["sun"])
            await call("add_job", a, "note", data={"odd": ODD})
            await call("add_trigger", a, a, calendars=[job], **every_hour)
            await call("schedule", "note", Every("1h"), key=b)
            await call("apply", file)
            await call("pause", f"{job}/*", reason=ODD[0], duration="1h")
            await end()
            assert stored() == left
        for end, left in ((caller.rollback, (5, 5, 1, 2)), (caller.commit, (0, 0, 0, 0))):
            assert len(await call("backfill", a, "2020-01-01T01:00Z", "2020-01-01T03:00Z")) == 3
            await call("add_job", a, "note", max_concurrent=1, queue="other")
            await call("add_trigger", a, a, every="2h")
            await call("add_calendar", job, weekdays=["sat"])
            await call("resume", f"{job}/*")
            await call("remove_trigger", a)
            await call("remove_job", f"{job}/*", cancel_runs=True)
            await call("remove_calendar", job)
            await end()
            assert stored() == left
    assert states(scheduler, a) == ["cancelled"] * 3


@in_loop
async def test_a_handlers_first_call_makes_its_job(scheduler, url, driver, namespace):
    @handler(name=namespace, retries=2, debounce="5s")
    def reindex(record: UUID): ...

    async with caller_for(url, driver) as caller:
        for end in (caller.rollback, caller.commit):
            await caller.call(scheduler, "enqueue", reindex.request(uuid4()))
            await end()
    assert states(scheduler, namespace) == ["waiting"]


@in_loop
async def test_a_first_call_makes_the_store_behind_an_older_snapshot(postgres_url):
    @handler(name="drivers.first")
    def first(): ...

    async with Scheduler(postgres_url) as scheduler, caller_for(postgres_url, "asyncpg") as caller:
        await caller.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; CREATE TABLE t ()")
        run = await caller.call(scheduler, "enqueue", first)
        await caller.commit()
        assert run.record().state == "pending"


@pytest.mark.parametrize("wrapper", ["plain", "session"])
@in_loop
async def test_the_wrong_form_of_a_call_names_the_right_one(scheduler, url, job, driver, wrapper):
    async with caller_for(url, driver, wrapper) as caller:
        right = "await a" if caller.is_async else "`"
        caller.is_async = not caller.is_async
        for name, arguments in (
            ("enqueue", [job]),
            ("enqueue_many", [job, [{}]]),
            ("cancel", ["x"]),
            ("pause", [job]),
        ):
            with pytest.raises(InvalidInput, match=rf"{right}{name}\(\.\.\.\)"):
                await caller.call(scheduler, name, *arguments)
        await caller.commit()
    assert states(scheduler, job) == []


@in_loop
async def test_another_database_is_refused_and_stays_usable(
    scheduler, url, job, driver, postgres_server, sqlite_url
):
    async with caller_for(url, driver) as caller:
        await caller.call(scheduler, "enqueue", job)
    async with caller_for(sqlite_url if "sqlite" in driver else postgres_server, driver) as caller:
        with pytest.raises(InvalidInput, match="does not reach the store"):
            await caller.call(scheduler, "enqueue", job)
        await caller.execute("SELECT 1")


@pytest.mark.parametrize("driver", ASYNC)
@in_loop
async def test_blocking_code_that_sqlalchemy_runs_for_an_async_session(scheduler, url, job, driver):
    async with caller_for(url, driver, "session") as caller:
        session = caller.connection
        for end in (session.rollback, session.commit):
            await session.run_sync(lambda inner: scheduler.enqueue(job, connection=inner))
            await end()
        await session.connection()
        with pytest.raises(InvalidInput, match="await aenqueue"):
            scheduler.enqueue(job, connection=session.sync_session)
        await session.commit()
    assert states(scheduler, job) == ["pending"]


@pytest.mark.parametrize("driver", ASYNC)
@pytest.mark.parametrize("wrapper", ["plain", "session"])
@in_loop
async def test_calls_that_share_a_connection_take_turns(scheduler, url, job, driver, wrapper):
    async with caller_for(url, driver, wrapper) as caller:
        await asyncio.gather(*(caller.call(scheduler, "enqueue", job) for _ in range(10)))
        await caller.commit()
    assert states(scheduler, job) == ["pending"] * 10


@pytest.mark.parametrize("driver", BLOCKING)
def test_a_raw_connection_from_sqlalchemys_pool(scheduler, url, job, driver):
    engine = create_engine(url_with(url, driver))
    with closing(engine.raw_connection()) as connection:
        for end in (connection.rollback, connection.commit):
            scheduler.enqueue(job, connection=connection)
            end()
    engine.dispose()
    assert states(scheduler, job) == ["pending"]


@pytest.mark.parametrize("driver", ["psycopg"])
def test_a_connection_in_pipeline_mode(scheduler, url, job):
    with psycopg.connect(url) as connection, connection.pipeline():
        run = scheduler.enqueue(job, after="1h", connection=connection)
        assert scheduler.cancel(run, connection=connection) == "cancelled"
    assert states(scheduler, job) == ["cancelled"]


@pytest.mark.parametrize("driver", ["asyncpg"])
@in_loop
async def test_what_is_not_one_connection_to_this_kind_of_store_is_refused(scheduler, url, job):
    async with asyncpg.create_pool(url, min_size=0) as pool:
        with pytest.raises(InvalidInput, match=r"asyncpg\.Pool.* one open connection"):
            await scheduler.aenqueue(job, connection=pool)
    with (
        closing(sqlite3.connect(":memory:")) as connection,
        pytest.raises(InvalidInput, match=r"sqlite3\.Connection, but the store is PostgreSQL"),
    ):
        scheduler.enqueue(job, connection=connection)


def test_odd_text_survives_in_a_list_on_our_own_connections(postgres_url):
    with Scheduler(postgres_url) as scheduler, scheduler.store.read() as tx:
        for values in ([], [""], ["a", "b"], ['","'], ["a", None], ODD, *([odd] for odd in ODD)):
            found = tx.cursor.execute("SELECT %s::text[]", [array_text(values)]).fetchone()
            assert found == (values,)
