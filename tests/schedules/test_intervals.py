"""Every, CalendarInterval, RRule and At."""

from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import (
    At,
    CalendarInterval,
    Cron,
    Every,
    RRule,
    Timeline,
    schedule_from_fields,
)
from tests.schedules.support import at, fires, local

BERLIN = "Europe/Berlin"
NOW = at("2027-01-31T10:17:42.5")
DAILY = [(CalendarInterval, "1 day"), (RRule, "FREQ=DAILY")]


def test_a_monthly_interval_returns_to_the_31st():
    monthly = CalendarInterval("1 month", start="2023-01-31T09:00Z")
    assert local(monthly, "2023-02-01", 3, "%d %B") == ["28 February", "31 March", "30 April"]
    assert monthly.notes(NOW) == ["A month with no day 31 fires on its last day."]


@pytest.mark.parametrize(("kind", "text"), DAILY)
def test_daily_at_half_past_two_fires_once_a_day_over_both_changes(kind, text):
    daily = kind(text, timezone=BERLIN, start="2023-01-01T02:30")
    found = [fire.astimezone(daily.zone) for fire in fires(daily, "2023-01-01", 365)]
    assert [fire.timetuple().tm_yday for fire in found] == list(range(1, 366))
    odd = [fire.isoformat() for fire in found if f"{fire:%H:%M}" != "02:30"]
    assert odd == ["2023-03-26T03:00:00+02:00"]
    assert "2023-10-29T02:30:00+02:00" in [fire.isoformat() for fire in found]
    assert len(daily.notes(at("2023-01-01"))) == 2


@pytest.mark.parametrize(("kind", "text"), DAILY)
@pytest.mark.parametrize(
    "start", ["2023-03-26T02:30", datetime(2023, 3, 26, 2, 30, tzinfo=ZoneInfo(BERLIN))]
)
def test_a_start_in_a_gap_keeps_its_time_on_later_days(kind, text, start):
    stored = kind(text, timezone=BERLIN, start=start).to_fields()
    assert local(schedule_from_fields(stored), "2023-03-01", 2, "%H:%M") == ["03:00", "02:30"]


def test_a_start_in_the_second_copy_of_an_hour_is_the_first_fire():
    daily = CalendarInterval("1 day", timezone=BERLIN, start="2023-10-29T02:30+01:00", count=2)
    assert fires(daily, "2023-10-01", 3) == [at("2023-10-29T01:30"), at("2023-10-30T01:30")]


def test_every_day_is_elapsed_time_and_says_so():
    daily = Every("1d", timezone=BERLIN, start="2023-03-25T09:00")
    assert local(daily, "2023-03-01", 2, "%H:%M") == ["09:00", "10:00"]
    assert "local time of its fires shifts" in daily.notes(at("2023-03-01"))[0]


def test_a_window_may_cross_midnight_and_belongs_to_the_day_that_it_opens():
    nights = Every("2h", window=["22:00", "02:00"], weekdays=["fri"])
    assert local(nights, "2027-01-01", 4, "%a %H") == ["Fri 22", "Sat 00", "Sat 02", "Fri 22"]


def test_once_a_day_on_chosen_weekdays_is_once_on_a_day_of_25_hours():
    sundays = Every("1d", weekdays=["sun"], timezone=BERLIN)
    long_day = sundays.next_after(at("2027-10-30"))
    assert long_day == at("2027-10-30T22:00")
    assert sundays.next_after(long_day) == at("2027-11-06T23:00")


def test_a_window_counts_elapsed_time_over_a_clock_change():
    hourly = Every("1h", window=["01:00", "03:00"], timezone=BERLIN)
    assert local(hourly, "2023-10-28T12:00", 5, "%H") == ["01", "02", "02", "03", "01"]
    assert local(hourly, "2023-03-25T12:00", 3, "%H") == ["01", "03", "01"]


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (Every("30s", count=3), ["01-31T10:18:12.5", "01-31T10:18:42.5", "01-31T10:19:12.5"]),
        (Cron("@daily", count=2), ["02-01", "02-02"]),
        (CalendarInterval("1 month", count=2), ["02-28T10:17:42.5", "03-31T10:17:42.5"]),
        (CalendarInterval("1 week", count=1), ["02-07T10:17:42.5"]),
        (RRule("FREQ=DAILY;BYHOUR=9;COUNT=2"), ["02-01T09:00", "02-02T09:00"]),
        (RRule("FREQ=MONTHLY", count=2), ["03-31T10:17:42", "05-31T10:17:42"]),
    ],
)
def test_anchoring_starts_after_now(schedule, expected):
    assert fires(schedule.anchored(NOW), NOW, 5) == [at(f"2027-{text}") for text in expected]


