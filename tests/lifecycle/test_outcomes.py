"""What follows the end of an attempt: retries, state, chained runs and follow-ups."""

from itertools import pairwise

import pytest

from dispatcher import RunFailed
from dispatcher.testing import ManualScheduler
from tests.support import sample_handlers as handlers
from tests.support.run_history import at, history


def test_retries_back_off_and_every_attempt_keeps_its_traceback(scheduler):
    scheduler.add_job("j", "fail", retries=3, backoff="1m")
    run = scheduler.enqueue("j")
    scheduler.advance("1h")
    attempts = run.record().attempts
    assert [each.error for each in attempts] == [
        f"RuntimeError: attempt {number} broke" for number in (1, 2, 3, 4)
    ]
    assert all("handlers.py" in each.traceback for each in attempts)
    waits = [(b.started_at - a.finished_at).total_seconds() for a, b in pairwise(attempts)]
    for wait, nominal in zip(waits, (60, 120, 240), strict=True):
        assert nominal <= wait <= nominal * 1.25
    with pytest.raises(RunFailed, match="attempt 4 broke") as failure:
        run.result()
    assert "handlers.py" in failure.value.traceback


def test_a_retry_that_succeeds_has_no_error(scheduler):
    scheduler.add_job("j", "fail", retries=1)
    run = scheduler.enqueue("j", {"until_attempt": 2})
    scheduler.advance("1m")
    assert (run.result(), run.record().attempt, run.record().error) == ("mended", 2, None)


def test_raising_retry_uses_no_retry(scheduler):
    run = scheduler.enqueue(handlers.poll, {"ready_at": 4})
    scheduler.advance("15m")
    assert (run.result(), run.record().finished_at) == (4, at("15m"))


@pytest.mark.parametrize(("scope", "left"), [(None, 2), ("trigger", 1), ("job", 0)])
def test_abort_fails_for_good_and_can_unschedule(scheduler, scope, left):
    definitions = {
        "jobs": {"j": {"handler": "abort", "retries": 5, "data": {"unschedule": scope}}},
        "triggers": {"t": {"job": "j", "every": "1h"}, "u": {"job": "j", "every": "1d"}},
    }
    scheduler.apply(definitions)
    scheduler.advance("90m")
    scheduler.apply(definitions)
    assert [(run.state, run.attempt) for run in history(scheduler)] == [("failed", 1)]
    assert sum(each.state == "active" for each in scheduler.triggers()) == left
    scheduler.resume("t")
    assert scheduler.get_trigger("t").next_fire_at == at("2h")


def test_data_that_does_not_fit_fails_once_and_names_the_parameter(scheduler):
    scheduler.add_job("j", "poll", retries=3)
    run = scheduler.enqueue("j")
    scheduler.advance("1h")
    assert (run.record().state, run.record().attempt) == ("failed", 1)
    assert "ready_at" in run.record().error


def test_state_is_carried_by_successes_only_and_survives_an_edit(scheduler):
    scheduler.add_job("j", "keep_count", persist_state=True)
    runs = scheduler.enqueue_many("j", [{}, {"crash": True}, {}])
    scheduler.run_due()
    scheduler.add_job("j", "keep_count", persist_state=True, retries=1)
    runs.append(scheduler.enqueue("j"))
    scheduler.run_due()
    assert [run.record().result for run in runs] == [1, None, 2, 3]
    assert scheduler.get_job("j").state == {"count": 3}


def test_chained_jobs_see_the_earlier_result_or_error(scheduler):
    scheduler.add_job("next", "note")
    scheduler.add_job("alarm", "note")
    scheduler.add_job("j", "fail", retries=1, on_success="next", on_failure="alarm")
    good, bad = scheduler.enqueue_many("j", [{"until_attempt": 1}, {}])
    scheduler.advance("1m")
    seen = {each.job: each.previous for each in handlers.calls if each.job != "j"}
    assert (seen["next"].run_id, seen["next"].result) == (good.id, "mended")
    assert (seen["alarm"].run_id, seen["alarm"].error) == (bad.id, "RuntimeError: attempt 2 broke")
    assert len(history(scheduler)) == 4


def test_follow_ups_commit_with_a_success_only(scheduler):
    scheduler.add_job("j", "note")
    scheduler.enqueue(handlers.fan_out, {"job": "j", "crash": True})
    parent = scheduler.enqueue(handlers.fan_out, {"job": "j"})
    scheduler.advance("1h")
    assert [(r.result, r.scheduled_for, r.parent) for r in history(scheduler, job="j")] == [
        ({"n": 1}, at(""), parent.id),
        ({"n": 2}, at("1h"), parent.id),
    ]


def test_a_refused_follow_up_is_a_failed_run_and_its_parent_succeeds(scheduler):
    parent = scheduler.enqueue(handlers.fan_out, {"job": "nobody"})
    assert parent.result() is None
    refused = [scheduler.get_run(run) for run in scheduler.runs(state="failed")]
    assert [(run.job, run.parent, run.data) for run in refused] == [
        ("nobody", parent.id, {"n": n}) for n in (2, 1)
    ]
    assert "there is no job 'nobody'" in str(scheduler.why(refused[0]))
    assert "there is no job 'nobody'" in str(scheduler.why(parent))
    scheduler.add_job("nobody", "note")
    assert scheduler.retry_failed() == []


def test_a_missing_handler_uses_no_attempt_and_fails_after_a_day(sqlite_url):
    with ManualScheduler(sqlite_url) as scheduler:
        scheduler.add_job("j", "not.deployed")
        run = scheduler.enqueue("j")
        scheduler.advance("10m")
        assert (run.record().state, run.record().reason) == ("waiting", "no_handler")
        scheduler.outage("1d")
        scheduler.run_due()
        assert (run.record().state, run.record().attempt) == ("failed", 1)
        assert "'not.deployed'" in run.record().error
