"""A date stands for its whole day, in the trigger's zone or in the asker's."""

import pytest

from dispatcher import Cron, InvalidInput
from dispatcher.diagnosis import day_summary
from tests.diagnosis import handlers
from tests.diagnosis.support import HOURLY, NINE, at, check


@pytest.fixture
def nine_missed(scheduler):
    """The fires from 06:00 to 14:00 on 2 January are missed, and it is now 3 January."""
    scheduler.schedule(handlers.work, HOURLY, key="report")
    scheduler.advance("1d 5h 30m")
    scheduler.outage("10h")
    scheduler.advance("10h")


@pytest.mark.parametrize("day", ["2030-01-02", "yesterday", "2 Jan", at("1d").date()])
def test_missed_fires_come_first_with_their_advice(scheduler, nine_missed, day):
    told = check(scheduler.why("report", day), "misfired", "no scheduler ran")
    assert told.lines[0] == (
        "On Wed 2 Jan 2030 (UTC), 'report' was due 24 times: 9 missed, 15 succeeded."
    )
    assert told.instant == at("1d 6h")
    assert "--from 2030-01-02T06:00:00+00:00 --to 2030-01-02T14:00:00+00:00" in told.advice


def test_the_day_is_the_askers_and_may_begin_within_a_skipped_range(scheduler, nine_missed):
    def why(day):
        return scheduler.why("report", day, timezone="America/Los_Angeles")

    check(why("2030-01-01"), "misfired", "(America/Los_Angeles)", "24 times: 2 missed, 22 succ")
    told = check(why("today"), "misfired", "is due 24 times: 7 missed, 11 succeeded, 6 still to")
    assert told.instant == at("1d 8h")


def test_fires_that_were_made_up_for_are_passed_over(scheduler, nine_missed):
    scheduler.backfill("report", at("1d 6h"), at("1d 7h"))
    scheduler.run_due()
    told = check(scheduler.why("report", "yesterday"), "misfired", "7 missed, 15 succeeded, 2 sk")
    assert told.instant == at("1d 8h")


def test_a_range_of_an_earlier_schedule_is_not_counted_by_the_present_one(scheduler, nine_missed):
    scheduler.schedule(handlers.work, Cron("* * * * *"), key="report")
    check(scheduler.why("report", "yesterday"), "misfired", "at least 17 times: 2 missed")


def test_a_day_with_no_scheduler_and_then_a_pause(scheduler):
    scheduler.schedule(handlers.work, HOURLY, key="report")
    scheduler.advance("1d 30m")
    scheduler.outage("3h")
    scheduler.pause("report", duration="3h")
    told = scheduler.why("report", "today")
    check(told, "no_scheduler", "24 times: 3 overdue, 3 paused, 1 succeeded, 17 still to come")


def test_fires_that_a_calendar_leaves_out(scheduler):
    scheduler.add_calendar("closed", dates=["2030-01-02", "2030-01-04"])
    scheduler.schedule(handlers.work, HOURLY, key="report", calendars=["closed"])
    scheduler.advance("2d 1h")
    for day in ("yesterday", "tomorrow"):
        check(scheduler.why("report", day), "calendar", "24 times: 24 left out by a calendar")


def test_a_job_is_summed_over_its_triggers_and_a_trigger_over_its_jobs(scheduler):
    scheduler.add_job("good", handlers.work)
    scheduler.add_job("bad", handlers.fail)
    scheduler.add_trigger("both", ["good", "bad"], Cron("0 9,21 * * *"))
    scheduler.add_trigger("early", "good", Cron("0 1 * * *"))
    scheduler.advance("1d")
    check(scheduler.why("both", "yesterday"), "failed", "2 times, for 2 jobs: 2 failed, 2 succ")
    check(scheduler.why("good", "yesterday"), "succeeded", "3 times: 3 succeeded.")


def test_enqueued_runs_count_too_up_to_a_cap(scheduler, monkeypatch):
    scheduler.add_job("mail", handlers.work)
    for _ in range(3):
        scheduler.enqueue("mail")
        scheduler.advance("1h")
    run = scheduler.enqueue("mail", after="1h")
    scheduler.cancel(run)
    told = check(scheduler.why("mail", "today"), "cancelled", "4 times: 1 cancelled, 3 succeeded")
    assert told.run_id == run.id
    monkeypatch.setattr(day_summary, "MOST_OTHER_RUNS", 2)
    check(scheduler.why("mail", "today"), "cancelled", "at least 3 times")


def test_a_time_is_read_in_the_askers_zone_unless_it_names_one(scheduler):
    scheduler.schedule(handlers.work, Cron("0 9 * * *", timezone="America/Chicago"), key="report")
    scheduler.advance("1d")
    for text in ("1 Jan 16:00:00", "1 Jan 2030 16:00:00 CET", "Tue 01 Jan 2030, 09:00:00 CST"):
        assert scheduler.why("report", text, timezone="Europe/Berlin").instant == at("15h")


def test_an_unknown_zone_is_refused(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report")
    with pytest.raises(InvalidInput, match="did you mean 'Europe/Berlin'"):
        scheduler.why("report", timezone="Berlin")


def test_a_run_that_was_enqueued_days_before_counts_on_the_day_it_was_due(scheduler):
    scheduler.add_job("report", handlers.work)
    scheduler.add_trigger("daily", "report", NINE)
    run = scheduler.enqueue("report", after="1d 1h")
    scheduler.cancel(run)
    scheduler.advance("2d")
    check(scheduler.why("report", "2030-01-02"), "cancelled", "due 2 times")


def test_the_missed_fires_of_a_trigger_that_catches_up_are_all_counted(scheduler):
    scheduler.advance("3d")
    scheduler.add_job("report", handlers.work)
    hourly = {"job": "report", "cron": "0 * * * *", "start": at("0s"), "catch_up": True}
    scheduler.apply({"triggers": {"hourly": hourly}})
    scheduler.run_due()
    check(scheduler.why("hourly", "2030-01-02"), "misfired", "due 24 times: 24 missed", "--missing")
