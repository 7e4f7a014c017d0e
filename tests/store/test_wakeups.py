"""Commits on PostgreSQL wake those who sleep, notify nobody else, and fall back to polling."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psycopg
import pytest

from dispatcher import RunFailed, Scheduler
from dispatcher.scheduler import result_watcher
from dispatcher.store import wakeups
from dispatcher.store.database import notifications, postgres_listener
from tests.faults.proxy import Proxy
from tests.support.servers import PrivatePostgres
from tests.support.waiting import wait_until

LISTENERS = """SELECT DISTINCT pid FROM pg_locks WHERE locktype = 'advisory'
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


@pytest.fixture
def open_client(postgres_url):
    with ExitStack() as stack:
        yield lambda url=postgres_url: stack.enter_context(Scheduler(url))


@pytest.fixture
def client(open_client):
    made = open_client()
    made.add_job("work", "work")
    return made


@pytest.fixture
def admin(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(result_watcher, "FALLBACK_POLL_SECONDS", 3600)


@pytest.fixture
def announced(client, admin):
    """Return a function that lists the payloads, other than probes, since it was last called."""
    channel = notifications.channel_of(client.store.id)
    admin.execute(channel.listen)

    def since_last_call():
        admin.execute(channel.probe.replace(notifications.PROBE, "end"))
        found = []
        with closing(admin.notifies(timeout=30)) as arriving:
            while (payload := next(arriving).payload) != "end":
                found.append(payload)
        return [each for each in found if each != notifications.PROBE]

    return since_last_call


class Sleeper:
    """Uses a store's wake-ups as a scheduler does."""

    def __init__(self, client):
        self.store, self.wakeups = client.store, client.store.wakeups
        self.wakeups.serve_work(lambda: None)

    def try_to_sleep(self):
        if not self.wakeups.covers_work:
            self.wakeups.ask_to_cover_work(self.store.id)
        return self.wakeups.covers_work

    def is_refused(self):
        self.try_to_sleep()
        listening = self.wakeups._listening
        wait_until(lambda: listening.covers_work or not listening.wants_work)
        return not listening.covers_work


@contextmanager
def awaiting(client, runs):
    """Wait for each run on a thread of its own, through this client."""
    with ThreadPoolExecutor(len(runs)) as pool:
        handles = client._handles(run.id for run in runs)
        futures = [pool.submit(handle.result, "60s") for handle in handles]
        wait_until(lambda: len(client.store.wakeups._waiters) == len(runs))
        wait_until(lambda: client.store.wakeups.covers_results)
        yield futures


def test_nothing_is_announced_while_nobody_sleeps(client, announced):
    client.cancel(client.enqueue("work"))
    assert announced() == []


def test_only_the_first_of_many_enqueues_notifies(client, open_client, announced, admin):
    sleeper = Sleeper(open_client())
    wait_until(sleeper.try_to_sleep)
    client.enqueue("work")
    wait_until(lambda: not admin.execute(LISTENERS).fetchall())
    assert not sleeper.wakeups.covers_work
    client.enqueue("work")
    assert announced() == [notifications.WORK]


def test_an_enqueue_of_one_statement_notifies_too(client, open_client, announced):
    client.enqueue("work")
    wait_until(Sleeper(open_client()).try_to_sleep)
    client.enqueue("work")
    assert announced() == [notifications.WORK]


def test_nobody_falls_asleep_while_an_unannounced_enqueue_is_uncommitted(
    client, open_client, postgres_url
):
    sleeper = Sleeper(open_client())
    with psycopg.connect(postgres_url) as connection:
        client.enqueue("work", connection=connection)
        assert sleeper.is_refused()
    wait_until(sleeper.try_to_sleep)


def test_a_scheduler_that_stops_wakes_those_asleep_under_its_lock(client, open_client):
    first, second = Sleeper(open_client()), Sleeper(open_client())
    wait_until(first.try_to_sleep)
    wait_until(second.try_to_sleep)
    first.wakeups.serve_work(None)
    wait_until(lambda: second.wakeups.work_heard_at)


def test_a_caller_can_still_commit_in_two_phases(open_client):
    with PrivatePostgres({"max_prepared_transactions": 1}) as server:
        client, sleeper = open_client(server.url), Sleeper(open_client(server.url))
        client.add_job("work", "work")
        with psycopg.connect(server.url, autocommit=True) as connection:
            wait_until(lambda: sleeper.try_to_sleep() or connection.execute(LISTENERS).fetchall())
        with psycopg.connect(server.url) as connection:
            connection.tpc_begin("order")
            run = client.enqueue("work", connection=connection)
            connection.tpc_prepare()
            connection.tpc_commit()
        assert run.record().state == "pending"
        assert not sleeper.try_to_sleep()


def test_many_waiters_share_one_connection(client, open_client, admin, no_fallback):
    runs = client.enqueue_many("work", [{}] * 20)
    with awaiting(open_client(), runs) as futures:
        assert len(admin.execute(LISTENERS).fetchall()) == 1
        for run in runs:
            client.cancel(run)
        assert all(isinstance(each.exception(30), RunFailed) for each in futures)


@pytest.mark.parametrize("count", [50, notifications.MOST_TAGS + 1])
def test_runs_that_end_together_cost_one_notification(
    client, open_client, announced, no_fallback, count
):
    runs = client.enqueue_many("work", [{}] * count)
    with awaiting(open_client(), runs[-1:]) as [future]:
        client.remove_job("work", cancel_runs=True)
        assert isinstance(future.exception(30), RunFailed)
    assert len(announced()) == 1


def test_the_connection_closes_when_nobody_has_waited_for_a_while(client, admin, monkeypatch):
    monkeypatch.setattr(wakeups, "TICK_SECONDS", 0.05)
    monkeypatch.setattr(wakeups, "CLOSE_AFTER_SECONDS", 0.2)
    run = client.enqueue("work")
    assert client.store.wakeups._listening is None
    with awaiting(client, [run]):
        [(pid,)] = admin.execute(LISTENERS).fetchall()
        client.cancel(run)
    session = "SELECT 1 FROM pg_stat_activity WHERE pid = %s"
    wait_until(lambda: not admin.execute(session, [pid]).fetchall())


def test_a_waiter_listens_again_after_its_connection_is_killed(
    client, open_client, admin, no_fallback
):
    run, waiter = client.enqueue("work"), open_client()
    with awaiting(waiter, [run]) as [future]:
        [killed] = admin.execute(LISTENERS).fetchall()
        admin.execute("SELECT pg_terminate_backend(%s)", killed)
        wait_until(lambda: set(admin.execute(LISTENERS).fetchall()) - {killed})
        client.cancel(run)
        assert isinstance(future.exception(30), RunFailed)


def test_a_silent_connection_stops_covering_until_the_link_is_back(
    client, open_client, postgres_url, monkeypatch
):
    monkeypatch.setattr(postgres_listener, "PROBE_AFTER_SECONDS", 0.5)
    monkeypatch.setattr(postgres_listener, "ANSWER_SECONDS", 1)
    with closing(Proxy(postgres_url)) as proxy:
        sleeper = Sleeper(open_client(proxy.url))
        wait_until(sleeper.try_to_sleep)
        with proxy.silent():
            wait_until(lambda: not sleeper.wakeups.covers_work)
        wait_until(sleeper.try_to_sleep)


def test_a_connection_that_hears_no_probe_covers_nothing(client, monkeypatch, caplog):
    caplog.set_level("INFO", "dispatcher")
    monkeypatch.setattr(postgres_listener, "ANSWER_SECONDS", 0.5)
    monkeypatch.setattr(notifications.channel_of(client.store.id), "listen", "LISTEN elsewhere")
    sleeper = Sleeper(client)
    wait_until(lambda: sleeper.try_to_sleep() or "notifications do not arrive" in caplog.text)
    assert not sleeper.wakeups.covers_work


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_listens_for_itself_and_leaves_its_parent_listening(
    client, open_client, admin, no_fallback
):
    (first, second), waiter = client.enqueue_many("work", [{}, {}]), open_client()

    def in_child():
        with awaiting(waiter, [second]) as [future]:
            client.cancel(second)
            assert isinstance(future.exception(30), RunFailed)
        waiter.shutdown()

    with awaiting(waiter, [first]) as [future]:
        before = admin.execute(LISTENERS).fetchall()
        child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
        wait_until(lambda: admin.execute(LISTENERS).fetchall() == before)
        client.cancel(first)
        assert isinstance(future.exception(30), RunFailed)


def test_shutdown_ends_the_thread(client):
    wait_until(Sleeper(client).try_to_sleep)
    thread = client.store.wakeups._listening
    client.shutdown()
    wait_until(lambda: thread not in threading.enumerate())
