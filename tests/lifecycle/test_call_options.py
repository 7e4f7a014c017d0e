"""A call's own `queue`, `expires` and `meta`, and data that only another release can take."""

import pytest

from consumers import on_enqueue
from dispatcher import Every, InvalidInput, RunFailed
from dispatcher.common.values import pack
from dispatcher.handlers.hooks import enqueue_hooks
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import waiting_runs
from tests.engine.scripted_cluster import Scripted
from tests.support import sample_handlers as handlers
from tests.support.run_history import at, ran


def test_a_calls_queue_holds_through_retries_and_edits_of_its_job(db_url):
    cluster = Scripted(db_url, retries=1, backoff="1s")
    runs = [cluster.api.enqueue("j", queue="urgent") for _ in range(10)]
    cluster.settle()
    cluster.api.add_job("j", "any", retries=1, backoff="1s", queue="other")
    cluster.pass_seconds(10)
    assert {run.record().queue for run in runs} == {"urgent"}
    cluster.take_all("urgent")
    cluster.a_worker_finishes(0, "failed")
    cluster.reports_and_answers_flow()
    cluster.pass_seconds(4, ["urgent"])
    assert (runs[0].record().attempt, runs[0].record().queue) == (2, "urgent")


def test_a_publish_job_takes_no_queue(scheduler):
    scheduler.add_job("p", publish={"routing_key": "theirs"})
    with pytest.raises(InvalidInput, match="queue is for handlers"):
        scheduler.enqueue("p", queue="mail")


def test_meta_comes_from_the_call_and_from_hooks(scheduler):
    on_enqueue(lambda request: request.meta.update(job=request.job))
    on_enqueue(lambda request: {"request_id": "r1"})
    try:
        run = scheduler.enqueue(handlers.note, meta={"user": 7})
    finally:
        del enqueue_hooks[-2:]
    assert run.result() == {}
    assert handlers.calls[0].meta == {"user": 7, "job": "note", "request_id": "r1"}
    assert run.record().meta == handlers.calls[0].meta


@pytest.mark.parametrize("held_by", ["pause", "no worker", "no scheduler", "rate limit"])
def test_a_run_that_cannot_start_in_time_is_skipped(scheduler, held_by):
    scheduler.add_job("j", "note", rate_limit="1/h" if held_by == "rate limit" else None)
    patient, late = scheduler.enqueue("j"), scheduler.enqueue("j", expires="10m")
    if held_by == "pause":
        scheduler.pause("j", duration="11m")
    elif held_by == "no scheduler":
        scheduler.outage("11m")
    elif held_by == "no worker":
        with scheduler.workers_away():
            scheduler.advance("11m")
    scheduler.advance("2h")
    assert [context.run_id for context in handlers.calls] == [patient.id]
    with pytest.raises(RunFailed, match="skipped: expired"):
        late.result()
    assert scheduler.why(late).outcome == "expired"


def test_expiry_counts_from_when_the_run_is_due(scheduler):
    assert scheduler.enqueue(handlers.note, after="1h", expires="1m").result("2h") == {}


def test_an_expired_run_does_not_swallow_a_new_call_with_its_key(scheduler):
    scheduler.add_job("j", "note", expires="1m")
    scheduler.enqueue("j", key="k")
    with scheduler.workers_away():
        scheduler.advance("2m")
        fresh = scheduler.enqueue("j", key="k", on_duplicate="keep")
    assert fresh.result("10s") == {}


def test_expiry_ends_a_handler_that_always_asks_for_a_retry(scheduler):
    run = scheduler.enqueue(handlers.poll, {"ready_at": 1000}, expires="12m")
    scheduler.advance("1h")
    record = run.record()
    assert (record.state, record.reason, len(record.attempts)) == ("skipped", "expired", 3)


def test_a_run_that_expires_between_failures_has_failed_and_can_be_retried(scheduler):
    scheduler.add_job("alert", "note")
    scheduler.add_job("j", "fail", retries=9, backoff="1h", expires="10m", on_failure="alert")
    run = scheduler.enqueue("j", {"until_attempt": 2})
    scheduler.advance("20m")
    assert (run.record().state, run.record().error) == ("failed", "RuntimeError: attempt 1 broke")
    scheduler.assert_ran("alert")
    assert scheduler.retry(run)[0].result() == "mended"


def test_a_jobs_expiry_covers_its_triggers_but_lets_a_backfill_run(scheduler):
    scheduler.schedule("note", Every("1h"), expires="10m", misfire="fire_all")
    scheduler.outage("125m")
    scheduler.run_due()
    assert ran(scheduler) == [at("2h")]
    assert scheduler.backfill("note", at("1h"), at("1h"))[0].result() == {}


def hand_back(cluster, signature):
    cluster.take_all()
    for work in cluster.held:
        cluster.say(work, "unhandled", signature=signature, error="data has 'gift'")
    cluster.held.clear()
    cluster.reports_and_answers_flow()


def serving(cluster, signature):
    cluster.worker = {"handlers": ["any"], "signatures": [signature], "concurrency": 1}
    cluster.pass_seconds(2)


def test_data_that_fits_no_live_release_fails_at_once():
    cluster = Scripted(retries=3)
    serving(cluster, "old")
    run = cluster.api.enqueue("j")
    cluster.settle()
    hand_back(cluster, "old")
    assert (run.record().state, run.record().error) == ("failed", "data has 'gift'")


@pytest.mark.parametrize("was_refused", [False, True], ids=["on its way", "refused already"])
def test_a_refusal_of_data_that_a_deploy_has_replaced_does_not_count(was_refused):
    cluster = Scripted()
    serving(cluster, "old")
    cluster.api.add_trigger("t", "j", Every("1h"), start="now", data={"days": 3})
    cluster.settle()
    [run] = cluster.api.runs()
    if was_refused:
        hand_back(cluster, "new")
    with cluster.api.store.work() as tx:
        waiting_runs.renew_data(tx, "t", pack({"hours": 72}))
    if not was_refused:
        hand_back(cluster, "new")
    cluster.data_sent.clear()
    serving(cluster, "new")
    hand_back(cluster, "old")
    cluster.pass_seconds(2)
    assert cluster.api.get_run(run.id).state == "queued"
    if not was_refused:
        hand_back(cluster, "new")
        assert cluster.api.get_run(run.id).state == "failed"


def test_data_is_offered_to_each_live_release_before_it_fails():
    cluster = Scripted()
    serving(cluster, "new")
    run = cluster.api.enqueue("j")
    for _ in range(3):
        cluster.pass_seconds(2)
        hand_back(cluster, "old")
    assert (run.record().state, run.record().attempt) == ("waiting", 1)
    cluster.pass_seconds(2)
    hand_back(cluster, "new")
    assert run.record().state == "failed"


def test_data_that_its_caller_checked_waits_for_that_release():
    cluster = Scripted()
    serving(cluster, "old")
    cluster.enqueue_and_start()
    cluster.say(
        cluster.held.pop(),
        "result",
        outcome="succeeded",
        follow_ups=[PackedRequest("j", checked=True)],
    )
    cluster.reports_and_answers_flow()
    hand_back(cluster, "old")
    [run] = cluster.api.runs(state="waiting")
    assert "cannot take the data: data has 'gift'" in str(cluster.api.why(run))
