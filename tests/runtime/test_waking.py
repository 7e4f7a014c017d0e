"""A running scheduler acts on other processes' commits, with every regular round turned off."""

from contextlib import ExitStack
from datetime import timedelta

import psycopg
import pytest

from consumers.worker import Worker
from dispatcher import Every, Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.common.times import SECOND
from dispatcher.engine import backlog_claimer, windows
from dispatcher.engine.services import (
    admit_runs,
    fire_triggers,
    publish_runs,
    send_cancels,
    send_markers,
    watch_timers,
)
from dispatcher.scheduler import run_handle
from dispatcher.store import timers
from dispatcher.store.run_row import Cancel
from dispatcher.store.runs import read
from tests.support import sample_handlers as handlers
from tests.support.pgbouncer import PrivatePgBouncer
from tests.support.waiting import wait_until

HOUR = timedelta(hours=1)


@pytest.fixture(autouse=True)
def no_regular_rounds(monkeypatch):
    monkeypatch.setattr(watch_timers, "FALLBACK_POLL", 3600 * SECOND)
    monkeypatch.setattr(fire_triggers, "LOOK_AGAIN", HOUR)
    for module in (admit_runs, send_cancels):
        monkeypatch.setattr(module, "UNTIL_WOKEN", HOUR)
    for module in (publish_runs, send_markers):
        monkeypatch.setattr(module, "IDLE", HOUR)


@pytest.fixture
def client(db_url):
    with Scheduler(db_url) as made:
        made.add_job("work", "work")
        yield made


@pytest.fixture
def start(client, db_url):
    broker = InProcessBroker()

    def start_one():
        scheduler = stack.enter_context(Scheduler(db_url, broker))
        scheduler.start()
        return scheduler

    with ExitStack() as stack:
        yield start_one


def fall_asleep(scheduler):
    """On SQLite it never does, and the same tests then cover polling."""
    store = scheduler.store
    wait_until(lambda: store.wakeups.covers_work or not store.database.can_notify)


def reaches(run, state):
    return wait_until(lambda: run.record().state == state, what=f"the state {state}")


def test_each_kind_of_commit_wakes_it(client, start):
    later, cancelled = (client.enqueue("work", after="1h") for _ in range(2))
    client.cancel(cancelled)
    scheduler = start()

    fall_asleep(scheduler)
    reaches(run := client.enqueue("work"), "queued")
    fall_asleep(scheduler)
    reaches(client.move(later, after="50ms"), "queued")
    fall_asleep(scheduler)
    reaches(client.retry(cancelled, now=True)[0], "queued")

    client.pause("work")
    reaches(held := client.enqueue("work"), "waiting")
    fall_asleep(scheduler)
    client.resume("work")
    reaches(held, "queued")

    def is_announced():
        with client.store.read() as tx:
            return all(row.cancel == Cancel.ANNOUNCED for row in read(tx, [run.id]))

    fall_asleep(scheduler)
    client.cancel(run)
    wait_until(is_announced)

    fall_asleep(scheduler)
    client.schedule("often", Every("100ms"))
    wait_until(lambda: len(client.runs(job="often")) >= 2)


@pytest.mark.parametrize("db_url", ["postgres"], indirect=True)
def test_a_callers_commit_wakes_it(client, start, db_url):
    fall_asleep(start())
    with psycopg.connect(db_url) as connection:
        run = client.enqueue("work", connection=connection)
    reaches(run, "queued")


def test_room_that_a_standby_scheduler_makes_is_filled(client, start):
    client.add_job("note", handlers.note)
    standby = start()
    wait_until(lambda: standby.runtime.engine.collect._subscription)
    standby.standby()
    firing = start()
    runs = client.enqueue_many("note", [{}] * 5 * windows.FEW)
    reaches(runs[0], "queued")
    fall_asleep(firing)
    worker = Worker(firing.runtime.open_broker(), firing.runtime.namespace, pool="thread")
    worker.add_queue("default")
    worker.start()
    try:
        assert runs[-1].result("30s") == {}
    finally:
        worker.stop(True)


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
def test_a_stuck_backlog_is_not_read_at_every_poll(client, start, monkeypatch):
    calls = []

    def counting(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda given: calls.append(name) or real(given))

    counting(watch_timers.WatchTimers, "step")
    counting(timers, "earliest")
    counting(backlog_claimer.BacklogClaimer, "claim")
    runs = client.enqueue_many("work", [{}] * 2 * windows.FEW)
    start()
    reaches(runs[0], "queued")
    calls.clear()
    wait_until(lambda: calls.count("step") >= 40)
    assert calls.count("claim") < 20
    assert calls.count("earliest") < 20


def test_a_result_from_this_process_needs_no_poll_and_no_notification(client, db_url, monkeypatch):
    class NeverTimesOut(run_handle.threading.Event):
        def wait(self, timeout):
            assert super().wait(30)

    monkeypatch.setattr(run_handle, "threading", type("threading", (), {"Event": NeverTimesOut}))
    with Scheduler(db_url, "embedded") as scheduler:
        scheduler.store.database.can_notify = False
        scheduler.add_job("note", handlers.note)
        scheduler.start()
        assert scheduler.enqueue("note", {"n": 1}, after="200ms").result() == {"n": 1}


@pytest.mark.parametrize("db_url", ["postgres"], indirect=True)
def test_behind_a_pooler_it_polls_and_leaves_nothing_on_the_server(client, db_url, caplog):
    caplog.set_level("INFO", "dispatcher")
    left = """SELECT (SELECT count(*) FROM pg_listening_channels()), count(*) FROM pg_locks
        WHERE locktype = 'advisory' AND pid = pg_backend_pid()"""
    with PrivatePgBouncer(db_url) as pooler:
        with Scheduler(pooler.url, InProcessBroker()) as scheduler:
            scheduler.start()
            wait_until(lambda: "a pooler stands between" in caplog.text)
            reaches(client.enqueue("work"), "queued")
        # Open transactions take up more server connections than the scheduler can have used.
        with ExitStack() as stack:
            for _ in range(15):
                connection = stack.enter_context(psycopg.connect(pooler.url))
                assert connection.execute(left).fetchone() == (0, 0)
