"""On PostgreSQL, another transaction holds a lock for a long time."""

import threading

import psycopg
import pytest

from dispatcher import Every, Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.common.errors import StoreBusy
from dispatcher.engine.services import collect_reports
from dispatcher.engine.services.scheduler_heartbeat import SchedulerHeartbeat
from dispatcher.store import runs
from dispatcher.store.database.postgres import PostgresTransaction
from dispatcher.testing import ManualScheduler
from tests.engine.scripted_cluster import Scripted
from tests.support.run_history import at, skipped


@pytest.mark.parametrize("ending", ["rollback", "commit"])
def test_a_callers_open_cancel_does_not_end_a_live_workers_lease(postgres_url, ending):
    cluster = Scripted(postgres_url, overlap="wait", lease="6s")
    [run] = cluster.enqueue_and_start()
    with psycopg.connect(postgres_url) as caller:
        cluster.api.cancel(run, connection=caller)
        cluster.pass_seconds(12)
        getattr(caller, ending)()
    cluster.engines[0].recover.step()
    assert (run.record().state, run.record().attempt) == ("running", 1)

    cluster.held.clear()
    cluster.pass_seconds(12)
    assert [attempt.outcome for attempt in run.record().attempts] == ["lost"]


def test_many_locked_runs_cost_the_collector_one_wait(postgres_url, monkeypatch):
    def counting(tx, ids, lock=runs.lock):
        try:
            return lock(tx, ids)
        except psycopg.errors.LockNotAvailable:
            waits.append(ids)
            raise

    cluster, waits = Scripted(postgres_url), []
    free, *locked = cluster.enqueue_and_start(9)
    monkeypatch.setattr(collect_reports, "DEFER_SECONDS", 3600)
    with psycopg.connect(postgres_url) as caller:
        for run in locked:
            cluster.api.cancel(run, connection=caller)
        monkeypatch.setattr(runs, "lock", counting)
        cluster.finish_all()
        assert (len(waits), free.record().state) == (1, "succeeded")
        caller.rollback()
    monkeypatch.setattr(
        collect_reports.time, "monotonic", lambda now=collect_reports.time.monotonic: now() + 3601
    )
    cluster.engines[0].collect.step()
    assert {run.record().state for run in locked} == {"succeeded"}


def test_a_scheduler_starts_although_another_is_slow_over_its_heartbeat(postgres_url, monkeypatch):
    was_in_the_way = threading.Event()

    def step(service, step=SchedulerHeartbeat.step):
        try:
            return step(service)
        except StoreBusy:
            was_in_the_way.set()
            slow.rollback()
            raise

    monkeypatch.setattr(SchedulerHeartbeat, "step", step)
    with psycopg.connect(postgres_url) as slow, Scheduler(postgres_url, InProcessBroker()) as new:
        slow.execute("SELECT pg_advisory_xact_lock(hashtext('dispatcher presence'))")
        new.start()
        assert was_in_the_way.is_set()
        assert [node.kind for node in new.workers()] == ["scheduler"]


def test_a_range_is_not_folded_into_one_that_is_pruned_meanwhile(postgres_url, monkeypatch):
    def prune_after_looking(tx, statement, rows, select=PostgresTransaction.select_each):
        found = select(tx, statement, rows)
        if statement is runs._PRECEDING:
            pruner.execute("DELETE FROM dispatcher_runs")
        return found

    with (
        ManualScheduler(postgres_url) as scheduler,
        psycopg.connect(postgres_url, autocommit=True) as pruner,
    ):
        scheduler.schedule("note", Every("1h"))
        scheduler.pause("note")
        scheduler.advance("1h")
        monkeypatch.setattr(PostgresTransaction, "select_each", prune_after_looking)
        with pytest.raises(StoreBusy):
            scheduler.advance("1h")
        scheduler.run_due()
        assert skipped(scheduler) == [(at("2h"), at("2h"), "paused")]
