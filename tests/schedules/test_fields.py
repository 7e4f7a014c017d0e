"""Schedules as people type them."""

import tomllib
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import At, Cron, Every, parse_instant, schedule_from_fields
from tests.schedules.support import at, fires


def read(text):
    return schedule_from_fields(tomllib.loads(text.replace(" | ", "\n")))


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ('cron = "0 9 * JAN MON"', 'Cron = " 0  9\\t*\\u00a0jan Mon " | dialect = "UNIX "'),
        ('cron = "@daily"', 'cron = "@Daily" | timezone = "utc" | end = 9999-12-31'),
        ('every = "90m"', 'every = " 1 Hour 30 minutes"'),
        ('calendar_interval = "1 year"', 'calendar_interval = "12 Months "'),
        (
            'every = "1h" | window = ["09:00", "17:00"] | weekdays = ["mon", "tue", "wed"]',
            'every = "1h" | window = [" 9:00", 17:00:00] | weekdays = ["Wednesday ", "MON-tue"]',
        ),
        ("at = 2027-01-01T08:00:00Z", 'at = " 2027-01-01 09:00 +01:00"'),
        ("at = 2027-01-01T08:00:00Z", 'at = "2027-01-01t08:00z"'),
        (
            'at = 2027-01-01T08:00:00Z | timezone = "Europe/Berlin"',
            'at = 2027-01-01T09:00:00 | timezone = " europe/BERLIN "',
        ),
        (
            'every = "1h" | start = 2027-01-01 | end = 2027-02-01 | count = 3',
            'every = "1h" | start = "2027-01-01" | end = "2027-02-01" | count = "3"',
        ),
        (
            'rrule = "FREQ=DAILY" | start = 2027-01-01T09:00:00 | timezone = "Asia/Tokyo"',
            'rrule = "RRULE:freq=daily;" | start = "2027-01-01T00:00Z" | timezone = "asia/tokyo"',
        ),
    ],
)
def test_spelling_does_not_change_the_stored_fields(clean, typed):
    assert read(typed).to_fields() == read(clean).to_fields()


def test_a_bare_date_as_end_includes_that_whole_local_day():
    cron = read('cron = "30 23 * * *" | timezone = "America/New_York" | end = 2027-01-02')
    assert fires(cron, "2027-01-02T12:00", 3) == [at("2027-01-02T23:30-05:00")]


@pytest.mark.parametrize("zone", ["Pacific/Kiritimati", "Pacific/Honolulu"])
def test_the_first_and_last_dates_read_back_in_any_zone(zone):
    cron = Cron("@daily", timezone=zone, start="1970-01-01", end="2199-12-31T23:00")
    assert schedule_from_fields(cron.to_fields()) == cron


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("count = 3", "exactly one of cron, every, calendar_interval, rrule or at"),
        ('cron = "@daily" | every = "1h"', "this one has cron and every"),
        ('corn = "@daily"', "no field 'corn'; did you mean 'cron'"),
        ('cron = "@daily" | weekdays = ["mon"]', "weekdays goes with every, not with cron"),
        ('cron = "@daily" | dialect = "quarz"', "did you mean 'quartz'"),
        ('cron = "@daily" | timezone = "Europe/Berln"', "did you mean 'Europe/Berlin'"),
        ('cron = "@daily" | timezone = "new york"', "did you mean 'America/New_York'"),
        ('cron = "@daily" | timezone = "localtime"', "use an IANA name"),
        ('cron = "@daily" | count = 0', "count is 0"),
        ('cron = "@daily" | count = true', "count is True"),
        ('cron = "@daily" | start = 2027-01-01 | count = 20000', "use a smaller count, or end"),
        ('cron = "@daily" | start = 2027-02-01 | end = 2027-01-01', "is before start"),
        ("cron = 5", "cron is 5"),
        ('every = "1M"', "could mean months or minutes"),
        ('every = "1 month"', "needs calendar_interval"),
        ("every = 30", "write a number and a unit"),
        ('every = "0s"', "whole number of milliseconds"),
        ('every = "2d" | weekdays = ["mon"]', "longer than a day"),
        ('every = "1h" | weekdays = [1]', "not the name of a day"),
        ('every = "1h" | weekdays = ["thurs"]', "did you mean 'thursday'"),
        ('every = "1h" | weekdays = []', "weekdays is empty"),
        ('every = "1h" | window = ["09:00"]', "give two times"),
        ('every = "1h" | window = ["9am", "25:00"]', "not a time of day"),
        ('calendar_interval = "2 hours"', "use every"),
        ('calendar_interval = "1 mnth"', "did you mean 'month'"),
        ('calendar_interval = "0 days"', "out of range"),
        ("at = 2027-01-01T09:00:00", "has no offset"),
        ('at = "01/02/2027"', "ambiguous"),
        ('at = "2027-02-30"', "does not exist"),
        ('at = "2027-01-01+01:00"', "is not a date"),
        ("at = 2027-01-01T09:00:00-17:00", "looks like a range"),
        ("at = 09:00:00", "is not a date"),
        ("at = 2300-01-01", "1970 to 2199"),
        ('rrule = "FREQ=DALY"', "did you mean 'DAILY'"),
        ('rrule = "BYDAY=MO"', "has no FREQ"),
        ('rrule = "FREQ=WEEKLY;BYDAY=MON"', "did you mean 'MO'"),
        ('rrule = "FREQ=WEEKLY;BYDAY=2MO"', "needs FREQ=MONTHLY or YEARLY"),
        ('rrule = "FREQ=MONTHLY;BYMONTHDAY=0"', "1 to 31, or -1 to -31"),
        ('rrule = "FREQ=DAILY;INTERVAL=0"', "INTERVAL is '0'"),
        ('rrule = "FREQ=DAILY;UNTIL="', "is not a date"),
        ('rrule = "RRULE:FREQ=DAILY\\nEXRULE:FREQ=WEEKLY"', "an extra EXRULE"),
        ('rrule = "DTSTART:20270101T090000\\nRRULE:FREQ=DAILY"', "has no offset"),
        ('rrule = "DTSTART:20270101\\nRRULE:FREQ=DAILY" | start = 2027-01-01', "keep one"),
    ],
)
def test_bad_fields_are_refused_with_the_fix(typed, message):
    with pytest.raises(InvalidInput) as refused:
        read(typed)
    assert message in str(refused.value)
    assert "\n" not in str(refused.value)


def test_python_callers_may_not_pass_naive_datetimes_or_the_machines_present_offset():
    naive = datetime(2027, 1, 1)
    with pytest.raises(InvalidInput, match="no time zone"):
        Cron("@daily").next_after(naive)
    with pytest.raises(InvalidInput, match="no time zone"):
        At(naive, timezone="Europe/Berlin")
    with pytest.raises(InvalidInput, match="give a name"):
        Cron("@daily", timezone=timezone(timedelta(hours=1), "CET"))


def test_the_two_copies_of_a_repeated_time_are_different_values():
    first = datetime(2023, 10, 29, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"))
    assert At(first) != At(first.replace(fold=1))
    assert parse_instant("2023-10-29 02:30", "after", first.tzinfo) == first.astimezone(UTC)


def test_schedules_are_immutable():
    every = Every("1h", weekdays=["mon"])
    every.to_fields()["weekdays"].append("tue")
    assert every.to_fields()["weekdays"] == ["mon"]
    with pytest.raises(AttributeError):
        every.count = 3
