"""What a consumer's replies do to runs, and when silence ends one."""

import json
from datetime import UTC, datetime

import psycopg
import pytest

from consumers import Context, handler
from dispatcher import Cron, InvalidInput, NoResult, Progress, RunRequest
from dispatcher.engine.services import recover_runs
from dispatcher.testing import ManualScheduler


def ask(scheduler, key="ask", queue="q", timeout="5s", **options):
    publish = {"routing_key": queue, "replies": True}
    scheduler.add_job(key, publish=publish, timeout=timeout, **options)


def sent(scheduler, job="ask", data=None, **options):
    run = scheduler.enqueue(job, data, **options)
    scheduler.run_due()
    return run, scheduler.published[-1]


def states(runs):
    return [run.record().state for run in runs]


@pytest.mark.parametrize("batch", [500, 4], ids=["short line", "long line"])
def test_time_in_a_moving_queue_is_no_timeout(scheduler, monkeypatch, batch):
    monkeypatch.setattr(recover_runs, "BATCH", batch)
    ask(scheduler, retries=2)
    ask(scheduler, "other")
    runs = [*scheduler.enqueue_many("ask", [{}] * 11), scheduler.enqueue("other")]
    scheduler.run_due()
    for message in list(scheduler.published):
        scheduler.advance("3s")
        scheduler.reply(message)
    assert (states(runs), len(scheduler.published)) == (["succeeded"] * 12, 12)


def test_a_dropped_message_times_out_while_later_ones_are_answered(scheduler):
    ask(scheduler)
    runs = scheduler.enqueue_many("ask", [{}] * 6)
    scheduler.run_due()
    first, _dropped, *rest = scheduler.published
    for message in (first, *rest[:3]):
        scheduler.advance("3s")
        scheduler.reply(message)
    assert states(runs) == ["succeeded", "failed", *["succeeded"] * 3, "queued"]
    assert "still being answered" in str(scheduler.why(runs[-1]))


@pytest.mark.parametrize("ahead", ["by priority", "of a removed job"])
def test_other_runs_that_are_ahead_give_more_time(scheduler, ahead):
    ask(scheduler)
    ask(scheduler, "other")
    if ahead == "by priority":
        run, own = sent(scheduler)
        scheduler.advance("1s")
        others = [sent(scheduler, "other", priority=9)[1] for _ in range(4)]
    else:
        others = [sent(scheduler, "other")[1] for _ in range(4)]
        run, own = sent(scheduler)
        scheduler.remove_job("other", cancel_runs=True)
    for message in (*others, own):
        scheduler.advance("3s")
        scheduler.reply(message)
    assert run.record().state == "succeeded"


def test_celerys_own_retry_is_waited_for(scheduler):
    ask(scheduler)
    run, message = sent(scheduler)
    scheduler.reply(message, status="RETRY", task_id=run.id, traceback="Retry: Retry in 20s")
    scheduler.advance("25s")
    assert "Celery has said that it will retry" in str(scheduler.why(run))
    scheduler.advance("2s")
    assert "after Celery said that it would retry" in run.record().error


def test_answers_from_another_queue_give_no_more_time(scheduler):
    ask(scheduler)
    ask(scheduler, "elsewhere", "other")
    _, earlier = sent(scheduler, "elsewhere")
    scheduler.advance("1s")
    run, _ = sent(scheduler)
    for _ in range(3):
        scheduler.advance("3s")
        scheduler.reply(earlier, status="progress")
    assert run.record().reason == "timeout"


def test_progress_keeps_its_run_and_those_behind_it_alive_until_it_stops(scheduler):
    ask(scheduler)
    long, behind = scheduler.enqueue_many("ask", [{}] * 2)
    scheduler.run_due()
    scheduler.reply(message := scheduler.published[0], status="started")
    for done in range(4):
        scheduler.advance("4s")
        scheduler.reply(message, status="progress", done=done, total=9, text="rows")
    assert (states([long, behind]), long.record().progress) == (
        ["running", "queued"],
        Progress(3, 9, "rows"),
    )
    assert "3 of 9" in str(scheduler.why(long))
    scheduler.advance("8s")
    assert states([long, behind]) == ["failed", "failed"]


def test_a_cancel_is_final_and_frees_the_job(scheduler):
    ask(scheduler, timeout="6h", overlap="wait")
    dropped, message = sent(scheduler)
    following = scheduler.enqueue("ask")
    assert scheduler.cancel(dropped) == "cancelled"
    scheduler.reply(message, "late")
    assert states([dropped, following]) == ["cancelled", "queued"]
    assert "Its work was done" in str(scheduler.why(dropped))


