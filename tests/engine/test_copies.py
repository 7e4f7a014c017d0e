"""Schedulers on copies of one store, which meet on one broker."""

import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from dispatcher import Every, Scheduler
from dispatcher.broker import open_broker
from dispatcher.broker.interface import BrokerUnavailable
from dispatcher.common.errors import EngineFailed
from dispatcher.diagnosis.checks import store_findings
from dispatcher.engine.services import copy_guard
from dispatcher.protocol.topology import Namespace
from dispatcher.store import home
from tests.faults.proxy import Proxy
from tests.support.postgres import fresh_database, postgres_program
from tests.support.waiting import wait_until


class Site:
    def __init__(self, request, stack, db):
        self.request, self.stack, self.db = request, stack, db
        self.broker, self.namespace = map(request.getfixturevalue, ("amqp_url", "namespace"))

    def open(self, db=None, broker=None):
        made = Scheduler(db or self.db, broker or self.broker, namespace=self.namespace)
        return self.stack.enter_context(made)

    def start(self, db=None, broker=None):
        scheduler = self.open(db, broker)
        scheduler.start()
        return scheduler

    def original(self, broker=None):
        scheduler = self.start(broker=broker)
        wait_until(lambda: home.is_at_home(scheduler.store))
        return scheduler

    def copy(self):
        if self.db.startswith("sqlite"):
            url = f"{self.db}.copy"
            with connect(self.db) as source, connect(url) as target:
                source.backup(target)
            return url
        server = self.request.getfixturevalue("postgres_server")
        url = self.stack.enter_context(fresh_database(server))
        restore = [postgres_program("psql"), "-q", url]
        subprocess.run(restore, input=dump(self.db), text=True, check=True, capture_output=True)
        return url


def connect(url):
    return closing(sqlite3.connect(url.removeprefix("sqlite:///")))


def dump(url):
    if url.startswith("sqlite"):
        with connect(url) as connection:
            return "\n".join(connection.iterdump())
    lines = subprocess.check_output([postgres_program("pg_dump"), url], text=True).splitlines(True)
    # These lines hold a key that is new in every dump.
    return "".join(line for line in lines if not line.startswith(("\\restrict", "\\unrestrict")))


def assert_publishes(scheduler):
    run = scheduler.enqueue("any")
    wait_until(lambda: run.record().state == "queued")


@pytest.fixture
def site(request, db_url):
    with ExitStack() as stack:
        made = Site(request, stack, db_url)
        made.open().add_job("any", "any")
        yield made


on_sqlite = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)


def test_a_copy_of_a_live_store_refuses_to_start_and_writes_nothing(site):
    original = site.original()
    original.schedule("any", Every("1s"), key="tick")
    copy = site.copy()
    before = dump(copy)
    with pytest.raises(EngineFailed, match=r"is a copy of one that .* another namespace") as error:
        site.start(copy)
    assert "\n" not in str(error.value)
    assert dump(copy) == before
    original.remove_trigger("tick")
    assert_publishes(original)


@on_sqlite
def test_a_copy_that_looks_like_the_original_gives_way_to_it(site):
    site.original()
    copy = site.open(site.copy())
    home.record_home(copy.store)
    with pytest.raises(EngineFailed, match="is a copy"):
        copy.start()
        copy.wait("30s")


def test_a_restore_whose_original_is_gone_becomes_the_original(site, monkeypatch, caplog):
    site.original().shutdown()
    restored = site.open(site.copy())
    assert home.is_at_home(restored.store) is False
    assert "is a copy" in store_findings(restored.store)[0].message
    monkeypatch.setattr(copy_guard, "SETTLE_SECONDS", 0)
    restored.start()
    assert "takes over the original's queues" in caplog.text
    assert_publishes(restored)
    wait_until(lambda: home.is_at_home(restored.store))


@on_sqlite
@pytest.mark.parametrize("is_restored", [False, True])
def test_schedulers_on_one_store_start_together_and_later(site, is_restored):
    site.original().shutdown()
    db = site.copy() if is_restored else site.db
    with ThreadPoolExecutor(3) as pool:
        schedulers = [*pool.map(site.start, [db] * 3), site.start(db)]
    guards = [each.runtime.engine.guard for each in schedulers]
    wait_until(lambda: all(len(guard._same_database) == 4 for guard in guards))
    assert not any(each.wait("0s") for each in schedulers)
    assert_publishes(schedulers[-1])


@on_sqlite
def test_a_dead_scheduler_that_the_broker_still_shows_stops_nobody(site):
    proxy = site.stack.enter_context(closing(Proxy(site.broker)))
    site.original(proxy.url).standby()
    with proxy.silent():
        assert_publishes(site.start())


def test_a_copy_that_started_during_a_deploy_stops_when_the_original_returns(site):
    site.original().shutdown()
    copy = site.start(site.copy())
    original = site.start()
    with pytest.raises(EngineFailed, match="is a copy"):
        copy.wait("30s")
    assert_publishes(original)
    assert not original.wait("0s")


class Absent:
    """A broker that can't be reached until it is told to return."""

    def __init__(self, url):
        self.broker, self.address, self.is_back = open_broker(url), url, False

    def connect(self, name):
        if not self.is_back:
            raise BrokerUnavailable("the broker is away")
        return self.broker.connect(name)

    def leave_node(self):
        pass


@on_sqlite
def test_a_copy_that_reaches_a_returning_broker_first_publishes_nothing(site, monkeypatch):
    monkeypatch.setattr(copy_guard, "RECONNECT_SECONDS", 600)
    site.original().shutdown()
    for_copy, for_original = Absent(site.broker), Absent(site.broker)
    copy, original = site.start(site.copy(), for_copy), site.start(broker=for_original)
    run = copy.enqueue("any")
    for_copy.is_back = True
    wait_until(lambda: any("is a copy" in each for each in copy.runtime.engine.problems))
    for_original.is_back = True
    with pytest.raises(EngineFailed, match="is a copy"):
        copy.wait("30s")
    assert site.open(f"{site.db}.copy").get_run(run.id).state == "pending"
    assert_publishes(original)


@on_sqlite
def test_an_upgraded_copy_refuses_while_the_first_release_serves_the_original(site):
    scheduler, names = site.open(), Namespace(site.namespace)
    with closing(open_broker(site.broker).connect("release 0.1")) as link:
        names.declare_reports(link, scheduler.store.id)
        link.consume(names.reports(scheduler.store.id), 1, list)
        for _ in range(2):
            with pytest.raises(EngineFailed, match=r"release 0\.1"):
                scheduler.start()
