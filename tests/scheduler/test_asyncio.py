"""The awaitable calls: they block no loop, survive cancels, and need few threads."""

import asyncio
import contextvars
import inspect
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import asyncpg
import psycopg
import pytest
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

from consumers import handler
from dispatcher import NotFound, RunFailed, Scheduler
from dispatcher.common.errors import StoreUnavailable
from dispatcher.handlers.hooks import enqueue_hooks
from dispatcher.scheduler import awaiting, result_watcher, run_handle
from dispatcher.store import threads
from dispatcher.testing import ManualScheduler
from tests.support.connections import ASYNC, caller_for, in_loop, url_with
from tests.support.pgbouncer import PrivatePgBouncer
from tests.support.servers import PrivatePostgres
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

WAITING_FOR_LOCKS = """SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event_type = 'Lock'"""


@handler(name="asyncio.double")
async def double(n: int) -> int:
    if n < 0:
        raise ValueError("negative")
    return 2 * n


@pytest.fixture(params=ASYNC)
def driver(request):
    return request.param


@pytest.fixture
def url(request):
    """The store for the test's driver, if it has one, and else on each database."""
    if "db_url" in request.fixturenames:
        return request.getfixturevalue("db_url")
    is_sqlite = "driver" in request.fixturenames and "sqlite" in request.getfixturevalue("driver")
    return request.getfixturevalue("sqlite_url" if is_sqlite else "postgres_url")


@pytest.fixture
def scheduler(url):
    with Scheduler(url) as opened:
        opened.add_job("j", "note")
        yield opened


@pytest.fixture
def hook():
    before = list(enqueue_hooks)
    yield enqueue_hooks.append
    enqueue_hooks[:] = before


@pytest.fixture
def looks(monkeypatch):
    """The thread and the ids of each look that waiters have had at their runs."""
    made, look_at = [], result_watcher.look_at

    def noted(store, ids):
        found = look_at(store, ids)
        made.append((threading.get_ident(), ids))
        return found

    for module in (result_watcher, run_handle):
        monkeypatch.setattr(module, "look_at", noted)
    return made


async def until(condition):
    return await asyncio.to_thread(wait_until, condition, 60)


def waiting_for_locks(url):
    with psycopg.connect(url) as connection:
        return connection.execute(WAITING_FOR_LOCKS).fetchone()[0]


def in_forked_child(function):
    child = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@in_loop
async def test_each_call_on_runs_can_be_awaited(db_url):
    async with Scheduler(db_url, "embedded") as scheduler:
        await scheduler.astart()
        run = await scheduler.aenqueue(double, {"n": 2})
        assert await run.aresult("60s") == 4
        many = await scheduler.aenqueue_many(double, [{"n": n} for n in range(3)])
        assert [await each.aresult() for each in many] == [0, 2, 4]
        with pytest.raises(RunFailed, match="negative") as failure:
            await (await scheduler.afire(double, {"n": -1})).aresult("60s")
        assert "raise ValueError" in failure.value.traceback
        await scheduler.astandby()
        assert len(await scheduler.aretry_failed()) == 1

        later = await scheduler.aenqueue(double, {"n": 5}, key="k", after="1h")
        with pytest.raises(TimeoutError, match="still waiting after 0s"):
            await later.aresult("0s")
        assert await scheduler.amove(key="k", at="2100-01-01T00:00Z") == later
        assert (await later.arecord()).scheduled_for.year == 2100
        assert await scheduler.acancel(later) == "cancelled"
        assert [each.id for each in await scheduler.aruns(state="cancelled")] == [later.id]
        assert await scheduler.aretry(later) == [later]
        assert (await scheduler.aget_run(key="k")).state == "waiting"
        assert (await scheduler.acancel_many(job=double, state="waiting")).cancelled == 1
    assert scheduler.wait("0s")


def test_every_method_that_takes_a_connection_has_an_awaitable_form():
    methods = dict(inspect.getmembers(Scheduler, inspect.isfunction))
    blocking = [
        name
        for name, method in methods.items()
        if name[0] != "_"
        and not inspect.iscoroutinefunction(method)
        and "connection" in inspect.signature(method).parameters
    ]
    assert "enqueue" in blocking
    assert [n for n in blocking if not inspect.iscoroutinefunction(methods.get(f"a{n}"))] == []


