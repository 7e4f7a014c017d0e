"""A run that waits for room is normal, and is told apart from one that is not being published."""

import pytest

from dispatcher.diagnosis import backlog, explain_sending, store_findings
from dispatcher.engine.backlog_claimer import BacklogClaimer
from dispatcher.engine.windows import FEW
from tests.diagnosis import handlers
from tests.diagnosis.support import check, one_worker, troubles


def test_a_run_waits_for_room_behind_those_that_go_first(db_url, monkeypatch):
    cluster = one_worker(db_url)
    api = cluster.api
    runs = api.enqueue_many("j", [{}] * (FEW + 5))
    cluster.settle()
    cluster.pass_seconds(2)
    urgent = api.enqueue("j", priority=1)
    phrases = "in the store for room in queue 'default'", "1 worker, with 0 of 2 slots busy"
    check(api.why(runs[-1]), "waiting_for_room", *phrases, f"5 runs in the store and {FEW} in")
    check(api.why(urgent), "waiting_for_room", "behind 0 runs")
    assert runs[-1].record().next_try_at is None
    [counts] = backlog(api.store)
    assert (counts.unstarted, counts.waiting_for_room, counts.running) == (FEW + 6, 6, 0)
    monkeypatch.setattr(explain_sending, "SENTENCE_CAP", 3)
    check(api.why(runs[-1]), "waiting_for_room", "behind at least 3 runs")
    api.pause("j")
    check(api.why(runs[-1]), "paused")


@pytest.mark.parametrize(("job", "whose"), [("j", "lane 'quiet' of job 'j'"), ("a", "job 'a'")])
def test_another_lanes_backlog_does_not_count_as_ahead(db_url, job, whose):
    cluster = one_worker(db_url, per="tenant")
    api = cluster.api
    api.add_job("a", "any")
    *_, busy = api.enqueue_many("j", [{"tenant": "busy"}] * (FEW + 50))
    cluster.settle()
    assert "takes turns" not in str(check(api.why(busy), "waiting_for_room", "behind 49 runs"))
    _, second = api.enqueue_many(job, [{"tenant": "quiet"}] * 2)
    check(api.why(second), "waiting_for_room", "behind 1 run in", f"{whose} takes turns")
    check(api.why(busy), "waiting_for_room", "behind 49 runs", "lane 'busy' of job 'j' takes turns")


def test_a_long_wait_for_room_is_no_fault_of_the_publisher(scheduler):
    with scheduler.workers_away():
        *_, last = scheduler.enqueue_many(handlers.work, [{}] * (FEW + 2))
        scheduler.advance("20m")
        check(scheduler.why(last), "no_worker", "for room", "(20m ago), behind 1 run", "No worker")
        assert troubles(scheduler, "publishing") == []
        [(_, message)] = troubles(scheduler, "queues")
        assert f"{FEW + 2} unstarted runs (2 waiting in the store for room)" in message
    scheduler.run_due()
    check(scheduler.why(last), "succeeded", "waited 20m before", "room in queue 'default'")


@pytest.mark.parametrize("kind", ["window", "all", "publish"])
def test_a_publisher_that_leaves_room_unused_is_reported(scheduler, monkeypatch, kind):
    job = {"publish": {"routing_key": "x"}} if kind == "publish" else {"handler": "diagnosis.work"}
    ahead = "all" if kind == "all" else "window"
    scheduler.apply({"jobs": {"j": job}, "queues": {"default": {"ahead": ahead}}})
    monkeypatch.setattr(BacklogClaimer, "claim", lambda self: [])
    run = scheduler.enqueue("j")
    scheduler.advance("30s")
    check(scheduler.why(run), "sending")
    assert troubles(scheduler, "publishing") == []
    scheduler.advance("1m")
    told = check(scheduler.why(run), "not_published", "has been ready for 1m 30s")
    assert troubles(scheduler, "publishing") == [("problem", told.lines[1])]


@pytest.mark.parametrize("finish", [False, True])
def test_a_queue_that_has_just_been_emptied_is_not_stuck(db_url, finish):
    cluster = one_worker(db_url, lease="1h")
    cluster.api.enqueue_many("j", [{}] * 100)
    cluster.settle()
    cluster.clock.advance("10m")
    cluster.pass_seconds(2)
    cluster.take_all()
    cluster.settle()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(BacklogClaimer, "claim", lambda self: [])
        cluster.take_all()
        if finish:
            cluster.finish_all()
        [counts] = backlog(cluster.api.store)
        assert counts.unstarted == counts.waiting_for_room > 0
        assert bool(counts.running) != finish
        found = store_findings(cluster.api.store)
    assert [each.level for each in found if each.check == "publishing"] == ["ok"]
