"""The test kit, as a user's tests meet it."""

import subprocess
import sys
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from consumers import Context, handler
from dispatcher import Cron, Every, InvalidInput, NotFound, RunFailed
from dispatcher.testing import ManualScheduler
from dispatcher.testing.inline_worker import InlinePool

DAY_TWO = datetime(2030, 1, 2, 9, tzinfo=UTC)


@handler(name="kit.remind")
def remind(order=0, lines=()):
    return order


@handler(name="kit.checkout")
def checkout(context: Context, order):
    context.enqueue(remind, {"order": order, "lines": (1, 2)}, after="2h", key=f"order-{order}")


@handler(name="kit.crash")
def crash():
    raise KeyError("customer")


def count_stops(scheduler, monkeypatch):
    stops, run_due = [], scheduler.run_due
    monkeypatch.setattr(scheduler, "run_due", lambda: (stops.append(scheduler.now), run_due()))
    return stops


def test_a_month_of_a_daily_trigger_stops_once_a_day(manual_scheduler, monkeypatch):
    stops = count_stops(manual_scheduler, monkeypatch)
    manual_scheduler.schedule(remind, Cron("0 9 * * *"), key="daily")
    manual_scheduler.advance("31d")
    manual_scheduler.assert_ran(remind, times=31)
    manual_scheduler.assert_ran("daily", at=DAY_TWO, times=1)
    manual_scheduler.assert_no_failures()
    assert len(stops) == 33


@pytest.mark.parametrize("overlap", ["allow", "wait"])
def test_a_missing_handler_does_not_slow_the_clock(manual_scheduler, monkeypatch, overlap):
    stops = count_stops(manual_scheduler, monkeypatch)
    manual_scheduler.schedule("kit.missing", Every("6h"), key="lost", overlap=overlap)
    manual_scheduler.advance("3d")
    assert len(stops) < 20
    first = manual_scheduler.runs(state="failed")[-1]
    assert first.finished_at - first.scheduled_for == timedelta(days=1)


def test_a_timed_pause_ends_on_time(manual_scheduler, monkeypatch):
    stops = count_stops(manual_scheduler, monkeypatch)
    run = manual_scheduler.enqueue(remind)
    manual_scheduler.pause("kit.remind", duration="1d 9h")
    manual_scheduler.advance("7d")
    assert (run.record().finished_at, len(stops)) == (DAY_TWO, 3)


@pytest.mark.manual_scheduler(start=DAY_TWO)
def test_the_marker_gives_the_fixture_options(manual_scheduler):
    assert manual_scheduler.now == DAY_TWO


def test_the_plugin_loads_no_scheduler_until_it_is_used():
    heavy = {"consumers", "dispatcher.scheduler", "msgpack", "pydantic", "sqlalchemy"}
    code = f"import sys, dispatcher.testing.pytest_plugin; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_result_does_what_is_due_and_never_sleeps(manual_scheduler):
    start = manual_scheduler.now
    assert manual_scheduler.enqueue(remind, {"order": 7}).result() == 7
    with pytest.raises(RunFailed, match="KeyError"):
        manual_scheduler.enqueue(crash).result()
    later = manual_scheduler.enqueue(remind, {"order": 8}, after="2h")
    with pytest.raises(TimeoutError, match=r"(?s)advance the clock.*\(in 2h\)"):
        later.result()
    with pytest.raises(TimeoutError):
        later.result(timeout="1h")
    assert later.result(timeout="1d") == 8
    assert manual_scheduler.now == start + timedelta(hours=2)


def test_a_handler_that_waits_for_a_run_fails_instead_of_hanging(manual_scheduler):
    @handler(name="kit.impatient")
    def impatient():
        return manual_scheduler.enqueue(remind).result()

    with pytest.raises(RunFailed, match="a handler cannot wait for a run"):
        manual_scheduler.enqueue(impatient).result()


