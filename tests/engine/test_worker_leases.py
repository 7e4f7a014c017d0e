"""A lease belongs to a worker. A run pays for its loss only if it may have caused it."""

import pytest

from dispatcher.common.values import pack
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import runs as stored_runs
from tests.engine.scripted_cluster import Scripted


def started(count=1, db="memory", key=None, **options):
    cluster = Scripted(db, **options)
    cluster.pass_seconds(2)
    runs = [cluster.api.enqueue("j", key=key) for _ in range(count)]
    cluster.settle()
    cluster.take_all()
    return cluster, runs


def succeed(cluster, work, result, **fields):
    cluster.say(work, "result", outcome="succeeded", result=pack(result), **fields)
    cluster.reports_and_answers_flow()


def test_heartbeats_keep_a_run_alive_without_writing_its_row(db_url, monkeypatch):
    cluster, [run] = started(db=db_url, lease="6s")
    saved, save = [], stored_runs.save
    monkeypatch.setattr(stored_runs, "save", lambda tx, rows: (saved.extend(rows), save(tx, rows)))
    cluster.pass_seconds(30)
    assert (run.record().state, run.record().attempt, saved) == ("running", 1, [])


def test_a_run_that_a_live_worker_has_dropped_is_lost_alone(db_url):
    cluster, runs = started(2, db_url, lease="6s")
    cluster.held.pop(0)
    cluster.pass_seconds(12)
    assert [run.record().attempt for run in runs] == [2, 1]


def test_a_worker_that_said_it_was_leaving_costs_the_run_no_loss():
    cluster, [run] = started()
    cluster.worker = {"draining": True}
    for _ in range(4):
        cluster.pass_seconds(2)
        cluster.lose_the_worker()
        cluster.take_all()
    cluster.finish_all()
    assert (run.record().state, run.record().attempt) == ("succeeded", 5)


def test_a_run_is_given_up_only_after_it_has_lost_a_worker_alone():
    cluster, runs = started(2)
    for expected in (False, True):
        cluster.lose_the_worker()
        cluster.take_all()
        assert [work.message.alone for work in cluster.held] == [expected] * 2
    cluster.a_worker_finishes(0, "succeeded")
    cluster.reports_and_answers_flow()
    cluster.lose_the_worker()
    assert sorted(run.record().state for run in runs) == ["failed", "succeeded"]


@pytest.mark.parametrize("next_attempt", ["queued", "running"])
def test_a_late_success_ends_the_run(db_url, next_attempt):
    cluster, [run] = started(db=db_url)
    [first] = cluster.lose_the_worker()
    if next_attempt == "running":
        cluster.take_all()
    succeed(cluster, first, "late", follow_ups=[PackedRequest("j", after=3_600_000_000)])
    for work in cluster.held:
        succeed(cluster, work, "again", follow_ups=[PackedRequest("j")])
    record = run.record()
    assert (record.state, record.result, len(cluster.api.runs())) == ("succeeded", "late", 2)
    assert [(each.outcome, bool(each.succeeded_at)) for each in record.attempts] == [("lost", True)]


@pytest.mark.parametrize("outcome", ["succeeded", "cancelled", "failed"])
def test_a_late_success_frees_no_key_while_a_later_attempt_runs(db_url, outcome):
    cluster, [run] = started(db=db_url, key="k", retries=3)
    [first] = cluster.lose_the_worker()
    cluster.take_all()
    succeed(cluster, first, "late")
    assert (cluster.api.enqueue("j", key="k"), run.record().result) == (run, None)
    cluster.a_worker_finishes(0, outcome)
    cluster.reports_and_answers_flow()
    assert (run.record().state, run.record().result) == ("succeeded", "late")


def test_a_late_success_is_only_recorded_once_the_permit_has_passed_on(db_url):
    cluster, [run] = started(db=db_url, persist_state=True)
    [first] = cluster.lose_the_worker()
    cluster.take_all()
    succeed(cluster, first, "late", state=pack({"count": 99}))
    assert (run.record().state, bool(run.record().attempts[0].succeeded_at)) == ("running", True)
    cluster.finish_all()
    assert (run.record().result, cluster.api.get_job("j").state) == (1, {"count": 1})


def test_a_late_success_writes_no_state_over_that_of_later_runs():
    cluster, [run] = started(persist_state=True, recover=False)
    [first] = cluster.lose_the_worker()
    cluster.enqueue_and_start()
    cluster.finish_all()
    cluster.api.retry(run.id)
    succeed(cluster, first, "late", state=pack({"count": 99}))
    assert cluster.api.get_job("j").state == {"count": 1}


def test_a_late_success_is_only_recorded_once_the_run_has_ended(db_url):
    cluster, [run] = started(db=db_url, recover=False)
    [first] = cluster.lose_the_worker()
    succeed(cluster, first, "late")
    assert (run.record().state, bool(run.record().attempts[0].succeeded_at)) == ("failed", True)


def test_a_run_is_offered_promptly_and_never_failed_while_a_live_worker_has_its_handler():
    cluster = Scripted()
    cluster.worker = {"concurrency": 1, "handlers": ["any"]}
    run = cluster.api.enqueue("j")
    for _ in range(30):
        cluster.clock.advance("1h")
        cluster.pass_seconds(2)
        cluster.a_worker_takes_a_message(1)
        cluster.in_transit.clear()
        cluster.say(cluster.held.pop(), "unhandled")
        cluster.reports_and_answers_flow()
    cluster.clock.advance("100ms")
    cluster.settle()
    assert (run.record().state, cluster.ready()) == ("queued", 1)


@pytest.mark.parametrize("options", [{"overlap": "wait"}, {"rate_limit": "5/s"}])
def test_a_limited_jobs_failed_run_can_be_retried(db_url, options):
    cluster = Scripted(db_url, **options)
    [run] = cluster.enqueue_and_start()
    cluster.a_worker_finishes(0, "failed")
    cluster.reports_and_answers_flow()
    cluster.api.retry(run.id)
    cluster.pass_seconds(2)
    assert (run.record().state, run.record().attempt) == ("queued", 2)


def test_the_many_runs_of_a_worker_that_dies_twice_are_spread_out_before_any_runs_alone():
    cluster = Scripted(lease="3s")
    cluster.worker = {"concurrency": 50_000, "busy": 50_000}
    runs = cluster.enqueue_and_start(8)
    for _ in range(2):
        cluster.take_all()
        cluster.beat()
        cluster.lose_the_worker()
    cluster.take_all()
    assert len(cluster.held) < 8
    assert {run.record().attempt for run in runs} == {3}
    cluster.finish_all()
    cluster.clock.advance("1000s")
    cluster.settle()
    cluster.take_all()
    assert [work.message.alone for work in cluster.held] == [False] * len(cluster.held) != []


def test_a_failure_that_no_worker_saw_is_logged_as_an_error(caplog):
    cluster = Scripted(lease="3s", recover=False)
    [run] = cluster.enqueue_and_start()
    cluster.lose_the_worker()
    assert [record.run_id for record in caplog.records if record.levelname == "ERROR"] == [run.id]
