"""Misfires, clock jumps, and runs that wait too long."""

from datetime import timedelta

import psycopg
import pytest

from dispatcher import At, CalendarInterval, Cron, Every, RRule
from dispatcher.common.errors import StoreBusy
from dispatcher.store import waiting_runs
from dispatcher.testing import ManualScheduler
from tests.support import sample_handlers as handlers
from tests.support.run_history import at, history, ran, skipped


def test_each_due_instant_runs_once(scheduler):
    scheduler.schedule("note", Every("1m"), data={"a": 1})
    scheduler.advance("3m 30s")
    assert ran(scheduler) == [at("1m"), at("2m"), at("3m")]
    assert [run.result for run in history(scheduler)] == [{"a": 1}] * 3


def test_a_fire_missed_while_down_runs_once_with_its_own_time(scheduler):
    scheduler.schedule("note", Cron("0 0 * * *"))
    scheduler.advance("23h")
    scheduler.outage("10h")
    scheduler.run_due()
    assert ran(scheduler) == [at("1d")]
    assert skipped(scheduler) == []


@pytest.mark.parametrize("misfire", ["fire_once", "fire_all", "skip"])
def test_a_fire_two_seconds_late_runs(scheduler, misfire):
    scheduler.schedule("note", Every("1m"), misfire=misfire)
    scheduler.outage("62s")
    scheduler.run_due()
    assert ran(scheduler) == [at("1m")]


DAILY = [Every("1d"), Cron("0 0 * * *"), CalendarInterval("1 day"), RRule("FREQ=DAILY")]


@pytest.mark.parametrize(
    ("misfire", "runs", "last_skipped"),
    [
        ("fire_once", ["5d"], "4d"),
        ("skip", [], "5d"),
        ("fire_all", ["1d", "2d", "3d", "4d", "5d"], None),
    ],
)
def test_each_policy_accounts_for_every_instant(scheduler, misfire, runs, last_skipped):
    for schedule in DAILY:
        scheduler.schedule("note", schedule, key=schedule.kind, misfire=misfire)
    scheduler.outage("5d 1h")
    scheduler.run_due()
    for schedule in DAILY:
        assert ran(scheduler, job=schedule.kind) == [at(each) for each in runs]
        expected = [(at("1d"), at(last_skipped), "misfire")] if last_skipped else []
        assert skipped(scheduler, job=schedule.kind) == expected


def test_a_one_off_runs_however_late(scheduler):
    scheduler.schedule("note", At(at("1h")), misfire="skip")
    scheduler.outage("30d")
    scheduler.run_due()
    assert ran(scheduler) == [at("1h")]


def test_catching_up_on_everything_starves_no_other_trigger(scheduler):
    scheduler.schedule("note", Every("1s"), key="backlog", misfire="fire_all")
    scheduler.schedule("note", Every("10m"), key="other")
    order = []
    scheduler.listen(lambda event: order.append(event.job), "run.succeeded")
    scheduler.outage("10m")
    scheduler.run_due()
    assert len(order) == 601
    assert order.index("other") <= 100


def test_a_jump_of_ten_years_and_back(scheduler):
    scheduler.schedule("note", Every("1s"))
    scheduler.advance("2s")
    scheduler.clock.set(at("3650d"))
    scheduler.run_due()
    assert ran(scheduler) == [at("1s"), at("2s"), at("3650d")]
    assert skipped(scheduler) == [(at("3s"), at("3650d") - timedelta(seconds=1), "misfire")]

    scheduler.clock.set(at("10s"))
    scheduler.advance("2s")
    assert ran(scheduler) == [at(each) for each in ("1s", "2s", "11s", "12s", "3650d")]
    assert skipped(scheduler) == [(at("3s"), at("10s"), "misfire")]


def test_a_jump_forward_does_not_erase_the_history(db_url):
    with ManualScheduler(db_url, retention="30d") as scheduler:
        scheduler.schedule("note", At(at("1s")))
        scheduler.advance("2s")
        scheduler.clock.set(at("3650d"))
        scheduler.run_due()
        assert ran(scheduler) == [at("1s")]


@pytest.mark.parametrize("schedule", [Cron("1 0 * * *"), Every("1m")], ids=str)
def test_the_clock_goes_back_a_day_and_is_restored(scheduler, schedule):
    scheduler.schedule("note", schedule)
    scheduler.run_due()
    scheduler.clock.set(at("") - timedelta(days=1))
    scheduler.advance("1m")
    scheduler.clock.set(at("1m"))
    scheduler.advance("30s")
    assert [run.scheduled_for for run in history(scheduler)] == [at("1m")]


def test_going_back_past_an_old_outage_repeats_nothing(scheduler):
    scheduler.schedule("note", Every("1h"))
    scheduler.outage("3h")
    scheduler.advance("10h")
    before = history(scheduler)
    scheduler.clock.set(at("30m"))
    scheduler.advance("3h")
    assert history(scheduler) == before


@pytest.mark.parametrize("misfire", ["fire_once", "skip"])
def test_workers_away_leave_a_short_queue(scheduler, misfire):
    scheduler.schedule("note", Every("1m"), misfire=misfire)
    with scheduler.workers_away():
        scheduler.advance("1h")
    scheduler.run_due()
    assert ran(scheduler) == [at("1m"), at("2m"), at("59m"), at("60m")]
    assert skipped(scheduler) == [(at("3m"), at("58m"), "misfire")]


def test_fire_all_and_enqueued_runs_are_never_skipped_as_stale(scheduler):
    scheduler.schedule("note", Every("1m"), misfire="fire_all")
    scheduler.enqueue_many("note", [{}] * 3)
    with scheduler.workers_away():
        scheduler.advance("10m")
    scheduler.run_due()
    assert len(ran(scheduler)) == 13


def test_jitter_delays_the_run_and_leaves_its_time_alone(scheduler):
    scheduler.schedule("note", Every("1h"), jitter="30m")
    scheduler.advance("5h 31m")
    runs = history(scheduler)
    assert [run.scheduled_for for run in runs] == [at(f"{hour}h") for hour in range(1, 6)]
    delays = {run.started_at - run.scheduled_for for run in runs}
    assert len(delays) == 5
    assert max(delays) < timedelta(minutes=30)


def test_higher_priority_goes_first_among_fires_due_together(scheduler):
    scheduler.schedule("note", At(at("1m")), key="a", priority=1)
    scheduler.add_job("b", "note")
    scheduler.add_trigger("b", "b", At(at("1m")), priority=9)
    scheduler.schedule("note", At(at("1m")), key="c", priority=5)
    scheduler.advance("1m")
    assert [context.job for context in handlers.calls] == ["b", "c", "a"]


def test_a_retry_set_while_the_clock_was_ahead_comes_back_with_it(scheduler):
    scheduler.add_job("j", "fail", retries=1, data={"until_attempt": 2})
    scheduler.clock.set(at("3650d"))
    run = scheduler.enqueue("j")
    scheduler.run_due()
    scheduler.clock.set(at("1m"))
    scheduler.run_due()
    assert run.record().state == "succeeded"


def test_waking_a_held_run_does_not_pass_over_one_that_admit_has_locked(postgres_url):
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as admit:
        scheduler.schedule("note", Every("1m"))
        with scheduler.workers_away():
            scheduler.advance("3m")
        held = admit.execute(
            "SELECT id FROM dispatcher_live_runs WHERE reason = 'behind' FOR UPDATE"
        )
        assert held.rowcount == 1
        with pytest.raises(StoreBusy), scheduler.store.work() as tx:
            waiting_runs.wake_behind(tx, ["note"])
