"""Instants that made no run, and times at which nothing was due."""

from datetime import datetime

import pytest

from dispatcher import At, Cron, Every, InvalidInput
from dispatcher.store.schema import calendars
from dispatcher.testing import ManualScheduler
from tests.diagnosis import handlers
from tests.diagnosis.support import HOURLY, NINE, at, check


def test_not_due_gives_the_fires_either_side_in_the_triggers_zone(scheduler):
    scheduler.schedule(handlers.work, Cron("0 9 * * *", timezone="Asia/Tokyo"), key="report")
    scheduler.advance("1d 12h")
    told = check(
        scheduler.why("report", "2030-01-02 18:00"),
        "not_due",
        "was not due at Wed 2 Jan 2030 18:00 JST",
        "The fire before: Wed 2 Jan 2030 09:00 JST (succeeded)",
        "The fire after: Thu 3 Jan 2030 09:00 JST (upcoming)",
        "--at 2030-01-02T09:00:00+09:00",
    )
    assert told.instant is None
    assert scheduler.why("report", "09:00").instant.isoformat() == "2030-01-02T09:00:00+09:00"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("9:00", "2d 9h"),
        ("21:00", "1d 21h"),
        (" Yesterday  09:00", "1d 9h"),
        ("today", "2d 9h"),
        ("tomorrow 21:00", "3d 21h"),
        ("3h ago", "2d 9h"),
        ("2030-01-01", "9h"),
        ("2030-01-01T10:00:30+01:00", "9h"),
    ],
)
def test_times_as_people_type_them(manual_scheduler, typed, meant):
    manual_scheduler.schedule(handlers.work, Cron("0 9,21 * * *"), key="report")
    manual_scheduler.advance("2d 12h")
    assert manual_scheduler.why("report", typed).instant == at(meant)


@pytest.mark.parametrize(
    "typed", ["", "25:00", "last week", "0001-01-01", "9999-12-31", "x ago", datetime(2030, 1, 1)]
)
def test_a_time_that_cannot_be_read_is_refused(manual_scheduler, typed):
    manual_scheduler.schedule(handlers.work, NINE, key="report")
    with pytest.raises(InvalidInput, match=r"^at "):
        manual_scheduler.why("report", typed)


def test_a_day_with_no_fire(scheduler):
    scheduler.schedule(handlers.work, Cron("0 9 * * MON-FRI"), key="report")
    scheduler.advance("7d")
    check(scheduler.why("report", "2030-01-05"), "not_due", "was not due on Sat 5 Jan 2030")


def test_left_out_by_a_calendar_past_and_future(scheduler):
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    scheduler.schedule(handlers.work, NINE, key="report", calendars=["weekend"])
    scheduler.advance("7d")
    told = check(scheduler.why("report", at("5d 9h")), "calendar", "'weekend' left it out")
    assert told.instant == at("5d 9h")
    check(scheduler.why("report", at("11d 9h")), "calendar", "'weekend' leaves it out")
    check(scheduler.why("report", at("4d 20h")), "not_due", "Sun 6 Jan 2030 09:00 UTC (left out")


def test_moved_by_a_calendar(scheduler):
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    fifth = Cron("0 9 5 * *")
    scheduler.schedule(handlers.work, fifth, key="pay", calendars=["weekend"], on_excluded="next")
    scheduler.advance("7d")
    check(scheduler.why("pay", at("4d 9h")), "moved", "--at 2030-01-07T09:00:00+00:00")
    check(scheduler.why("pay", "2030-01-07T09:00:00+00:00"), "succeeded")


def test_a_past_move_is_explained_after_its_trigger_is_gone(scheduler):
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    twice = Cron("0 9,10 5 * *", timezone="Europe/Berlin")
    scheduler.schedule(handlers.work, twice, key="pay", calendars=["weekend"], on_excluded="next")
    scheduler.outage("5d")
    scheduler.run_due()
    scheduler.remove_trigger("pay")
    [skipped] = scheduler.runs(state="skipped")
    # Stores hold this very text, so it must be read for as long as they exist.
    times = "2030-01-07T09:00:00+01:00 through 2030-01-07T10:00:00+01:00"
    assert skipped.detail == f"weekend, moved to {times}"
    check(scheduler.why(skipped), "moved", "'weekend' left it out", f"is moved to {times}.")


def test_a_calendars_name_is_not_taken_for_a_move(scheduler):
    name = "office, moved to Leeds"
    scheduler.add_calendar(name, weekdays=["sat", "sun"])
    scheduler.schedule(handlers.work, NINE, key="report", calendars=[name])
    scheduler.advance("7d")
    check(scheduler.why("report", at("5d 9h")), "calendar", f"{name!r} left it out")
    check(scheduler.why("report", at("11d 9h")), "calendar", f"{name!r} leaves it out")


