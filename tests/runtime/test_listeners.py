import threading

import pytest

from dispatcher import At, Every, InvalidInput, Scheduler
from dispatcher.engine.publish_handoff import Handoff
from dispatcher.runtime import listeners
from tests.support import sample_handlers as handlers
from tests.support.run_history import at, history, ran, skipped
from tests.support.waiting import wait_until


def test_a_run_is_told_from_definition_to_result(scheduler):
    heard = []
    scheduler.listen(heard.append)
    scheduler.schedule("fail", At(at("1s")), retries=1, data={"until_attempt": 2})
    scheduler.advance("1m")
    assert [event.kind for event in heard] == [
        "job.added",
        "trigger.added",
        "trigger.fired",
        "trigger.finished",
        "run.started",
        "run.retrying",
        "run.started",
        "run.succeeded",
    ]
    assert (heard[-1].job, heard[-1].scheduled_for, heard[-1].result) == (
        "fail",
        at("1s"),
        "mended",
    )


@pytest.mark.parametrize("match", ["ops/a", "ops/*", "tag:night"])
def test_events_are_filtered_by_kind_and_by_key_group_or_tag(scheduler, match):
    heard = []
    scheduler.listen(heard.append, "run.succeeded", match=match)
    scheduler.schedule("note", At(at("1s")), key="ops/a", tags=["night"])
    scheduler.schedule("note", At(at("1s")), key="b")
    scheduler.advance("1s")
    assert [(event.kind, event.job) for event in heard] == [("run.succeeded", "ops/a")]


def test_a_stuck_or_failing_listener_holds_up_nothing(sqlite_url, monkeypatch):
    monkeypatch.setattr(listeners, "BACKLOG", 5)
    release, heard = threading.Event(), []
    with Scheduler(sqlite_url, "embedded") as scheduler:
        stuck = scheduler.listen(lambda event: release.wait(60), "run")
        scheduler.listen(lambda event: 1 / 0, "run")
        scheduler.listen(heard.append, "run.succeeded")
        scheduler.start()
        for count in range(1, 6):
            scheduler.enqueue(handlers.note).result("30s")
            wait_until(lambda: len(heard) == count)  # noqa: B023
        assert stuck.dropped == 5
        release.set()


def test_nothing_is_told_of_a_transaction_that_fails(scheduler):
    heard = []
    listener = scheduler.listen(heard.append)
    with pytest.raises(InvalidInput):
        scheduler.apply({"jobs": {"j": {"handler": "note", "on_success": "nobody"}}})
    listener.drain()
    assert heard == []
    with pytest.raises(InvalidInput, match=r"did you mean 'run\.failed'"):
        scheduler.listen(print, "run.faild")


def test_a_veto_stops_fires_on_record_and_never_an_enqueued_run(scheduler):
    scheduler.veto(lambda fire: 1 / 0)
    scheduler.veto(lambda fire: fire.scheduled_for < at("3m") and f"no {fire.data['what']}")
    scheduler.schedule("note", Every("1m"), data={"what": "disk"})
    scheduler.enqueue("note")
    scheduler.advance("3m")
    assert ran(scheduler) == [at(""), at("3m")]
    assert skipped(scheduler) == [(at("1m"), at("2m"), "vetoed")]
    assert history(scheduler, state="skipped")[0].detail == "no disk"


def test_a_veto_holds_when_another_scheduler_takes_the_run_over(scheduler, monkeypatch):
    scheduler.veto(lambda fire: "never")
    scheduler.schedule("note", At(at("1s")))
    with monkeypatch.context() as patch:
        patch.setattr(Handoff, "put", lambda self, batch: None)
        scheduler.advance("2s")
    for _ in range(50):
        scheduler.advance("2s")
    assert [(run.state, run.reason) for run in history(scheduler)] == [("cancelled", "vetoed")]
    assert handlers.calls == []