def test_start_standby_and_shutdown_act_without_threads(manual_scheduler):
    scheduler, threads = manual_scheduler, set(threading.enumerate())
    scheduler.schedule(remind, Every("1h"), misfire="fire_all")
    for halt, ran in ((scheduler.standby, 1), (scheduler.shutdown, 2)):
        halt()
        scheduler.advance("1h")
        scheduler.assert_ran(remind, times=ran - 1)
        scheduler.start()
        scheduler.start()
        scheduler.run_due()
        scheduler.assert_ran(remind, times=ran)
    assert set(threading.enumerate()) <= threads


def test_published_messages_can_be_read_and_answered(manual_scheduler):
    publish = {"exchange": "billing", "routing_key": "tick", "replies": True}
    manual_scheduler.add_job("tick", publish=publish, timeout="5m", data={"kind": "tick"})
    good, bad = manual_scheduler.enqueue_many("tick", [{"n": 1}, {"n": 2}])
    manual_scheduler.enqueue(remind)
    manual_scheduler.run_due()
    first, second = manual_scheduler.published
    assert (first.exchange, first.routing_key) == ("billing", "tick")
    assert (first.json(), first.at) == ({"kind": "tick", "n": 1}, manual_scheduler.now)
    manual_scheduler.reply(first, 42)
    manual_scheduler.reply(second, error="no such account")
    assert (good.result(), bad.record().error) == (42, "no such account")


def test_a_message_that_asks_for_no_reply(manual_scheduler):
    manual_scheduler.add_job("tick", publish={"routing_key": "billing"})
    manual_scheduler.enqueue("tick").result()
    manual_scheduler.assert_ran("tick", times=1)
    with pytest.raises(InvalidInput, match="asks for no reply"):
        manual_scheduler.reply(manual_scheduler.published[0])


def test_asserting_on_what_was_enqueued(manual_scheduler):
    scheduler = manual_scheduler
    scheduler.assert_not_enqueued(remind)
    scheduler.enqueue(checkout, {"order": 7}).result()
    scheduler.assert_enqueued(remind, {"lines": (1, 2)}, after="2h", key="order-7", times=1)
    scheduler.assert_not_ran(remind)
    for wrong in ({"data": {"order": 8}}, {"after": "1h"}, {"key": "x"}, {"at": DAY_TWO}):
        with pytest.raises(AssertionError, match=r"(?s)found 0.*waiting delayed.*'order': 7"):
            scheduler.assert_enqueued(remind, **wrong)
    with pytest.raises(AssertionError, match="expected 0 enqueued runs"):
        scheduler.assert_not_enqueued(remind)
    scheduler.cancel(key="order-7")
    scheduler.assert_not_enqueued(remind)


def test_a_failed_assertion_says_why_the_job_did_not_run(manual_scheduler):
    manual_scheduler.add_calendar("closed", dates=["2030-01-02"])
    manual_scheduler.schedule(remind, Cron("0 9 * * *"), calendars=["closed"])
    manual_scheduler.advance("3d")
    with pytest.raises(AssertionError, match="Calendar 'closed' left it out"):
        manual_scheduler.assert_ran(remind, at=DAY_TWO)
    with pytest.raises(AssertionError, match=r"expected 3 successful runs .* and found 2"):
        manual_scheduler.assert_ran(remind, times=3)
    with pytest.raises(AssertionError, match=r"These jobs do: kit\.remind"):
        manual_scheduler.assert_ran(crash)
    with pytest.raises(NotFound, match=r"did you mean 'kit\.remind'"):
        manual_scheduler.assert_not_ran("kit.remnid")


def test_a_run_that_failed_is_neither_a_success_nor_unrun(manual_scheduler):
    manual_scheduler.enqueue(crash)
    manual_scheduler.run_due()
    with pytest.raises(AssertionError, match="KeyError"):
        manual_scheduler.assert_ran(crash)
    with pytest.raises(AssertionError, match="expected 0 started runs"):
        manual_scheduler.assert_not_ran(crash)
    with pytest.raises(AssertionError, match=r"(?s)1 run failed.*in crash"):
        manual_scheduler.assert_no_failures()