@in_loop
async def test_a_result_follows_a_merged_call_and_not_a_rolled_back_one(postgres_url):
    async with (
        Scheduler(postgres_url, "embedded") as scheduler,
        caller_for(postgres_url, "asyncpg") as caller,
    ):
        lost = await caller.call(scheduler, "enqueue", double, {"n": 0})
        await caller.rollback()
        with pytest.raises(NotFound):
            await lost.aresult()
        await scheduler.aenqueue(double, {"n": 1}, key="k", after="1h")
        merged = await caller.call(scheduler, "enqueue", double, {"n": 2}, key="k")
        await caller.commit()
        await scheduler.astart()
        assert await merged.aresult("60s") == 4


@in_loop
async def test_hooks_see_the_callers_context_off_the_loop(scheduler, url, driver, hook):
    request_id = contextvars.ContextVar("request_id")
    hook(lambda _: {"id": request_id.get(), "thread": threading.get_ident()})
    async with caller_for(url, driver, autocommit=True) as caller:
        for n, connection in enumerate((None, caller.connection)):
            request_id.set(n)
            meta = (await scheduler.aenqueue("j", connection=connection)).record().meta
            assert meta["id"] == n
            assert meta["thread"] != threading.get_ident()


@pytest.mark.parametrize("autocommit", [False, True])
@in_loop
async def test_a_cancel_at_any_point_leaves_all_or_nothing(scheduler, url, driver, autocommit):
    stored = 0
    async with caller_for(url, driver, "session", autocommit) as caller:
        for statements in range(8):
            await caller.execute("SELECT 1")
            begin, seen = awaiting._Statements._begin, []

            def cancelling(*arguments, begin=begin, seen=seen, statements=statements):
                begin(*arguments)
                seen.append(1)
                if len(seen) > statements:
                    call.cancel()  # noqa: B023

            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(awaiting._Statements, "_begin", cancelling)
                patch.setattr("dispatcher.operations.enqueue.chunks", lambda runs: zip(runs))
                call = asyncio.create_task(caller.call(scheduler, "enqueue_many", "j", [{}] * 3))
                await asyncio.wait([call])
            assert call.cancelled() == (len(seen) > statements)
            await caller.commit()
            stored += 3
            assert len(scheduler.runs()) == stored


@pytest.mark.parametrize("driver", ["asyncpg", "psycopg_async"])
@in_loop
async def test_a_cancel_ends_a_wait_for_a_lock(scheduler, url, driver, monkeypatch):
    monkeypatch.setattr(awaiting, "STUCK_SECONDS", 0.1)
    run = scheduler.enqueue("j", after="1h")
    async with caller_for(url, driver) as holder, caller_for(url, driver) as caller:
        await holder.call(scheduler, "move", run, after="2h")
        call = asyncio.create_task(caller.call(scheduler, "cancel", run))
        await until(lambda: waiting_for_locks(url))
        call.cancel()
        await asyncio.wait([call], timeout=60)
        assert call.cancelled()
        await caller.rollback()
        await caller.call(scheduler, "enqueue", "j")
    assert run.record().state == "waiting"


@in_loop
async def test_a_call_that_is_cancelled_before_it_begins_is_dropped():
    one, gate, made = threads.Threads(most=1), threading.Event(), []
    first, second = one.call(gate.wait), one.call(lambda: made.append("dropped"))
    second.cancel()
    gate.set()
    await asyncio.gather(first, one.call(lambda: made.append("kept")))
    assert made == ["kept"]
    with pytest.raises(RuntimeError, match="StopIteration"):
        await one.call(iter(()).__next__)


@in_loop
async def test_idle_threads_end_and_others_start(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_SECONDS", 0.01)
    pool = threads.Threads(most=1)
    for _ in range(2):
        thread = await pool.call(threading.current_thread)
        await until(lambda thread=thread: not thread.is_alive())


@in_loop
async def test_calls_that_wait_for_a_transaction_do_not_keep_it_from_going_on(scheduler, url):
    run = scheduler.enqueue("j", after="1h")
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))

    async def in_own_transaction(pool):
        async with pool.acquire() as connection, connection.transaction():
            return await scheduler.acancel(run, connection=connection)

    async with (
        asyncpg.create_pool(url, min_size=0, max_size=12) as pool,
        caller_for(url, "asyncpg") as holder,
    ):
        await holder.call(scheduler, "move", run, after="2h")
        calls = [in_own_transaction(pool) for _ in range(100)]
        blocked = asyncio.gather(*calls, *(scheduler.acancel(run) for _ in range(100)))
        await until(lambda: waiting_for_locks(url) == 12 + 6)
        await holder.call(scheduler, "enqueue", "j")
        assert len(await scheduler.aruns()) == 1
        await holder.commit()
        assert sorted(await blocked) == ["cancelled"] + ["finished"] * 199


