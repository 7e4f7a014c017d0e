"""The kit takes every enqueue in the process, and asserts on typed calls."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from contextvars import ContextVar
from decimal import Decimal
from types import ModuleType
from uuid import UUID

import aiosqlite
import pytest
from sqlalchemy import create_engine, inspect

import dispatcher
from consumers import Context, handler, lifespan
from dispatcher import InvalidInput, Scheduler
from dispatcher.handlers import hooks, registry
from dispatcher.scheduler import default
from dispatcher.testing import ManualScheduler

ORDER, OTHER = UUID(int=0xABC), UUID(int=2)


@handler(name="captured.receipt")
def receipt(order: UUID, total: Decimal = Decimal(1)) -> Decimal:
    return total * 2


@handler(name="captured.checkout")
async def checkout(context: Context, order: UUID):
    await receipt.aenqueue(order)


@pytest.fixture
def real(tmp_path, monkeypatch):
    """An application's scheduler, made and configured before the kit as an import would."""
    monkeypatch.setattr(default, "_configured", None)
    with dispatcher.configure(tmp_path / "real.db") as scheduler:
        yield scheduler


def test_nothing_reaches_the_real_store(real, tmp_path):
    looked_up_early = real.enqueue
    with ManualScheduler() as kit, closing(sqlite3.connect(tmp_path / "real.db")) as connection:
        receipt.enqueue(ORDER)
        receipt.using(scheduler=real, connection=connection).enqueue(ORDER)
        looked_up_early(receipt, {"order": ORDER}, connection=connection)
        real.enqueue_many([receipt.request(ORDER)])
        with Scheduler(tmp_path / "new.db", "amqp://127.0.0.1:1") as short_lived:
            short_lived.start()
            run = short_lived.enqueue(receipt.request(ORDER, Decimal("2.5")))
        receipt.using(key="k", after="1h").enqueue(OTHER)
        assert real.cancel(key="k", job=receipt) == "cancelled"
        connection.commit()

        assert run.result() == Decimal(5)
        kit.assert_ran(receipt.request(ORDER), times=5)
        with pytest.raises(AssertionError, match="found 5"):
            kit.assert_not_enqueued(receipt)

    assert (real.runs(), real.jobs()) == ([], [])
    assert not (tmp_path / "new.db").exists()
    # After the test, each scheduler is itself again.
    assert receipt.enqueue(ORDER).id == real.runs()[0].id
    with short_lived:
        assert short_lived.runs() == []


def test_the_fixture_takes_awaited_calls_and_those_of_handlers(real, manual_scheduler, tmp_path):
    async def view():
        async with aiosqlite.connect(tmp_path / "real.db") as connection:
            await real.aenqueue(checkout.request(OTHER), connection=connection)
        run = await receipt.using(after="1h").aenqueue(ORDER, Decimal(3))
        return await run.aresult(timeout="2h")

    assert asyncio.run(view()) == Decimal(6)
    manual_scheduler.assert_ran(receipt.request(order=OTHER), times=1)


def test_with_the_applications_database_a_rollback_is_real(db_url):
    engine = create_engine(db_url.replace("postgresql://", "postgresql+psycopg://"))
    with ManualScheduler(db_url, capture=True) as kit, engine.connect() as connection:
        own = Scheduler("memory")
        own.enqueue(receipt.request(ORDER), connection=connection)
        connection.rollback()
        kit.assert_not_enqueued(receipt)

        runs = [receipt.using(key="k", after="1h", connection=connection).enqueue(ORDER)]
        connection.commit()
        runs += [receipt.using(key="k", after="1h", connection=connection).enqueue(ORDER)]
        connection.commit()
        assert [run.result("2h") for run in reversed(runs)] == [2, 2]
        kit.assert_ran(receipt, times=1)
    engine.dispose()


def test_assertions_take_typed_calls(manual_scheduler):
    kit = manual_scheduler
    call = receipt.using(after="2h", key="k", priority=3, queue="mail", meta={"tenant": "a"})
    call.enqueue(ORDER, Decimal("19.90"))
    kit.enqueue("captured.receipt", {"order": str(ORDER).upper()})

    kit.assert_enqueued(call.request(ORDER, Decimal("19.9")), times=1)
    kit.assert_enqueued(receipt.request(ORDER), times=2)
    for job in (receipt, "captured.receipt"):
        kit.assert_enqueued(job, {"order": ORDER}, times=2)
        kit.assert_enqueued(job, {"order": str(ORDER)}, times=2)
        kit.assert_not_enqueued(job, {"order": OTHER})
    for change in ({"after": "1h"}, {"key": "j"}, {"queue": "q"}, {"meta": {"tenant": "b"}}):
        kit.assert_not_enqueued(call.using(**change).request(ORDER))
    with pytest.raises(AssertionError, match=f"data=.*{OTHER}.*after='2h'"):
        kit.assert_enqueued(call.request(OTHER))
    with pytest.raises(InvalidInput, match="did you mean 'order'"):
        kit.assert_not_enqueued(receipt, {"ordr": ORDER})


def test_lifespans_run_round_the_kits_jobs():
    client, events = ContextVar("client"), []

    @lifespan
    def connect():
        client.set("connected")
        yield
        events.append("closed")

    @handler
    def use():
        return client.get()

    try:
        with ManualScheduler():
            assert (use.enqueue().result(), events) == ("connected", [])
    finally:
        hooks.lifespan_hooks.clear()
    assert events == ["closed"]


def test_declared_triggers_fire_only_in_tests_that_ask(monkeypatch):
    monkeypatch.setattr(registry, "_handlers", {})
    module = ModuleType("nightly")
    monkeypatch.setitem(sys.modules, "nightly", module)
    exec(
        "from consumers import handler\n@handler(cron='30 2 * * *')\ndef tidy(): ...", vars(module)
    )

    with ManualScheduler() as kit:

        @handler(cron="0 12 * * *")
        def own(): ...

        kit.advance("1d")
        kit.assert_ran(own, times=1)
        with pytest.raises(AssertionError, match=r"declare\(HANDLER\)"):
            kit.assert_ran(module.tidy)

    for source in (module.tidy, module, "nightly"):
        with ManualScheduler() as kit:
            kit.declare(source)
            kit.advance("2d")
            assert [run.job for run in kit.ran()] == ["nightly.tidy"] * 2
    with ManualScheduler() as kit, pytest.raises(InvalidInput, match="has no handlers"):
        kit.declare("json")


def test_each_test_has_a_postgresql_store_of_its_own(postgres_url):
    engine = create_engine(postgres_url.replace("postgresql://", "postgresql+psycopg://"))
    with Scheduler(postgres_url) as existing:
        kept = existing.enqueue(receipt.request(OTHER))
        for leaves_a_transaction_open in (True, False, False):
            with ManualScheduler(postgres_url, capture=True) as kit:
                assert kit.runs() == []
                receipt.enqueue(ORDER)
                if leaves_a_transaction_open:
                    receipt.using(connection=(held := engine.connect())).enqueue(ORDER)
                    blocked = kit.store.database
        held.close()
        blocked.drop()
        assert [run.id for run in existing.runs()] == [kept.id]
    assert sorted(inspect(engine).get_schema_names()) == [
        "dispatcher",
        "information_schema",
        "public",
    ]
    engine.dispose()
