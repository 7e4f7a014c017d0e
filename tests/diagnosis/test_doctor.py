"""Each of the doctor's checks passes on a sound deployment, and finds the fault that it is for."""

import sqlite3
from contextlib import closing

import pytest

from dispatcher import Every, Scheduler
from dispatcher.broker.interface import Message
from dispatcher.common.times import to_micros
from dispatcher.diagnosis import QueueBacklog, backlog, queues, store_findings
from dispatcher.diagnosis.doctor import broker_finding, store_finding
from dispatcher.protocol.codec import encode_heartbeat
from dispatcher.protocol.messages import Heartbeat
from tests.diagnosis import handlers
from tests.diagnosis.support import HOURLY, at, check, troubles


def test_a_sound_deployment(scheduler):
    scheduler.schedule(handlers.work, HOURLY)
    scheduler.advance("2h")
    store, *rest = scheduler.doctor()
    assert (store.check, store.level != "problem") == ("store", True)
    assert {each.level for each in rest} == {"ok"}
    assert rest[0].check == "broker"
    assert store_findings(scheduler.store) == rest[1:]


def test_no_scheduler_and_overdue_triggers(scheduler):
    scheduler.schedule(handlers.work, HOURLY, key="sync")
    scheduler.outage("3h")
    [(level, message)] = troubles(scheduler, "schedulers")
    assert (level, message.startswith("No scheduler is running")) == ("problem", True)
    overdue = "Overdue: 1 trigger; the oldest, 'sync', by 2h."
    assert troubles(scheduler, "triggers") == [("problem", overdue)]


def test_work_and_no_worker(scheduler, monkeypatch):
    with scheduler.workers_away():
        scheduler.enqueue_many(handlers.work, [{}, {}, {}])
        scheduler.advance("10m")
        message = "Queue 'default' has 3 unstarted runs and no worker; the oldest has waited 10m."
        assert troubles(scheduler, "queues") == [("problem", message)]
        scheduler.enqueue(handlers.work)
        scheduler.enqueue(handlers.work, after="1h")
        assert backlog(scheduler.store) == [QueueBacklog("default", 4, at("0s"), 0, 0, 0, 1)]
        with monkeypatch.context() as patch:
            patch.setattr(queues, "BACKLOG_CAP", 2)
            assert backlog(scheduler.store)[0].unstarted == 2
    scheduler.run_due()
    assert backlog(scheduler.store) == [QueueBacklog("default", 0, None, 1, 1, 0)]


def test_a_missing_handler_is_found_before_its_job_is_due(scheduler):
    scheduler.enqueue(handlers.work).result()
    scheduler.add_job("sync", "jobs.snyc")
    scheduler.add_job("video", handlers.work, queue="gpu")
    assert troubles(scheduler, "handlers") == [
        ("problem", "No worker of queue 'default' has the handler 'jobs.snyc', needed by 'sync'."),
        ("warning", "No worker takes from queue 'gpu', which is used by 'video'."),
    ]


def test_many_findings_of_one_kind_are_summed_up(scheduler):
    scheduler.enqueue(handlers.work).result()
    scheduler.apply({"jobs": {f"job{n}": {"handler": f"gone.f{n}"} for n in range(40)}})
    found = troubles(scheduler, "handlers")
    assert (len(found), found[-1]) == (11, ("problem", "There are 30 more like these."))


@pytest.mark.parametrize("overlap", ["wait", "skip"])
def test_a_long_run_that_blocks_others(scheduler, overlap):
    scheduler.add_job("dump", handlers.hang, overlap=overlap, lease="1h")
    first = scheduler.enqueue("dump")
    scheduler.advance("15m")
    assert troubles(scheduler, "blocking") == []
    scheduler.enqueue("dump")
    scheduler.run_due()
    [(_, message)] = troubles(scheduler, "blocking")
    assert first.id in message and "for 15m" in message


def test_unroutable_messages_and_recent_failures(scheduler):
    scheduler.add_job("tick", publish={"routing_key": "billing"})
    scheduler.enqueue("tick")
    scheduler.enqueue(handlers.fail)
    scheduler.run_due()
    message = "Messages of job 'tick' are unroutable: there is no queue 'billing'."
    assert troubles(scheduler, "publishing") == [("problem", message)]
    assert troubles(scheduler, "failures") == [("warning", "1 run failed in the last hour.")]


def test_clock_skew(scheduler):
    beat = Heartbeat("fast", to_micros(at("2m")), "host-b", 1, [], [], 1)
    link = scheduler.broker.connect("fast")
    link.publish([Message("dispatcher.heartbeats", "", encode_heartbeat(beat), {})])()
    scheduler.run_due()
    message = "The clock of worker fast is 2m ahead of the store's."
    assert troubles(scheduler, "clocks") == [("warning", message)]


@pytest.mark.parametrize("schedule", [HOURLY, Every("1h")], ids=str)
def test_a_trigger_defined_while_the_clock_was_ahead_is_named_until_it_is_mended(
    scheduler, schedule
):
    # The store has no record from before the jump, so no scheduler can mend this one.
    scheduler.clock.set(at("365d"))
    scheduler.schedule(handlers.work, schedule, key="sync")
    scheduler.run_due()
    scheduler.clock.set(at("1m"))
    scheduler.advance("3h")

    [(level, message)] = troubles(scheduler, "clocks")
    assert level == "problem"
    assert message.startswith(
        "Trigger 'sync' was defined when the store's clock read Wed 1 Jan 2031"
    )
    for when in (None, at("2h")):
        check(scheduler.why("sync", when), "defined_ahead", message, "remove trigger sync")

    scheduler.remove_trigger("sync")
    scheduler.add_trigger("sync", "sync", schedule)
    scheduler.advance("1h")
    assert troubles(scheduler, "clocks") == []
    assert scheduler.why("sync").outcome == "succeeded"


def test_a_missing_store_is_a_finding_and_is_not_created(tmp_path):
    with Scheduler(tmp_path / "none.db", create=False) as scheduler:
        store, broker = scheduler.doctor()
        assert store_findings(scheduler.store) == [store]
    assert (store.level, "There is no store" in store.message) == ("problem", True)
    assert (broker.level, list(tmp_path.iterdir())) == ("warning", [])


def test_a_store_of_another_version_is_a_finding(tmp_path):
    Scheduler(tmp_path / "new.db").shutdown()
    with closing(sqlite3.connect(tmp_path / "new.db")) as connection, connection:
        connection.execute("UPDATE dispatcher_version SET version_num = '9999'")
        connection.execute("UPDATE dispatcher_meta SET oldest_schema = 9999")
    with Scheduler(tmp_path / "new.db", create=False) as scheduler:
        [(level, message)] = troubles(scheduler, "store")
    assert (level, "schema version 9999" in message) == ("problem", True)


@pytest.mark.parametrize(
    ("version", "level"),
    [
        ("SQLite 3.40.1", "warning"),
        ("SQLite 3.44.6", "ok"),
        ("SQLite 3.45.9", "warning"),
        ("SQLite 3.50.7", "ok"),
        ("SQLite 3.51.2", "warning"),
        ("SQLite 3.51.3", "ok"),
        ("PostgreSQL 15.4", "ok"),
    ],
)
def test_sqlite_versions_with_the_wal_reset_bug_get_a_warning(version, level):
    assert store_finding(version, "here").level == level


@pytest.mark.parametrize(
    ("version", "level"), [("3.9.29", "problem"), ("3.10.8", "ok"), ("unknown", "ok")]
)
def test_rabbitmq_versions(version, level):
    assert broker_finding(version, "there").level == level