def test_paused(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report")
    scheduler.advance("10h")
    scheduler.pause("report", kind="trigger", reason="waiting for the audit")
    check(scheduler.why("report"), "succeeded", "still paused", "`dispatcher resume report`")
    check(scheduler.why("report", at("1d 9h")), "paused", "is due at")
    scheduler.advance("2d")
    check(
        scheduler.why("report"),
        "paused",
        "paused at Tue 1 Jan 2030 10:00 UTC",
        "waiting for the audit",
        "`dispatcher resume report`",
    )
    scheduler.resume("report")
    told = check(scheduler.why("report", at("1d 9h")), "paused", "ended at Thu 3 Jan 2030 10:00")
    assert "resume" not in told.advice


def test_overdue_with_no_scheduler_and_then_misfired(scheduler):
    scheduler.schedule(handlers.work, HOURLY, key="sync")
    scheduler.advance("1h 30m")
    scheduler.outage("4h")
    told = check(
        scheduler.why("sync"),
        "no_scheduler",
        "the last stopped at 01:30 UTC (4h ago)",
        "the latest missed fire runs",
    )
    assert (told.instant, told.run_id) == (at("5h"), None)
    scheduler.run_due()
    check(
        scheduler.why("sync", at("3h")),
        "misfired",
        "no scheduler ran from 01:30 UTC to 05:30 UTC (4h)",
        "backfill sync --from 2030-01-01T02:00:00+00:00 --to 2030-01-01T04:00:00+00:00",
    )
    scheduler.backfill("sync", at("2h"), at("4h"))
    scheduler.run_due()
    check(scheduler.why("sync", at("3h")), "misfired", "since been backfilled", "Nothing more")


def test_standby_and_the_misfire_that_it_causes(scheduler):
    scheduler.schedule(handlers.work, HOURLY, key="sync")
    scheduler.standby()
    scheduler.advance("3h 30m")
    check(scheduler.why("sync"), "standby", "Call start()")
    scheduler.start()
    check(scheduler.why("sync"), "overdue", "has not come to it yet")
    scheduler.run_due()
    check(scheduler.why("sync", at("1h")), "misfired", "A scheduler had been started")


def test_due_this_very_moment(scheduler):
    scheduler.schedule(handlers.work, Every("5s"), key="poll")
    scheduler.clock.advance("5s")
    check(scheduler.why("poll"), "due", "about to fire")


def test_set_aside(scheduler):
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    scheduler.schedule(handlers.work, NINE, key="report", calendars=["weekend"])
    with scheduler.store.write() as tx:
        tx.change(calendars.delete())
    scheduler.advance("9h 2m")
    check(scheduler.why("report"), "set_aside", "weekend")
    assert "is set aside" in next(f for f in scheduler.doctor() if f.check == "triggers").message


def test_a_fire_that_was_missed_while_its_trigger_was_set_aside(scheduler):
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    scheduler.schedule(handlers.work, NINE, key="report", calendars=["weekend"])
    with scheduler.store.write() as tx:
        tx.change(calendars.delete())
    scheduler.advance("9h 2m")
    scheduler.remove_trigger("report")
    [skipped] = scheduler.runs(state="skipped")
    check(scheduler.why(skipped), "misfired", "while its trigger was set aside")


def test_finished(scheduler):
    scheduler.schedule(handlers.work, Every("1h", count=2), key="twice")
    scheduler.schedule(handlers.work, At(at("1h")), key="once")
    scheduler.advance("1d")
    check(scheduler.why("twice"), "finished", "has finished", "02:00 UTC")
    check(scheduler.why("twice", at("3h")), "finished", "Its last fire: Tue 1 Jan 2030 02:00")
    check(scheduler.why("twice", at("90m")), "not_due")
    check(scheduler.why("once"), "succeeded", "no more fires")


def test_unscheduled_by_its_handler(scheduler):
    scheduler.schedule(handlers.give_up, HOURLY, key="bill")
    scheduler.advance("5h")
    check(scheduler.why("bill"), "unscheduled", "the account is closed", "dispatcher resume bill")
    check(scheduler.why("bill", at("3h")), "unscheduled")
    scheduler.resume("bill")
    check(scheduler.why("bill", at("3h")), "unscheduled", "since been resumed")
    check(scheduler.why("bill", at("6h")), "upcoming")


def test_defined_after_that_time(scheduler):
    scheduler.advance("9h 5m")
    scheduler.schedule(handlers.work, NINE, key="report")
    check(scheduler.why("report", "09:00"), "defined_later", "added 5m later")
    told = check(scheduler.why("report"), "upcoming", "has not been due", "(in 23h 55m)")
    assert told.instant == at("1d 9h")


def test_edited_after_that_time(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report")
    scheduler.advance("12h")
    scheduler.schedule(handlers.work, Cron("0 11 * * *"), key="report")
    check(scheduler.why("report", "11:00"), "edited_later", "12:00 UTC: cron")
    check(scheduler.why("report", "09:00"), "succeeded")


def test_a_removed_trigger_keeps_its_history(scheduler):
    scheduler.add_job("dump", handlers.work)
    scheduler.add_trigger("nightly", "dump", NINE)
    scheduler.advance("10h")
    scheduler.remove_trigger("nightly")
    scheduler.advance("2d")
    check(scheduler.why("nightly"), "removed", "removed at Tue 1 Jan 2030 10:00 UTC")
    check(scheduler.why("nightly", at("9h")), "succeeded")
    check(scheduler.why("nightly", at("1d 9h")), "removed")
    scheduler.add_trigger("nightly", "dump", NINE)
    check(scheduler.why("nightly", at("1d 9h")), "removed", "added again")
    check(scheduler.why("nightly"), "succeeded")


def test_older_than_retention(db_url):
    with ManualScheduler(db_url, retention="2d") as scheduler:
        scheduler.schedule(handlers.work, NINE, key="report")
        scheduler.advance("5d")
        check(scheduler.why("report", at("9h")), "expired", "DISPATCHER_RETENTION")
        check(scheduler.why("report", at("4d 9h")), "succeeded")


def test_a_job_with_several_triggers(scheduler):
    scheduler.add_job("dump", handlers.work)
    scheduler.add_trigger("morning", "dump", NINE)
    scheduler.add_trigger("evening", "dump", Cron("0 18 * * *", timezone="Europe/Berlin"))
    scheduler.advance("20h")
    told = check(scheduler.why("dump"), "succeeded", "18:00 CET", "other triggers: 'morning'")
    assert told.trigger == "evening"
    assert scheduler.why("dump", at("9h")).trigger == "morning"
    fired = scheduler.fire("dump")
    assert scheduler.why("dump").run_id == fired.id


def test_a_job_with_no_trigger(scheduler):
    scheduler.add_job("dump", handlers.work)
    check(scheduler.why("dump"), "no_trigger", "`dispatcher fire dump`")
    run = scheduler.enqueue("dump")
    scheduler.advance("1h")
    check(scheduler.why("dump"), "succeeded", "has no trigger")
    check(scheduler.why("dump", at("30m")), "no_trigger", run.id)


def test_a_trigger_with_several_jobs_leads_with_the_one_that_did_not_run(scheduler):
    scheduler.add_job("a", handlers.work)
    scheduler.add_job("b", handlers.work)
    scheduler.add_trigger("both", ["a", "b"], HOURLY)
    scheduler.pause("b", reason="broken")
    scheduler.advance("20h")
    assert check(scheduler.why("both"), "paused", "job 'a' is succeeded").job == "b"
    check(scheduler.why("a", at("19h")), "succeeded")
    check(scheduler.why("b", at("19h")), "paused")


def test_advice_quotes_a_key_for_the_shell(manual_scheduler):
    manual_scheduler.add_job("a; touch $HOME", handlers.work)
    assert "`dispatcher fire 'a; touch $HOME'`" in manual_scheduler.why("a; touch $HOME").advice


def test_no_record_of_a_past_fire_that_a_later_calendar_would_have_moved_there(scheduler):
    scheduler.add_calendar("closed", dates=["2030-06-01"])
    scheduler.add_job("report", handlers.work)
    scheduler.add_trigger(
        "monthly", "report", Cron("0 9 2 * *"), calendars=["closed"], on_excluded="next"
    )
    scheduler.advance("5d")
    scheduler.apply({"calendars": {"closed": {"dates": ["2030-01-02"]}}})
    check(scheduler.why("monthly", "2030-01-02 09:00"), "succeeded")
    check(scheduler.why("monthly", "2030-01-03 09:00"), "no_record", "Thu 3 Jan 2030 09:00")


def test_a_password_is_hidden_where_a_long_reason_is_cut(scheduler):
    scheduler.schedule(handlers.work, NINE, key="report")
    scheduler.pause("report", reason=f"{'x' * 280} amqp://app:hunter2hunter2@mq/")
    assert "hunter2" not in str(check(scheduler.why("report"), "paused", "amqp://app:***"))
