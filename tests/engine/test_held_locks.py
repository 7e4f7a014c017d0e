"""On PostgreSQL, another transaction holds a lock for a long time."""

import threading

import psycopg
import pytest

from dispatcher import Every, Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.common.errors import StoreBusy
from dispatcher.engine import run_batches
from dispatcher.engine.sender import Sender
from dispatcher.engine.services import apply_deferred_reports
from dispatcher.engine.services.scheduler_heartbeat import SchedulerHeartbeat
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import finished_runs, runs
from dispatcher.store.database.postgres import PostgresTransaction
from dispatcher.testing import ManualScheduler
from tests.engine.cluster import NAMES
from tests.engine.scripted_cluster import Scripted
from tests.support.in_process import purge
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
    free, *locked = cluster.enqueue_and_start(8)
    with psycopg.connect(postgres_url) as caller:
        for run in locked:
            cluster.api.cancel(run, connection=caller)
        monkeypatch.setattr(runs, "lock", counting)
        cluster.finish_all()
        assert (len(waits), free.record().state) == (1, "succeeded")
        caller.rollback()
    cluster.pass_seconds(2)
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
        if statement is finished_runs._PRECEDING:
            pruner.execute("DELETE FROM dispatcher_history")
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


def test_a_callers_open_keys_hold_up_no_result(postgres_url):
    cluster = Scripted(postgres_url)
    runs = cluster.enqueue_and_start(3)
    with psycopg.connect(postgres_url) as caller:
        cluster.api.enqueue("j", key="taken", after="1h", connection=caller)
        for work, key in zip(cluster.held, ["taken", "other", None], strict=True):
            follow_ups = key and [PackedRequest("j", key=key)]
            cluster.say(work, "result", outcome="succeeded", follow_ups=follow_ups)
        cluster.held.clear()
        cluster.reports_and_answers_flow()
        assert [run.record().state for run in runs] == ["succeeded"] * 3
        caller.rollback()
    cluster.pass_seconds(2)
    assert cluster.api.get_run(key="taken").parent == runs[0].id


def test_a_deferred_report_outlasts_its_scheduler(postgres_url):
    cluster = Scripted(postgres_url)
    [run] = cluster.enqueue_and_start()
    with psycopg.connect(postgres_url) as caller:
        cluster.api.cancel(run, connection=caller)
        cluster.finish_all()
        while cluster.engines:
            cluster.engines.pop().stop()
        purge(cluster.broker, NAMES.reports(cluster.api.store.id))
        caller.rollback()
    cluster.engines.append(cluster.new_engine())
    cluster.pass_seconds(2)
    assert run.record().state == "succeeded"


def test_a_deferred_report_that_cannot_be_applied_is_kept_until_its_run_is_set_aside(
    postgres_url, monkeypatch
):
    cluster = Scripted(postgres_url)
    [run] = cluster.enqueue_and_start()
    with psycopg.connect(postgres_url) as caller:
        cluster.api.cancel(run, connection=caller)
        cluster.finish_all()
        caller.rollback()
    failures, set_aside_in = [StoreBusy("a row is locked")], run_batches.set_aside_in

    def at_the_second_try(*arguments):
        if failures:
            raise failures.pop()
        set_aside_in(*arguments)

    monkeypatch.setattr(apply_deferred_reports, "_report_in", lambda _: 1 / 0)
    monkeypatch.setattr(run_batches, "set_aside_in", at_the_second_try)
    with pytest.raises(StoreBusy):
        cluster.pass_seconds(4)
    cluster.pass_seconds(2)
    assert run.record().reason == "set_aside"


def test_a_run_that_a_caller_locks_while_it_is_published_is_sent_once(postgres_url, monkeypatch):
    cluster = Scripted(postgres_url)
    run, send = cluster.api.enqueue("j"), Sender.send
    with psycopg.connect(postgres_url) as caller:

        def send_and_lock(sender, *arguments):
            cluster.api.cancel(run, connection=caller)
            return send(sender, *arguments)

        with monkeypatch.context() as patch:
            patch.setattr(Sender, "send", send_and_lock)
            cluster.settle()
        assert run.record().state == "pending"
        caller.rollback()
    cluster.pass_seconds(20)
    assert (run.record().state, cluster.ready()) == ("queued", 1)