@pytest.mark.parametrize("started", [False, True])
@pytest.mark.parametrize(("before", "after"), [("6h", "1m"), ("1m", "6h")])
def test_an_edited_timeout_applies_to_runs_that_are_waiting(scheduler, before, after, started):
    ask(scheduler, timeout=before)
    run, message = sent(scheduler)
    if started:
        scheduler.reply(message, status="started")
    ask(scheduler, timeout=after)
    scheduler.advance("2m")
    assert (run.record().state == "failed") == (after == "1m")


def test_a_late_success_counts_and_keeps_the_place_until_the_retry_has_ended(scheduler):
    ask(scheduler, retries=1, backoff="1s", persist_state=True)
    run, first = sent(scheduler)
    following = scheduler.enqueue("ask")
    scheduler.advance("9s")
    scheduler.reply(first, "late", state={"n": 1})
    assert states([run, following]) == ["queued", "waiting"]
    scheduler.reply(scheduler.published[1], error="already done")
    assert run.result() == "late"
    assert scheduler.published[2].properties["headers"]["dispatcher-state"] == '{"n":1}'


def test_a_consumer_asks_for_a_retry_which_uses_none(scheduler):
    ask(scheduler, backoff="7m", timeout="1h")
    run, message = sent(scheduler)
    for after, minutes in (("2m", 2), (60, 1), (None, 7)):
        scheduler.reply(message, status="retry", after=after)
        assert (run.record().next_try_at - scheduler.now).total_seconds() == 60 * minutes
        scheduler.advance(f"{minutes}m")
        message = scheduler.published[-1]
    scheduler.reply(message, "done")
    assert (run.result(), run.record().attempt) == ("done", 4)


def test_a_retry_can_hold_the_other_runs(scheduler):
    ask(scheduler, timeout="1h")
    _, message = sent(scheduler)
    scheduler.reply(message, status="retry", after="1m", hold=True)
    other, _ = sent(scheduler)
    assert other.record().reason == "held"


def test_state_is_seeded_and_carried_to_the_next_run(scheduler):
    ask(scheduler, persist_state=True, initial_state={"cursor": 0})
    scheduler.enqueue_many("ask", [{}] * 3)
    scheduler.run_due()
    scheduler.reply(scheduler.published[0], state={"cursor": 5})
    scheduler.reply(scheduler.published[1], error="no", state={"cursor": 9})
    seen = [each.properties["headers"]["dispatcher-state"] for each in scheduler.published]
    assert seen == ['{"cursor":0}', '{"cursor":5}', '{"cursor":5}']


@pytest.mark.parametrize(
    ("keeps", "state", "reason"),
    [
        (False, {"n": 1}, "persist_state = true"),
        (True, [1], "send an object"),
        (True, {"n": "x" * 50_000}, "over the limit of 48 KiB"),
    ],
)
def test_state_that_is_not_kept_is_on_record(scheduler, keeps, state, reason):
    ask(scheduler, persist_state=keeps)
    run, message = sent(scheduler)
    scheduler.reply(message, "done", state=state)
    assert (run.result(), scheduler.get_job("ask").state) == ("done", None)
    assert reason in run.record().detail
    assert reason in str(scheduler.why(run))


def test_an_oversized_result_leaves_the_run_succeeded(scheduler):
    ask(scheduler, retries=2)
    run, message = sent(scheduler)
    scheduler.reply(message, "x" * 2**21)
    with pytest.raises(NoResult, match="over the limit of 1 MiB"):
        run.result()


def test_follow_ups_are_made_once_and_bad_ones_are_on_record(scheduler):
    ask(scheduler)
    scheduler.add_job("next", publish={"routing_key": "next"})
    run, message = sent(scheduler)
    follow_ups = [
        {"job": "next", "data": {"n": 1}},
        {"job": "next", "after": "1h", "key": 7, "meta": {"by": "node"}},
        {"members": [{"job": "next"}], "then": {"job": "next", "data": {"n": 2}}},
        {"job": "nxet"},
        {"job": "next", "afetr": 1},
        {"job": "next", "priority": "high"},
        "next",
    ]
    for _ in range(2):
        scheduler.reply(message, follow_ups=follow_ups)
    assert sorted(json.dumps(each.json()) for each in scheduler.published[1:]) == [
        '{"n": 1}',
        '{"n": 2}',
        "{}",
    ]
    assert scheduler.get_run(key="7", job="next").meta == {"by": "node"}
    errors = " ".join(each.error for each in scheduler.runs(parent=run, state="failed"))
    assert errors.count("was refused") == 4
    assert all(hint in errors for hint in ("did you mean 'next'", "'after'", "send an object"))