@pytest.mark.parametrize("overlap", ["allow", "wait"])
def test_a_year_over_a_paused_job_and_a_missing_handler_has_one_stop_between(
    manual_scheduler, monkeypatch, overlap
):
    manual_scheduler.add_job("paused", remind, overlap=overlap)
    manual_scheduler.add_job("lost", "kit.missing", overlap=overlap)
    paused, lost = manual_scheduler.enqueue("paused"), manual_scheduler.enqueue("lost")
    manual_scheduler.pause("paused")
    start, stops = manual_scheduler.now, count_stops(manual_scheduler, monkeypatch)
    manual_scheduler.advance("365d")
    assert [(stop - start).days for stop in stops] == [0, 1, 365]
    assert (paused.record().state, lost.record().state) == ("waiting", "failed")


@pytest.mark.parametrize("recover", [True, False])
def test_more_runs_than_the_worker_has_slots_all_run_once_in_order(manual_scheduler, recover):
    seen = []
    handler(lambda n: seen.append(n), name="kit.many")
    manual_scheduler.add_job("many", "kit.many", recover=recover)
    count = InlinePool.slots + 100
    manual_scheduler.enqueue_many("many", [{"n": n} for n in range(count)])
    manual_scheduler.run_due()
    assert seen == list(range(count))


def test_a_run_that_is_cancelled_while_workers_are_away_never_starts(manual_scheduler):
    with manual_scheduler.workers_away():
        cancelled, kept = manual_scheduler.enqueue_many(remind, [{"order": 1}, {"order": 2}])
        manual_scheduler.run_due()
        manual_scheduler.cancel(cancelled)
        manual_scheduler.advance("1h")
    assert kept.result() == 2
    record = cancelled.record()
    assert (record.state, record.started_at) == ("cancelled", None)


def test_the_worker_runs_what_is_queued_while_no_scheduler_answers(manual_scheduler):
    seen = []
    with manual_scheduler.workers_away():
        manual_scheduler.enqueue(handler(lambda: seen.append("ran"), name="kit.alone"))
        manual_scheduler.run_due()
        manual_scheduler.shutdown()
    manual_scheduler.run_due()
    assert seen == ["ran"]


def test_real_time_does_not_make_the_worker_give_runs_back(manual_scheduler, monkeypatch):
    """As when a handler sits at a breakpoint for an hour."""
    real, seen = time.monotonic, []

    @handler(name="kit.debugged")
    def debugged(context: Context):
        seen.append(context.attempt)
        monkeypatch.setattr(time, "monotonic", lambda: real() + 3600 * len(seen))

    manual_scheduler.add_job("slow", debugged, recover=False, timeout="1s")
    manual_scheduler.enqueue_many("slow", [{}] * 3)
    manual_scheduler.run_due()
    manual_scheduler.assert_ran("slow", times=3)
    assert seen == [1, 1, 1]


@pytest.mark.manual_scheduler(start="2030-06-01T00:00Z")
def test_times_can_be_given_as_text(manual_scheduler):
    @handler(name="kit.texts")
    def texts(context):
        context.enqueue(remind, {"order": 1}, at="2030-06-02 09:00", timezone="Asia/Tokyo")

    manual_scheduler.enqueue(texts)
    manual_scheduler.advance_to("2030-06-03T00:00Z")
    manual_scheduler.assert_ran(remind, at="2030-06-02T00:00Z")


def test_the_environment_cannot_make_the_kit_forget_a_failure(monkeypatch):
    monkeypatch.setenv("DISPATCHER_FAILED_RETENTION", "1h")
    with ManualScheduler() as kit:
        kit.enqueue(crash)
        for _ in range(3):
            kit.advance("1d")
        with pytest.raises(AssertionError, match="1 run failed"):
            kit.assert_no_failures()
