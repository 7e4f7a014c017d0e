"""Removing a job never discards enqueued work unasked."""

import pytest

from dispatcher import InvalidInput, RunRequest
from dispatcher.operations import leftover_runs
from dispatcher.operations.apply import apply
from dispatcher.operations.enqueue import Enqueuer
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store.run_row import Origin
from tests.support.run_history import history


def states(scheduler):
    return [(run.state, run.reason) for run in history(scheduler)]


def remind(scheduler, count):
    scheduler.apply({"source": "app", "jobs": {"remind": {"handler": "note"}}})
    scheduler.enqueue_many("remind", [RunRequest(after="1d")] * count)


def test_it_is_refused_with_the_count_and_changes_nothing(scheduler):
    remind(scheduler, 3)
    renamed = {"source": "app", "jobs": {"nudge": {"handler": "note"}}}
    refusal = r"'remind' would cancel 3 unfinished runs.*renamed_from = \"remind\".*--cancel-runs"
    with pytest.raises(InvalidInput, match=refusal):
        scheduler.apply(renamed, prune=True)
    with pytest.raises(InvalidInput, match=refusal):
        scheduler.remove_job("default/*")
    assert [change.runs for change in scheduler.plan(renamed, prune=True).changes] == [0, 3]
    assert [change.runs for change in scheduler.remove_job("remind", dry_run=True).changes] == [3]
    assert [job.key for job in scheduler.jobs()] == ["remind"]
    assert states(scheduler) == [("waiting", "delayed")] * 3
    scheduler.apply(renamed, prune=True, cancel_runs=True)
    assert states(scheduler) == [("cancelled", "job_removed")] * 3


def test_a_delays_held_messages_count(scheduler):
    scheduler.apply({"source": "app", "delays": {"later": {"forward_to": "out"}}})
    held = PackedRequest("delays/later", after=10**9)
    Enqueuer().make_runs(scheduler.store, [held], Origin.FEED, None)
    with pytest.raises(InvalidInput, match=r"1 held message; .*--cancel-runs"):
        scheduler.apply({"source": "app"}, prune=True)


def test_a_triggers_own_fires_do_not_hold_a_deploy_up(scheduler):
    scheduler.apply({"jobs": {"j": {"handler": "note"}}})
    scheduler.add_trigger("t", "j", every="1h")
    scheduler.outage("1h")
    scheduler.remove_job("j")
    assert states(scheduler) == [("cancelled", "job_removed")]


def test_many_runs_are_all_cancelled_when_the_call_returns(scheduler, monkeypatch):
    monkeypatch.setattr(leftover_runs, "BATCH", 2)
    remind(scheduler, 7)
    scheduler.remove_job("remind", cancel_runs=True)
    assert states(scheduler) == [("cancelled", "job_removed")] * 7


def test_a_scheduler_finishes_the_cancelling_and_spares_later_runs(scheduler, monkeypatch):
    monkeypatch.setattr(leftover_runs, "BATCH", 2)
    remind(scheduler, 7)
    with scheduler.store.write() as tx:
        apply.remove(tx, "job", "remind", cancel_runs=True)
    assert states(scheduler).count(("waiting", "delayed")) == 5
    scheduler.outage("1s")
    remind(scheduler, 1)
    scheduler.run_due()
    assert states(scheduler) == [("cancelled", "job_removed")] * 7 + [("waiting", "delayed")]


def test_another_sources_triggers_go_with_a_job_only_if_asked(scheduler):
    hourly, job = {"job": "a", "every": "1h"}, {"handler": "note"}
    scheduler.apply({"source": "A", "jobs": {"a": job}, "triggers": {"own": hourly}})
    for theirs in (hourly, hourly | {"job": ["a", "b"]}):
        scheduler.apply({"source": "B", "jobs": {"b": job}, "triggers": {"theirs": theirs}})
        for dry_run in (True, False):
            with pytest.raises(
                InvalidInput, match=r"'theirs' belongs to the source 'B'.*take-over"
            ):
                scheduler.remove_job("a", dry_run=dry_run)
    scheduler.pause("a", reason="incident")
    removed = scheduler.remove_job("a", take_over=True)
    assert "Its pause (incident) ends" in removed.changes[-1].notes[0]
    assert [(each.key, each.jobs) for each in scheduler.triggers()] == [("theirs", ["b"])]
