"""Answers cost the same however long the history. Work is counted in SQLite's own steps."""

import pytest

from dispatcher import Every
from dispatcher.common.times import SECOND, to_micros
from dispatcher.common.values import EMPTY_MAP
from dispatcher.diagnosis import (
    backlog,
    checks,
    day_summary,
    explain_sending,
    limit_checks,
    outside_checks,
    queues,
    store_findings,
)
from dispatcher.metrics import collectors, outside_gauges, scheduler_registry
from dispatcher.store import finished_runs, runs
from dispatcher.store.database.sqlite import SqliteTransaction
from dispatcher.store.ids import new_id
from dispatcher.store.queries import limit_use, run_pages
from dispatcher.store.run_row import RunRow
from tests.diagnosis import handlers
from tests.diagnosis.support import at


@pytest.fixture
def steps(monkeypatch):
    taken, execute = [], SqliteTransaction._execute

    def counting(tx, compiled, values):
        tx.cursor.connection.set_progress_handler(lambda: taken.append(1), 10)
        execute(tx, compiled, values)

    monkeypatch.setattr(SqliteTransaction, "_execute", counting)
    return taken


def add_history(scheduler, seconds):
    rows = []
    for second in seconds:
        due, job = to_micros(at("0s")) - second * SECOND, ("poll", "other")[second % 2]
        state = ("succeeded", "failed", "skipped")[second % 3]
        row = RunRow(new_id(due), job, job, "trigger", due, due, state=state, data=EMPTY_MAP)
        row.finished_at, row.reason = due, "misfire" if state == "skipped" else None
        rows.append(row)
    with scheduler.store.write() as tx:
        finished_runs.insert(tx, rows)


def test_twenty_times_the_runs_take_no_more_work(manual_scheduler, steps, monkeypatch):
    monkeypatch.setattr(outside_checks, "CAP", 20)
    monkeypatch.setattr(checks, "SENTENCE_CAP", 20)
    monkeypatch.setattr(day_summary, "MOST_OTHER_RUNS", 20)
    scheduler = manual_scheduler
    scheduler.schedule(handlers.work, Every("2s"), key="poll")
    scheduler.add_job("other", handlers.work)
    scheduler.add_job("idle", handlers.work)
    scheduler.advance("3s")
    registry = scheduler_registry(scheduler)

    def work():
        steps.clear()
        for key in ("poll", "other", "idle"):
            for when in (None, "5m ago", "100d ago", "tomorrow"):
                scheduler.why(key, when)
        store_findings(scheduler.store)
        backlog(scheduler.store)
        list(registry.collect())
        return len(steps)

    add_history(scheduler, range(1, 1000))
    small = work()
    add_history(scheduler, range(1000, 20_000))
    assert 0 < work() < small * 1.2


def test_ten_times_the_lanes_and_waiting_runs_take_no_more_work(
    manual_scheduler, steps, monkeypatch
):
    scheduler = manual_scheduler
    for module, cap in (
        (limit_use, "MOST_COUNTED"),
        (limit_checks, "CAP"),
        (checks, "CAP"),
        (outside_checks, "CAP"),
        (outside_gauges, "CAP"),
        (checks, "SENTENCE_CAP"),
        (explain_sending, "SENTENCE_CAP"),
        (collectors, "BACKLOG_CAP"),
        (collectors, "_HELD_CAP"),
        (queues, "SENTENCE_CAP"),
    ):
        monkeypatch.setattr(module, cap, 20)
    scheduler.add_limit("api", max_concurrent=1)
    jobs = {"shared": {"limit": "api"}, "ordered": {"ordered": True}, "turns": {}}
    for job, options in jobs.items():
        scheduler.add_job(job, handlers.for_tenant, per="tenant", **options)
    scheduler.add_job("failing", handlers.for_tenant, per="tenant", ordered=True)
    registry = scheduler_registry(scheduler)

    def work(numbers):
        now = to_micros(scheduler.now)
        failed = {"state": "failed", "finished_at": now, "holds_lane": True, "data": EMPTY_MAP}
        with scheduler.store.write() as tx:
            made = [(new_id(now), "failing", None, "enqueue", now, now) for _ in numbers]
            rows = [RunRow(*each, lane=each[0], **failed) for each in made]
            finished_runs.insert(tx, rows)
        data = [{"tenant": n % 2 * n} for n in numbers] + [{"tenant": 0}]
        last = [scheduler.enqueue_many(job, data)[-1] for job in jobs]
        scheduler.run_due()
        steps.clear()
        assert [scheduler.why(run).outcome for run in last] == [
            "no_worker",
            "ordered",
            "no_worker",
        ]
        store_findings(scheduler.store)
        scheduler.limits()
        list(registry.collect())
        return len(steps)

    with scheduler.workers_away():
        small = work(range(200))
        assert 0 < work(range(200, 2000)) < small * 1.2


@pytest.mark.parametrize("state", ["waiting", "pending"])
def test_ten_times_the_unfinished_runs_make_no_listing_dearer(
    manual_scheduler, steps, monkeypatch, state
):
    scheduler = manual_scheduler
    monkeypatch.setattr(run_pages, "FEW", 20)
    for job in ("rare/job", "common/job"):
        scheduler.add_job(job, handlers.work)
    scheduler.enqueue("rare/job")
    scheduler.enqueue("rare/job", after="1h")
    filters = [
        {},
        {"job": "rare/job"},
        {"job": "rare/*"},
        {"job": "common/job"},
        {"job": "common/*"},
    ]
    filters += [{"state": each} for each in ("waiting", "pending", "running")]
    filters += [{"job": "rare/job", "since": at("0s")}, {"state": "waiting", "until": at("2h")}]
    if state == "waiting":
        filters += [{"since": at("0s")}, {"until": at("2h")}]

    def work(more):
        now = to_micros(scheduler.now)
        fields = {"state": state, "queue": "default", "admitted": True, "data": EMPTY_MAP}
        due = now + 86_400 * SECOND if state == "waiting" else now
        fields |= {"next_action_at": due} if state == "waiting" else {"ready_at": now}
        made = [new_id(now) for _ in range(more)]
        with scheduler.store.write() as tx:
            runs.insert(
                tx, [RunRow(i, "common/job", None, "enqueue", due, now, **fields) for i in made]
            )
        costs = []
        for each in filters:
            steps.clear()
            scheduler.runs(limit=5, **each)
            costs.append(len(steps))
        return costs

    for each, small, large in zip(filters, work(500), work(4500), strict=True):
        assert large <= small * 1.2 + 5, each


def test_unsent_runs_are_counted_by_queue(scheduler):
    scheduler.standby()
    for job, queue, count in (("a", "mail", 3), ("b", "mail", 2), ("c", "video", 1)):
        scheduler.add_job(job, handlers.work, queue=queue)
        for _ in range(count):
            scheduler.enqueue(job)
        scheduler.advance("1m")
    found = {each.queue: (each.unstarted, each.oldest) for each in backlog(scheduler.store)}
    assert (found["mail"], found["video"]) == ((5, at("0s")), (1, at("2m")))
