"""Cancelling, retrying and backfilling many runs at once."""

import pytest

from dispatcher import Every, InvalidInput, NotFound
from dispatcher.store.queries import matching_runs
from tests.diagnosis.support import late_success
from tests.support.run_history import at, history, ran


@pytest.fixture(autouse=True)
def short_scans(monkeypatch):
    monkeypatch.setattr(matching_runs, "SCANNED_AT_ONCE", 2)


def states(*runs):
    return [run.record().state for run in runs]


@pytest.mark.parametrize(
    "options", [{}, {"overlap": "wait"}, {"per": "n", "ordered": True}], ids=str
)
@pytest.mark.parametrize("key", [None, "k"])
def test_a_retried_run_waits_for_its_own_time(scheduler, options, key):
    scheduler.add_job("j", "note", **options)
    run = scheduler.enqueue("j", {"n": 1}, after="30d", key=key)
    scheduler.cancel(run)
    assert scheduler.retry(run).delayed == 1
    scheduler.advance("29d")
    assert states(run) == ["waiting"]
    scheduler.advance("1d")
    assert (states(run), run.record().attempt) == (["succeeded"], 1)

    run = scheduler.enqueue("j", {"n": 1}, after="30d", key=key)
    scheduler.cancel(run)
    assert scheduler.retry(run, now=True).delayed == 0
    scheduler.run_due()
    assert (states(run), run.record().scheduled_for) == (["succeeded"], scheduler.now)


def test_a_bulk_retry_counts_what_it_passes_over(scheduler):
    for job in ("kept", "gone"):
        scheduler.add_job(job, "fail")
        scheduler.enqueue_many(job, [{}] * 3)
    scheduler.enqueue("kept", key="k")
    scheduler.run_due()
    scheduler.enqueue("kept", key="k", after="1h")
    scheduler.remove_job("gone")
    for dry_run in (True, False):
        assert len(history(scheduler, state="failed")) == 7
        retried = scheduler.retry_failed(dry_run=dry_run)
        assert (len(retried), retried.passed_over) == (3, {"job_removed": 3, "key_taken": 1})
    assert len(history(scheduler, state="failed")) == 4


def test_retrying_by_when_runs_finished(scheduler):
    scheduler.add_job("ops/slow", "fail", retries=1, backoff="1h")
    scheduler.add_job("ops/quick", "fail")
    slow, quick = scheduler.enqueue("ops/slow"), scheduler.enqueue("ops/quick")
    scheduler.advance("90m")
    assert scheduler.retry_failed(since="1h") == []
    assert scheduler.retry_failed(job="ops/*", finished_since="1h") == [slow]
    assert scheduler.retry_failed(job="ops/quick", finished_until=at("1m")) == [quick]


def test_cancelling_by_filter_and_taking_it_back(scheduler):
    scheduler.add_job("mail/a", "note", per="user", max_concurrent=1)
    scheduler.add_job("mail/b", "note", tags=["bulk"])
    scheduler.add_job("other", "note")
    for job in ("mail/a", "mail/b", "other"):
        for hours, user in enumerate("xxy", 1):
            scheduler.enqueue(job, {"user": user}, after=f"{hours}h")

    def matched(**filters):
        return scheduler.cancel_many(**filters, dry_run=True).jobs

    assert matched(job="*") == {"mail/a": 3, "mail/b": 3, "other": 3}
    assert matched(job="tag:bulk", since=at("2h")) == {"mail/b": 2}
    assert matched(lane="x") == {"mail/a": 2}
    assert matched(job="other", until=at("1h")) == {"other": 1}
    assert matched(state="running") == {}
    assert history(scheduler, state="cancelled") == []
    assert scheduler.cancel_many(job="mail/*").cancelled == 6
    assert {run.job for run in history(scheduler, state="waiting")} == {"other"}
    [entry] = scheduler.changes("mail/*")
    assert (entry.kind, entry.action, entry.detail) == ("runs", "cancelled", "6 matched")

    assert scheduler.retry_failed(state="cancelled", job="mail/*").delayed == 6
    scheduler.advance("1h")
    assert len(ran(scheduler)) == 3