@pytest.mark.parametrize(("driver", "count"), [("asyncpg", 1000), ("aiosqlite", 100)])
@in_loop
async def test_many_transactions_from_a_small_pool(scheduler, url, driver, count):
    engine = create_async_engine(
        url_with(url, driver),
        pool_size=5,
        max_overflow=0,
        pool_timeout=120,
        connect_args={"timeout": 120},
    )
    before = set(threading.enumerate())

    async def request(n):
        async with AsyncSession(engine) as session:
            # These first calls also make the handler's job.
            await scheduler.aenqueue(double, {"n": n}, connection=session)
            await (session.rollback if n % 2 else session.commit)()

    await asyncio.gather(*map(request, range(count)))
    assert len(set(threading.enumerate()) - before) <= 12
    await engine.dispose()
    assert len(scheduler.runs(limit=count)) == count // 2


@in_loop
async def test_ten_thousand_results_share_a_thread(scheduler, db_url, looks, monkeypatch):
    monkeypatch.setattr(result_watcher, "FALLBACK_POLL_SECONDS", 3600)
    runs, before = scheduler.enqueue_many("j", [{}] * 10_000), set(threading.enumerate())
    waits = asyncio.gather(*(run.aresult() for run in runs), return_exceptions=True)
    await until(lambda: len(set().union(*(ids for _, ids in looks[:]))) == len(runs))
    assert len(set(threading.enumerate()) - before) <= 4
    # This store is told of the commit only as another process's would be.
    with Scheduler(db_url) as other:
        await asyncio.to_thread(other.remove_job, "j", cancel_runs=True)
    assert {(type(each), each.run_id) for each in await waits} == {(RunFailed, r.id) for r in runs}
    assert len({thread for thread, _ in looks}) == 1
    assert not scheduler.store.wakeups._waiters


def test_several_loops_and_a_forked_child_share_a_scheduler(scheduler, db_url):
    async def round_trip():
        run = await scheduler.aenqueue("j")
        wait = asyncio.create_task(run.aresult("60s"))
        await until(lambda: scheduler.store.wakeups._waiters)
        await scheduler.acancel(run)
        with pytest.raises(RunFailed):
            await wait

    async def abandon():
        run = await scheduler.aenqueue("j")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run.aresult(), 0.01)

    asyncio.run(abandon())
    assert not scheduler.store.wakeups._waiters
    in_forked_child(lambda: asyncio.run(round_trip()))
    asyncio.run(round_trip())

    async def wait_for_cancel(run):
        with pytest.raises(RunFailed):
            await run.aresult("60s")

    runs = scheduler.enqueue_many("j", [{}] * 3)
    with ThreadPoolExecutor(3) as pool:
        waits = [pool.submit(asyncio.run, wait_for_cancel(run)) for run in runs]
        wait_until(lambda: len(scheduler.store.wakeups._waiters) == 3)
        for run, wait in zip(runs, waits, strict=True):
            scheduler.cancel(run)
            wait.result(60)


@in_loop
async def test_calls_and_waits_outlive_a_restart_of_the_database(looks):
    with PrivatePostgres() as server, Scheduler(server.url) as scheduler:
        scheduler.add_job("j", "note")
        run, *_ = await asyncio.gather(*(scheduler.aenqueue("j") for _ in range(12)))
        waits = asyncio.gather(
            run.aresult("90s"), asyncio.to_thread(run.result, "90s"), return_exceptions=True
        )
        await until(lambda: len(dict(looks)) == 2)
        server.stop()
        with pytest.raises(StoreUnavailable):
            await run.aresult()
        await asyncio.to_thread(server.start)
        await asyncio.gather(*(scheduler.aenqueue("j") for _ in range(12)))
        await scheduler.acancel(run)
        assert [type(each) for each in await waits] == [RunFailed] * 2

        # Now the pool is full of dead connections, in the parent and in the child.
        server.stop()
        server.start()
        in_forked_child(lambda: scheduler.enqueue("j"))
        await asyncio.gather(*(scheduler.aenqueue("j") for _ in range(12)))
        assert len(await scheduler.aruns()) == 37


