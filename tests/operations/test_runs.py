"""Enqueueing, cancelling, moving, retrying, backfilling and listing runs."""

from datetime import timedelta

import pytest

from dispatcher import Cron, Every, InvalidInput, NotFound, RunFailed
from tests.support import sample_handlers as handlers
from tests.support.run_history import at, ran


def test_a_delayed_run_is_moved_and_cancelled_by_key(scheduler):
    moved = scheduler.enqueue(handlers.note, key="a", after="1h")
    dropped = scheduler.enqueue(handlers.note, key="b")
    assert scheduler.move(key="a", at=at("2h")) == moved
    assert [scheduler.cancel(key="b") for _ in range(2)] == ["cancelled", "not_found"]
    scheduler.advance("3h")
    assert ran(scheduler) == [at("2h")]
    assert scheduler.cancel(moved) == "finished"
    with pytest.raises(RunFailed, match="cancelled"):
        dropped.result()
    with pytest.raises(InvalidInput, match="too late to move"):
        scheduler.move(moved, after="1h")


@pytest.mark.parametrize(("overlap", "answer"), [("allow", "requested"), ("wait", "cancelled")])
def test_cancelling_a_queued_run_says_whether_that_is_final(scheduler, overlap, answer):
    scheduler.add_job("j", "note", overlap=overlap)
    run = scheduler.enqueue("j")
    with scheduler.workers_away():
        scheduler.run_due()
        assert scheduler.cancel(run) == answer
        scheduler.run_due()
    scheduler.run_due()
    assert (run.record().state, handlers.calls) == ("cancelled", [])


def test_failed_runs_are_retried_singly_or_by_filter(scheduler):
    scheduler.add_job("ops/a", "fail", data={"until_attempt": 2})
    scheduler.add_job("b", "fail", data={"until_attempt": 2})
    many, one = scheduler.enqueue_many("ops/a", [{}] * 120), scheduler.enqueue("b")
    scheduler.run_due()
    assert set(scheduler.retry_failed(job="ops/*")) == set(many)
    assert scheduler.retry(one) == [one]
    scheduler.run_due()
    assert len(ran(scheduler)) == 121
    with pytest.raises(InvalidInput, match="it is succeeded"):
        scheduler.retry(one)
    with pytest.raises(NotFound, match="there is no run 'nope'"):
        scheduler.retry("nope")


def test_fire_and_backfill_stand_beside_the_triggers_own_runs(scheduler):
    scheduler.schedule("note", Cron("0 0 * * *"), overlap="skip")
    scheduler.advance("1d")
    assert scheduler.fire("note", {"by": "hand"}).record().origin == "fire"
    scheduler.run_due()
    start = at("") - timedelta(days=2)
    runs = scheduler.backfill("note", start, at("9d"))
    scheduler.run_due()
    assert [(run.record().scheduled_for, run.record().state) for run in runs] == [
        (start + timedelta(days=day), "succeeded") for day in range(4)
    ]
    assert len(scheduler.runs(trigger="note")) == 5


@pytest.mark.parametrize(
    "filters", [{}, {"job": "note"}, {"trigger": "note"}, {"job": "default/*"}]
)
def test_runs_are_paged_newest_first(scheduler, filters):
    scheduler.schedule("note", Every("1m"))
    scheduler.advance("7m")
    seen, after = [], None
    while page := scheduler.runs(**filters, after=after, limit=3):
        seen, after = seen + page, page[-1].position
    assert [run.scheduled_for for run in seen] == [at(f"{n}m") for n in range(7, 0, -1)]


def test_a_cancel_request_frees_the_key_at_once(scheduler):
    old = scheduler.enqueue(handlers.note, {"n": 1}, key="k")
    with scheduler.workers_away():
        scheduler.run_due()
        assert scheduler.cancel(key="k") == "requested"
        new = scheduler.enqueue("note", {"n": 2}, key="k")
        scheduler.run_due()
    scheduler.run_due()
    assert (old.record().state, new.result()) == ("cancelled", {"n": 2})
