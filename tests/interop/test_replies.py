"""Jobs whose consumer answers."""

from datetime import timedelta

import pytest

from dispatcher import Every
from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.job import JobDefinition
from tests.interop.outside import dead_letters, in_state, nth, on_both_stores
from tests.support.waiting import wait_until


@pytest.fixture
def asking(scheduler, outside):
    """Define the job "ask" with these options, and return the messages that it publishes."""

    def define(timeout="1h", **options):
        received = outside.listen(queue := outside.name("asked"))
        publish = {"routing_key": queue, "replies": True}
        scheduler.add_job("ask", publish=publish, timeout=timeout, **options)
        return received

    return define


@on_both_stores
def test_a_failure_is_retried_and_the_old_attempt_cannot_answer_for_the_new(
    scheduler, outside, asking
):
    received = asking(retries=1, backoff="0s")
    run = scheduler.enqueue("ask")
    outside.reply(first := nth(received, 1), status="failed", error="locked")

    second = nth(received, 2)
    assert (second.properties["message_id"], second.headers["dispatcher-attempt"]) == (run.id, 2)
    outside.reply(first, status="succeeded", result="stale")
    outside.reply(second, status="succeeded", result={"total": 5})
    outside.reply(second, status="failed", error="a duplicate")

    assert run.result("60s") == {"total": 5}
    assert [(each.attempt, each.error) for each in run.record().attempts] == [(1, "locked")]


def test_a_success_that_comes_after_the_timeout_ends_the_run(scheduler, outside, asking, clock):
    received = asking(timeout="1h", retries=1, backoff="1d")
    run = scheduler.enqueue("ask")
    first = nth(received, 1)
    in_state(scheduler, run, "queued")
    clock.skip(hours=1)
    in_state(scheduler, run, "waiting")
    outside.reply(first, status="succeeded", result="late")
    assert run.result("60s") == "late"


def test_a_final_failure_is_not_retried(scheduler, outside, asking):
    received = asking(retries=3, backoff="0s")
    run = scheduler.enqueue("ask")
    outside.reply(nth(received, 1), status="failed", error="no such order", final=True)
    record = in_state(scheduler, run, "failed")
    assert (record.attempt, record.error) == (1, "no such order")


@on_both_stores
def test_silence_ends_as_a_failure_after_its_retries(scheduler, asking, clock):
    received = asking(timeout="1h", retries=1, backoff="0s")
    run = scheduler.enqueue("ask")
    for attempt in (1, 2):
        nth(received, attempt)
        assert in_state(scheduler, run, "queued").attempt == attempt
        clock.skip(hours=1)
    record = in_state(scheduler, run, "failed")
    assert (record.reason, record.error) == ("timeout", "no reply came within the timeout of 1h")
    assert [each.outcome for each in record.attempts] == ["timed_out", "timed_out"]


def test_outcomes_chain(scheduler, outside, asking):
    followers = outside.listen(queue := outside.name("followers"))
    for key in ("celebrate", "alert"):
        scheduler.add_job(key, publish={"format": "text", "routing_key": queue, "body": key})
    received = asking(on_success="celebrate", on_failure="alert")
    for number, (status, follower) in enumerate([("succeeded", "celebrate"), ("failed", "alert")]):
        run = scheduler.enqueue("ask")
        outside.reply(nth(received, number + 1), status=status)
        message = nth(followers, number + 1)
        assert message.body == follower.encode()
        assert scheduler.get_run(message.properties["message_id"]).parent == run.id


@on_both_stores
def test_overlap_wait_publishes_the_next_run_only_after_a_reply_or_a_timeout(
    scheduler, outside, asking, clock
):
    received = asking(overlap="wait")
    first, second, third = scheduler.enqueue_many("ask", [{}] * 3)
    in_state(scheduler, first, "queued")
    assert [(r.record().state, r.record().reason) for r in (second, third)] == [
        ("waiting", "overlap")
    ] * 2

    outside.reply(nth(received, 1), status="succeeded")
    in_state(scheduler, second, "queued")
    assert (first.record().state, third.record().state) == ("succeeded", "waiting")

    clock.skip(hours=1)
    nth(received, 3)
    assert second.record().state == "failed"
    assert [m.properties["message_id"] for m in received] == [first.id, second.id, third.id]


def test_overlap_skip_drops_a_fire_while_a_reply_is_awaited(scheduler, asking, clock):
    received = asking(overlap="skip")
    start = clock.now() + timedelta(minutes=10)
    scheduler.add_trigger("often", "ask", Every("10m", start=start))
    clock.skip(minutes=10)
    awaited = in_state(scheduler, nth(received, 1).properties["message_id"], "queued")
    clock.skip(minutes=10)
    [skipped] = wait_until(lambda: scheduler.runs(state="skipped"))
    assert (skipped.reason, skipped.detail, len(received)) == ("overlap", awaited.id, 1)


def test_a_slow_consumer_does_not_hold_back_a_job_that_may_overlap(scheduler, asking, clock):
    received = asking()
    start = clock.now() + timedelta(minutes=10)
    scheduler.add_trigger("often", "ask", Every("10m", start=start))
    for number in (1, 2, 3):
        clock.skip(minutes=10)
        in_state(scheduler, nth(received, number).properties["message_id"], "queued")
    assert [run.state for run in scheduler.runs()] == ["queued"] * 3


def test_garbled_and_unknown_replies_are_set_aside_and_block_nothing(scheduler, outside, asking):
    received = asking()
    run = scheduler.enqueue("ask")
    job = nth(received, 1)
    reports, ours = job.properties["reply_to"], job.properties["correlation_id"]
    unknown = "00000000-0000-7000-8000-000000000000:1"
    bad = [
        (b"OK", ours, "not readable JSON"),
        (b'{"status": "done"}', ours, "unknown status 'done'"),
        (b'{"status": "succeeded", "result": 1}', "mine", "names no run"),
        (b'{"status": "succeeded", "result": 2}', unknown, "an unknown run"),
        (b'{"status": "succeeded", "result": 3}', None, "correlation_id"),
    ]
    for body, correlation_id, _ in bad:
        outside.send("", reports, body, correlation_id=correlation_id)
    outside.reply(job, status="succeeded", result="good")

    assert run.result("60s") == "good"
    reasons = dead_letters(scheduler, len(bad))
    for body, _, reason in bad:
        assert reason in reasons[body]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retries": 1}, "retries needs the consumer's reply"),
        ({"overlap": "wait"}, "overlap needs the consumer's reply"),
        ({"on_success": "next"}, "on_success needs the consumer's reply"),
        ({"timeout": "1m"}, "timeout needs the consumer's reply"),
        ({"replies": True}, "needs a timeout"),
        ({"replies": True, "timeout": "1m", "overlap": "replace"}, "cannot stop"),
    ],
)
def test_options_that_could_not_be_kept_are_refused(options, message):
    with pytest.raises(InvalidInput, match=message):
        JobDefinition.parse("job", {"publish": {"routing_key": "q"}, **options})