@in_loop
async def test_a_shutdown_waits_for_a_job_that_needs_the_applications_loop(sqlite_url):
    loop, began = asyncio.get_running_loop(), threading.Event()

    @handler(name="asyncio.calls_back")
    def calls_back():
        began.set()
        wait_until(lambda: not scheduler.runtime.engine.is_firing)
        return asyncio.run_coroutine_threadsafe(asyncio.sleep(0, "back"), loop).result(60)

    async with Scheduler(sqlite_url, "embedded") as scheduler:
        await scheduler.astart()
        run = await scheduler.aenqueue(calls_back)
        await until(began.is_set)
    assert await run.aresult("0s") == "back"


@in_loop
async def test_the_test_kit_runs_what_is_awaited():
    @handler(name="asyncio.waits")
    async def waits():
        await (await double.aenqueue(1)).aresult()

    async with ManualScheduler() as kit:
        runs = [await double.aenqueue(n) for n in range(3)]
        assert await asyncio.gather(*(run.aresult() for run in runs)) == [0, 2, 4]
        later, began = await double.using(after="1h").aenqueue(5), kit.now
        with pytest.raises(TimeoutError, match="advance the clock"):
            await later.aresult()
        assert await later.aresult("2h") == 10
        assert (kit.now - began).total_seconds() == 3600
        with pytest.raises(RunFailed, match="a handler cannot wait"):
            await (await waits.aenqueue()).aresult()


FIRST_CALL = """
import asyncio, sys, threading
from consumers import handler

@handler
def work(n: int): ...

def note(event, arguments):
    is_slow = event == "import" and arguments[0] in ("sqlalchemy", "psycopg", "alembic", "pydantic")
    if is_slow or event == "sqlite3.connect":
        print(threading.current_thread() is threading.main_thread())

async def main():
    sys.addaudithook(note)
    await work.aenqueue(1)

asyncio.run(main())
"""


def test_the_first_call_imports_and_opens_the_store_off_the_loop(db_url, tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHER_DB", db_url)
    (script := tmp_path / "first.py").write_text(FIRST_CALL)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"False"}


@in_loop
async def test_asyncpg_and_results_through_a_pooler(postgres_url):
    with PrivatePgBouncer(postgres_url) as pooler:
        async with (
            Scheduler(pooler.url, "embedded") as scheduler,
            asyncpg.create_pool(pooler.url, min_size=3, statement_cache_size=0) as pool,
        ):

            async def request(n):
                async with pool.acquire() as connection, connection.transaction():
                    call = double.using(key=str(n), connection=connection, scheduler=scheduler)
                    run = await call.aenqueue(n)
                return await run.aresult("60s")

            await scheduler.astart()
            assert await asyncio.gather(*map(request, range(30))) == list(range(0, 60, 2))
            assert not scheduler.store.wakeups.covers_results


@in_loop
async def test_a_timeout_may_be_seconds_and_says_if_no_scheduler_runs(sqlite_url):
    async with Scheduler(sqlite_url, "embedded") as scheduler:
        run = await scheduler.aenqueue(double.request(1), after="1h")
        with pytest.raises(TimeoutError, match="after 10ms; no scheduler is running"):
            run.result(0.01)
        with pytest.raises(TimeoutError, match="no scheduler is running"):
            await run.aresult(0)
        await scheduler.astart()
        assert not scheduler.wait(0.01)
        with pytest.raises(TimeoutError, match="dispatcher why"):
            await run.aresult(0)


@in_loop
async def test_habits_from_elsewhere_are_told_what_to_write():
    @handler(name="asyncio.returns_a_run")
    async def returns_a_run(context):
        assert not context.wait(0)
        return await double.aenqueue(1)

    async with ManualScheduler() as kit:
        with pytest.raises(ValueError, match="aenqueue"):
            await double.enqueue(1)
        with pytest.raises(ValueError, match="'countdown'; use after"):
            double.using(countdown=5)
        with pytest.raises(ValueError, match="'eta'; use at"):
            kit.enqueue(double, {"n": 1}, eta=kit.now)
        returns_a_run.enqueue()
        await kit.arun_due()
        kit.assert_ran(returns_a_run)