def test_cancelling_a_triggers_runs_says_which_are_only_asked_to_stop(scheduler):
    scheduler.schedule("note", Every("1m"), misfire="fire_all")
    with scheduler.workers_away():
        scheduler.advance("3m")
        scheduler.enqueue("note", after="1h")
        counts = scheduler.cancel_many(trigger="note")
    assert (counts.jobs, counts.cancelled + counts.requested) == ({"note": 3}, 3)
    assert counts.requested


def test_cancelling_a_lane_frees_it_and_runs_none_of_what_waited(scheduler):
    scheduler.add_job("j", "fail", per="until_attempt", ordered=True)
    runs = scheduler.enqueue_many("j", [{"until_attempt": 9}] * 3)
    scheduler.run_due()
    counts = scheduler.cancel_many(lane=9)
    assert (counts.cancelled, counts.lanes_freed, counts.jobs) == (2, 0, {"j": 2})
    scheduler.retry_failed(state="cancelled")
    scheduler.run_due()
    assert states(*runs) == ["failed", "waiting", "waiting"]
    counts = scheduler.cancel_many(lane=9, state=["waiting", "failed"])
    scheduler.run_due()
    assert (counts.cancelled, counts.lanes_freed) == (2, 1)
    assert states(*runs) == ["failed", "cancelled", "cancelled"]
    assert not runs[0].record().holds_lane


def test_a_bulk_cancel_refuses_what_looks_like_a_mistake(scheduler):
    scheduler.add_job("mail", "note")
    run = scheduler.enqueue("mail", after="1h")
    blank = [{name: ""} for name in ("job", "trigger", "batch", "lane", "since", "until", "state")]
    for filters in ({}, {"state": "succeeded"}, *blank, *({"job": "*"} | each for each in blank)):
        with pytest.raises(InvalidInput):
            scheduler.cancel_many(**filters)
    with pytest.raises(NotFound, match="did you mean 'mail'"):
        scheduler.cancel_many(job="mial")
    assert states(run) == ["waiting"]


def test_large_actions_take_several_transactions(scheduler):
    scheduler.add_job("j", "note")
    scheduler.enqueue_many("j", [{}] * 501)
    commits = []
    scheduler.store.on_events = commits.append
    assert scheduler.cancel_many(job="j").cancelled == 501
    assert [sum(e.kind == "run.cancelled" for e in events) for events in commits] == [500, 1]


def test_backfilling_only_what_is_missing(scheduler):
    scheduler.add_job("a", "note")
    scheduler.add_job("b", "fail")
    scheduler.add_trigger("t", ["a", "b"], Every("1m"))
    scheduler.advance("90s")
    scheduler.pause("a", duration="2m")
    scheduler.advance("3m")
    # The fire at 5m is still a scheduler's to make.
    scheduler.outage("1m")
    period = "t", at("1m"), at("1h")
    assert scheduler.backfill_instants(*period, missing=True) == [at("2m"), at("3m")]
    made = scheduler.backfill(*period, missing=True)
    assert [run.record().job for run in made] == ["a", "a"]
    assert scheduler.backfill(*period, missing=True) == []
    scheduler.run_due()
    assert ran(scheduler, job="a") == [at(f"{n}m") for n in range(1, 6)]


def test_a_pruned_run_is_not_taken_for_a_missing_one(scheduler):
    scheduler.schedule("note", Every("1h"), retention="2h")
    scheduler.advance("5h 30m")
    with pytest.raises(InvalidInput, match=r"have been pruned.*start at 2030-01-01T03:00:00\.0"):
        scheduler.backfill("note", at("1h"), at("5h"), missing=True)
    assert scheduler.backfill("note", at("4h"), at("5h"), missing=True) == []
    assert scheduler.why("note", at("1h")).outcome == "expired"


def test_a_renamed_jobs_old_key_does_not_silently_match_nothing(scheduler):
    scheduler.add_job("old", "note")
    scheduler.add_job("new", "note", renamed_from="old")
    for action in (scheduler.cancel_many, scheduler.retry_failed, lambda job: scheduler.pause(job)):
        with pytest.raises(NotFound, match="'new'"):
            action(job="old")


def test_a_retry_by_filter_does_not_repeat_work_that_was_reported_late(db_url):
    cluster, run = late_success(db_url, recover=False)
    retried = cluster.api.retry_failed()
    assert (retried, retried.passed_over) == ([], {"succeeded_late": 1})
    assert [each.id for each in cluster.api.retry(run.id)] == [run.id]
