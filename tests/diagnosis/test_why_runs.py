"""Every way in which a run can stand or end, brought about in the engine and then explained."""

import pytest

from dispatcher import Every, NotFound
from dispatcher.broker.interface import Queue, Unsent
from dispatcher.engine.sender import Sender
from tests.diagnosis import handlers
from tests.diagnosis.support import HOURLY, NINE, at, check, tick
from tests.support.in_process import purge

TO_BILLING = {"format": "json", "routing_key": "billing"}


def test_ran_on_time(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report")
    scheduler.advance("10h")
    told = check(
        scheduler.why("report"),
        "succeeded",
        "was due at Tue 1 Jan 2030 09:00 UTC (1h ago)",
        "on time",
        "The next fire is due at Wed 2 Jan 2030 09:00 UTC (in 23h)",
    )
    [run] = scheduler.runs()
    assert (told.run_id, told.trigger, told.job) == (run.id, "report", "report")
    assert told.instant == at("9h")
    assert told.advice == "Nothing to do."


def test_ran_late_after_an_outage(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report")
    scheduler.outage("11h 30m")
    scheduler.run_due()
    check(scheduler.why("report"), "succeeded", "2h 30m late", "No scheduler fired it until")


def test_ran_late_for_want_of_a_worker(scheduler):
    with scheduler.workers_away():
        run = scheduler.enqueue(handlers.work)
        scheduler.advance("20m")
    scheduler.run_due()
    check(scheduler.why(run), "succeeded", "20m late", "waited 20m in queue 'default'")


def test_failed(scheduler):
    scheduler.add_job("dump", handlers.fail, retries=1, backoff="1m")
    run = scheduler.fire("dump")
    scheduler.run_due()
    check(scheduler.why(run), "retry_wait", "Attempt 1 failed", "disk is full", "Attempt 2 is due")
    scheduler.advance("2m")
    check(
        scheduler.why(run.id.upper()),
        "failed",
        "after 2 attempts",
        "OSError: the disk is full",
        f"`dispatcher retry {run.id}`",
    )


def test_a_long_error_stays_one_short_line(scheduler):
    run = scheduler.enqueue(handlers.fail, {"message": "one\ntwo " * 400})
    scheduler.run_due()
    told = check(scheduler.why(run), "failed", "one two")
    assert all("\n" not in line and len(line) < 400 for line in told.lines)


def test_the_handler_asked_for_a_retry(scheduler):
    run = scheduler.enqueue(handlers.poll)
    scheduler.run_due()
    check(scheduler.why(run), "retry_wait", "asked to be run again", "(in 5m)")


def test_delayed_and_found_by_its_own_key(scheduler):
    run = scheduler.enqueue(handlers.work, after="2h", key="orders/7/check")
    told = check(scheduler.why("orders/7/check"), "delayed", "02:00 UTC (in 2h)")
    assert told.run_id == run.id


def test_held_by_jitter(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report", jitter="1h")
    scheduler.advance("9h")
    check(scheduler.why("report"), "delayed", "jitter")


def test_about_to_be_sent(scheduler):
    check(scheduler.why(scheduler.enqueue(handlers.work)), "sending")


def test_rate_limited(scheduler):
    scheduler.add_job("mail", handlers.work, rate_limit="1/h")
    _, second = scheduler.enqueue_many("mail", [{}, {}])
    scheduler.run_due()
    check(scheduler.why(second), "rate_limited", "rate_limit of 1/h")


def test_paused_while_waiting(scheduler):
    scheduler.add_job("ops/mail", handlers.work)
    scheduler.pause("ops/*", reason="migration")
    run = scheduler.enqueue("ops/mail")
    scheduler.run_due()
    check(scheduler.why(run), "paused", "migration", "`dispatcher resume 'ops/*'`")


def test_blocking_and_being_cancelled(scheduler):
    scheduler.add_job("dump", handlers.hang, overlap="wait", lease="1h")
    first, second = scheduler.enqueue_many("dump", [{}, {}])
    scheduler.advance("10m")
    check(scheduler.why(second), "blocked", f"run {first.id}", "running on inline for 10m")
    scheduler.cancel(first)
    check(scheduler.why(first), "cancel_requested", "asked to stop")


def test_skipped_for_overlap(scheduler):
    scheduler.schedule(handlers.hang, Every("10m"), key="dump", overlap="skip", lease="1h")
    scheduler.advance("45m")
    [blocker] = scheduler.runs(state="running")
    told = check(scheduler.why("dump", at("30m")), "overlap", blocker.id, "00:20 UTC to")
    assert told.instant == at("30m")


def test_replaced(scheduler):
    scheduler.add_job("sync", handlers.work, overlap="replace")
    with scheduler.workers_away():
        old = scheduler.enqueue("sync")
        scheduler.advance("1s")
        new = scheduler.enqueue("sync")
        scheduler.run_due()
    check(scheduler.why(old), "replaced", new.id, "before it started")


def test_cancelled(scheduler):
    asked, orphaned = scheduler.enqueue_many(handlers.work, [{}, {}])
    scheduler.cancel(asked)
    scheduler.remove_job("diagnosis.work", cancel_runs=True)
    check(scheduler.why(asked), "cancelled", "on request")
    check(scheduler.why(orphaned), "cancelled", "its job was removed")
    check(scheduler.why("diagnosis.work"), "removed", "was removed at")


def test_no_worker_and_runs_behind_it(scheduler):
    scheduler.schedule(handlers.work, HOURLY, key="sync", queue="slow")
    with scheduler.workers_away():
        scheduler.advance("4h 10m")
        first = check(
            scheduler.why("sync", at("1h")),
            "no_worker",
            "queue 'slow' since 01:00 UTC",
            "`dispatcher worker MODULE --queue slow`",
        )
        check(scheduler.why("sync", at("2h")), "misfired", first.run_id, "no worker had started")
        check(scheduler.why("sync"), "behind", f"`dispatcher why {first.run_id}`")


def test_in_the_queue_of_a_live_worker_and_then_lost(scheduler):
    scheduler.enqueue(handlers.work).result()
    # Someone else's consumer on our queue takes the message, and says nothing.
    link = scheduler.broker.connect("stranger")
    with scheduler.workers_away():
        run = scheduler.enqueue(handlers.work)
        link.consume("dispatcher.jobs.default", 1, lambda deliveries: None)
        scheduler.run_due()
    scheduler.run_due()
    check(scheduler.why(run), "queued", "1 worker, with 0 of 1 slots busy")
    tick(scheduler, 5)
    check(scheduler.why(run), "message_lost", "found empty", "it is sent again at")


def test_a_purged_message_is_sent_again(scheduler):
    scheduler.add_job("sync", handlers.work, lease="3s")
    with scheduler.workers_away():
        run = scheduler.enqueue("sync")
        scheduler.run_due()
        purge(scheduler.broker, "dispatcher.jobs.default")
        scheduler.standby()
        tick(scheduler, 10)
    scheduler.start()
    check(scheduler.why(run), "message_lost", "vanished from queue 'default'", "found empty")


def test_no_worker_has_the_handler(scheduler):
    scheduler.add_job("sync", "elsewhere.give_up")
    run = scheduler.enqueue("sync")
    scheduler.advance("1m")
    check(scheduler.why(run), "no_handler", "'elsewhere.give_up'", "do have 'diagnosis.give_up'")
    scheduler.advance("25h")
    check(scheduler.why(run), "no_handler", "It failed", "dispatcher retry")


def test_worker_lost(scheduler):
    scheduler.add_job("charge", handlers.hang, recover=False, lease="20s")
    run = scheduler.enqueue("charge")
    scheduler.run_due()
    with scheduler.workers_away():
        scheduler.run_due()
        check(scheduler.why(run), "worker_silent", "(in 20s)")
        tick(scheduler, 22)
    check(scheduler.why(run), "worker_lost", "went silent", "outcome is unknown")


def test_unroutable_and_then_delivered(scheduler):
    scheduler.add_job("tick", publish=TO_BILLING)
    run = scheduler.enqueue("tick")
    scheduler.run_due()
    check(scheduler.why(run), "unroutable", "there is no queue 'billing'")
    scheduler.broker.connect("billing").declare_queue(Queue("billing"))
    scheduler.advance("1s")
    check(scheduler.why(run), "delivered", "queue 'billing'", "look at the consumer")


def test_refused_by_a_full_queue(scheduler):
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    scheduler.broker.connect("billing").declare_queue(Queue("billing", full))
    scheduler.add_job("tick", publish=TO_BILLING)
    run = scheduler.enqueue("tick")
    scheduler.run_due()
    check(scheduler.why(run), "refused", "is full")


def test_awaiting_a_reply_that_never_comes(scheduler):
    (link := scheduler.broker.connect("billing")).declare_queue(Queue("billing"))
    scheduler.add_job("tick", publish=TO_BILLING, replies=True, timeout="30s")
    run = scheduler.enqueue("tick")
    tick(scheduler, 7)
    check(scheduler.why(run), "no_consumer", "1 message and no consumer")
    link.consume("billing", 1, lambda _: None)
    tick(scheduler, 7)
    check(scheduler.why(run), "awaiting_reply", "the attempt fails at")
    tick(scheduler, 20)
    check(scheduler.why(run), "timed_out", "no reply came")


def test_vetoed(scheduler):
    scheduler.veto(lambda fire: "a deploy is under way")
    scheduler.schedule(handlers.work, NINE, key="report")
    scheduler.advance("10h")
    check(scheduler.why("report"), "vetoed", "a deploy is under way")


def test_without_a_scheduler_a_queued_run_may_have_run(scheduler):
    with scheduler.workers_away():
        queued = scheduler.enqueue(handlers.work)
        scheduler.run_due()
    scheduler.outage("1h")
    check(scheduler.why(queued), "no_scheduler", "may have run since")
    unsent = scheduler.enqueue(handlers.work)
    check(scheduler.why(unsent), "no_scheduler", "has not been sent", "`dispatcher run`")


def test_an_unknown_key_is_refused_with_a_hint(scheduler):
    scheduler.schedule(handlers.work, NINE, key="ops/report")
    with pytest.raises(NotFound, match="did you mean 'ops/report'"):
        scheduler.why("ops/reprot")
    with pytest.raises(NotFound, match="older than the retention time"):
        scheduler.why("01b8dac5-b400-7000-8000-000000000000")


def test_a_veto_after_an_unconfirmed_send_names_the_hook(manual_scheduler, monkeypatch):
    scheduler = manual_scheduler
    with monkeypatch.context() as patch:
        unanswered = [Unsent("unknown", "the link dropped")]
        patch.setattr(Sender, "send", lambda *_: lambda: unanswered)
        scheduler.schedule(handlers.work, NINE, key="report")
        scheduler.advance("9h")
    scheduler.veto(lambda fire: "a deploy is under way")
    tick(scheduler, 5)
    check(scheduler.why("report"), "cancel_requested", "A veto hook")
    tick(scheduler, 120)
    check(scheduler.why("report"), "vetoed", "a deploy is under way")


def test_a_job_is_said_to_be_paused_although_its_latest_run_succeeded(scheduler):
    scheduler.add_job("mail", handlers.work)
    scheduler.enqueue("mail")
    scheduler.advance("1m")
    scheduler.pause("mail", reason="incident")
    check(scheduler.why("mail"), "succeeded", "Reason: incident", "It is still paused.")