def test_an_unreadable_reply_shows_on_its_run_at_once_and_in_its_error(scheduler):
    ask(scheduler)
    run, message = sent(scheduler)
    scheduler.reply(message, status="done")
    assert "unknown status 'done'" in str(scheduler.why(run))
    assert [letter.run_id for letter in scheduler.dead_letters()] == [run.id]
    scheduler.advance("8s")
    assert "unknown status 'done'" in run.record().error


def test_a_reply_that_meets_a_callers_lock_is_applied_whole_afterwards(postgres_url):
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as connection:
        ask(scheduler, persist_state=True, timeout="1h")
        run, message = sent(scheduler)
        scheduler.cancel(run, connection=connection)
        scheduler.reply(message, "done", state={"n": 1}, follow_ups=[{"job": "ask"}])
        connection.rollback()
        scheduler.advance("2s")
        assert (run.result(), scheduler.get_job("ask").state) == ("done", {"n": 1})
        assert len(scheduler.published) == 2


def test_a_callers_text_is_never_filled_in(scheduler):
    own = {"link": "/runs/{run_id}", "literal": "{{run_id}}", "note": "{run_id}"}
    scheduler.add_job("tell", publish={"routing_key": "q"}, data=own)
    given = {"comment": ["see /runs/{run_id} {{local_date}}"], "note": "{run_id}"}
    run = scheduler.enqueue("tell", {"comment": "first"}, after="1m", key="k")
    scheduler.enqueue_many("tell", [RunRequest(given, key="k")])
    scheduler.add_job("tell", publish={"routing_key": "q"})
    scheduler.cancel(run)
    scheduler.retry(run)
    scheduler.advance("1m")
    assert scheduler.published[0].json() == {
        "link": f"/runs/{run.id}",
        "literal": "{run_id}",
        **given,
    }


def test_a_callers_body_is_never_filled_in(scheduler):
    scheduler.add_job("tell", publish={"format": "text", "routing_key": "q", "body": "{run_id}"})
    assert sent(scheduler, "tell", {"body": "{run_id}"})[1].body == b"{run_id}"
    run, message = sent(scheduler, "tell")
    assert message.body == run.id.encode()


def test_local_placeholders_follow_the_triggers_zone_or_the_jobs(scheduler):
    data = {"when": "{local_date} {local_time} {local_scheduled_for} {scheduled_for}"}
    scheduler.add_job("day", publish={"routing_key": "q"}, data=data)
    scheduler.add_job("tokyo", publish={"routing_key": "q", "timezone": "Asia/Tokyo"}, data=data)
    scheduler.add_trigger("nightly", "day", Cron("30 0 * * *", timezone="Europe/Berlin"))
    scheduler.advance("1d")
    scheduler.backfill("nightly", "2030-01-02", "2030-01-02")
    sent(scheduler, "tokyo", at=datetime(2020, 1, 1, 20, tzinfo=UTC))
    berlin = "2030-01-02 00:30:00 2030-01-02T00:30:00+01:00 2030-01-01T23:30:00Z"
    assert sorted(each.json()["when"] for each in scheduler.published) == [
        "2020-01-02 05:00:00 2020-01-02T05:00:00+09:00 2020-01-01T20:00:00Z",
        berlin,
        berlin,
    ]


@pytest.mark.parametrize("size", [5, 200_000])
def test_a_chained_message_tells_of_the_run_before_it(scheduler, size):
    data = {"text": "{previous.job}: {previous.error}", "data": "{previous.data}"}
    scheduler.add_job("page", publish={"routing_key": "pager"}, data=data)
    ask(scheduler, on_failure="page")
    given = {"text": "{run_id}" + "x" * size}
    run, message = sent(scheduler, data=given)
    scheduler.reply(message, error="locked")
    page = scheduler.published[1]
    assert page.json() == {"text": "ask: locked", "data": given}
    about = {"run_id": run.id, "job": "ask", "result": None, "error": "locked"}
    rest = {"data": given} if size == 5 else {"omitted": ["data"]}
    assert json.loads(page.properties["headers"]["dispatcher-previous"]) == about | rest


def test_initial_state_seeds_a_handler_too(scheduler):
    @handler(persist_state=True, initial_state={"n": 10}, name="seeded")
    def count(context: Context):
        context.state["n"] += 1
        return context.state["n"]

    assert [count.enqueue().result() for _ in range(2)] == [11, 12]
    with pytest.raises(InvalidInput, match="without persist_state"):
        scheduler.add_job("other", count.name, initial_state={"n": 1})