@pytest.mark.parametrize(
    "schedule",
    [Cron("@daily"), At(NOW, count=1), Every("1h", weekdays="mon"), Every("1h", start=NOW)],
)
def test_a_schedule_that_needs_no_origin_is_its_own_anchored_form(schedule):
    assert schedule.anchored(NOW + timedelta(days=1)) is schedule


@pytest.mark.parametrize(
    "schedule",
    [
        Every("1h", end="2020-01-01"),
        Cron("@daily", end="2020-01-01", count=3),
        RRule("FREQ=DAILY;BYHOUR=9;UNTIL=20200101"),
    ],
)
def test_a_schedule_that_ended_before_it_was_defined_is_finished(schedule):
    line = Timeline(schedule.anchored(NOW))
    line.check(NOW)
    assert line.next_after(NOW) is None


@pytest.mark.parametrize(
    "schedule",
    [
        Every("1w", end="2027-02-01"),
        RRule("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30"),
        RRule("FREQ=SECONDLY;BYHOUR=1;BYSETPOS=2"),
        RRule("FREQ=HOURLY;INTERVAL=2;BYHOUR=3", start="2027-01-01"),
        RRule("FREQ=DAILY;INTERVAL=7;BYDAY=MO", start="2027-01-01"),
        At("2027-06-01", end="2027-05-01"),
    ],
    ids=repr,
)
def test_a_schedule_that_can_never_fire_is_refused(schedule):
    with pytest.raises(InvalidInput, match="can never fire"):
        Timeline(schedule.anchored(NOW)).check(NOW)


@pytest.mark.parametrize(
    "text",
    [
        "DTSTART;TZID=Europe/Berlin:20270104T090000\r\nRRULE:FREQ=WEEKLY;COUNT=3;BYDAY=MO,FR\r\n",
        "rrule: byday=fr, mo; freq=weekly; interval=1; count=3; "
        "dtstart;tzid=europe/berlin:20270104t090000",
    ],
)
def test_dtstart_and_count_in_a_rule_are_its_start_and_count(text):
    plain = RRule("FREQ=WEEKLY;BYDAY=MO,FR", timezone=BERLIN, start="2027-01-04T09:00", count=3)
    assert RRule(text) == plain


def test_until_is_inclusive_and_the_earlier_end_wins():
    rule = "FREQ=DAILY;UNTIL=20270103T090000Z"
    assert len(fires(RRule(rule, start="2027-01-01T09:00Z"), "2026-01-01", 9)) == 3
    assert (
        len(fires(RRule(rule, start="2027-01-01T09:00Z", end="2027-01-02"), "2026-01-01", 9)) == 2
    )


def test_plain_and_numbered_weekdays_in_one_rule_add_up():
    rule = RRule("FREQ=MONTHLY;BYDAY=MO,1FR", start="2027-01-01")
    assert local(rule, "2026-12-31", 3, "%a %d") == ["Fri 01", "Mon 04", "Mon 11"]


def test_nothing_fires_after_2199():
    for schedule in (Cron("@daily"), Every("1d", start=NOW), RRule("FREQ=DAILY", start=NOW)):
        assert len(fires(schedule, "2199-12-30T12:00", 5)) == 1
        assert schedule.next_after(at("9999-12-31")) is None
        assert schedule.last_between(at("0001-01-01"), at("9999-12-31")).year == 2199


@pytest.mark.parametrize(
    ("schedule", "description"),
    [
        (Every("90m", count=3), "Every 1 hour 30 minutes (UTC), 3 times in all"),
        (Every("1s"), "Every second (UTC)"),
        (
            Every("15m", window=["9:00", "17:00"], weekdays=["sat", "sun"]),
            "Every 15 minutes from 09:00 to 17:00, on Saturday and Sunday (UTC)",
        ),
        (
            CalendarInterval("3 months", timezone=BERLIN, start="2027-01-01T09:00"),
            "Every 3 months at 09:00 (Europe/Berlin), from 2027-01-01T09:00:00+01:00",
        ),
        (
            RRule("FREQ=MONTHLY;INTERVAL=2;BYDAY=-1FR", start="2027-01-01T09:00Z"),
            "Every 2 months, on the last Friday, at 09:00 (UTC), from 2027-01-01T09:00:00+00:00",
        ),
        (
            At("2027-01-01T09:00", timezone=BERLIN),
            "Once, at 2027-01-01T09:00:00+01:00 (Europe/Berlin)",
        ),
    ],
)
def test_descriptions(schedule, description):
    assert schedule.describe() == description
