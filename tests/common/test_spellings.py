"""Durations, times and zones as people type them, and as Dispatcher prints them."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from dispatcher import CalendarInterval, Cron, Every, InvalidInput
from dispatcher.cli.output import fire_text
from dispatcher.common.instants import (
    parse_instant,
    parse_optional_instant,
    parse_period,
    resolve_relative,
)
from dispatcher.common.times import parse_duration, to_micros
from dispatcher.common.zones import parse_zone
from dispatcher.diagnosis.moment import read_moment
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.schedules import schedule_from_fields
from tests.schedules.support import ODD_ZONES, at, fires

NOW = to_micros(at("2027-07-05T12:00"))


@pytest.mark.parametrize(
    ("seconds", "spellings"),
    [
        (300, "5min|5 mins|5 MIN|PT5M|pt300s|0:05:00|4M 60S"),
        (30, "30 sec|30secs|30S|.5m|PT0.5M|30000 msec"),
        (5400, "1H30M|1 hr 30 min|1 hour, 30 minutes|1 hour and 30 minutes|01:30:00"),
        (93_600, "P1DT2H|1 day, 2:00:00|26:00:00"),
        (1_209_600, "P2W|2 wks"),
    ],
)
def test_durations(seconds, spellings):
    for text in spellings.split("|"):
        assert parse_duration(text) == timedelta(seconds=seconds), text


@pytest.mark.parametrize(
    ("words", "spellings"),
    [
        ("could mean months or minutes", "1M|3 M|1M 2D|1D 1M|1.5M"),
        ("needs calendar_interval", "P1M|P1Y|1 mon|2mo"),
        ("is not a duration", "1:30|1,5h|1,000ms|P|PT|1h30|1h-2h|5-10m|1h,|1:2:30:00"),
    ],
)
def test_durations_that_could_be_misread_are_refused(words, spellings):
    for text in spellings.split("|"):
        with pytest.raises(InvalidInput, match=words):
            parse_duration(text)


def test_calendar_intervals_and_windows():
    assert CalendarInterval("P1M") == CalendarInterval("1 mo") == CalendarInterval("1 month")
    assert CalendarInterval("P2W") == CalendarInterval("2 wks") == CalendarInterval("14 days")
    office = Every("1h", window=["09:00", "17:30"])
    for window in (["9am", "5:30 PM"], "09:00-17:30", "9:00 \u2013 17:30", "9am to 5:30pm"):
        assert Every("1h", window=window) == office


@pytest.mark.parametrize(
    "text",
    [
        "2027-03-01 9:00",
        "2027-3-1T9:00",
        "2027/03/01 9 am",
        "2027.03.01 09:00:00,000",
        "2027-03-01\u00a09:00\u202fAM",
        "March 1st, 2027 at 9:00 a.m.",
        "01-Mar-2027 09:00",
        "Mon, 01 Mar 2027 08:00:00 GMT",
        "Mon Mar  1 09:00:00 CET 2027",
        "2027-03-01T09:00+01:00[Europe/Berlin]",
        "2027-03-01 10:00 GMT+2",
        "2027-03-01 3:00 America/New_York",
        "2027-03-01 03:00 -05:00",
        "2027-03-01 03:00:00-05",
        "2027-03-01T03:00:00-05:00",
        "2027-03-01T06:00-02:00",
        "2027-02-28T22:00-10:00",
        "20270301T030000-0500",
    ],
)
def test_nine_on_the_first_of_march_in_berlin(text):
    assert parse_instant(text, "at", parse_zone("Europe/Berlin")) == at("2027-03-01T08:00")


def test_noon_and_midnight():
    assert parse_instant("2027-03-01 12:30am", "at", UTC) == at("2027-03-01T00:30")
    assert parse_instant("2027-03-01 12:30pm", "at", UTC) == at("2027-03-01T12:30")


@pytest.mark.parametrize(
    "times",
    [
        " 09:00-10:00",
        "T09:00-10:00",
        " 9:00-9:30",
        " 0900-1000",
        " 09:00-10",
        " 22:00-06:00",
        "T09:00:00-17:00",
        " 09:00:00-10:00:00",
        " 09:00 - 10:00",
        " 09:00\u201310:00",
        " 09:00 to 10:00",
        " 9am-5pm",
        "T09:00/10:00",
        " 09:00-10:00 UTC",
        " 09:00-10:00+01:00",
    ],
)
def test_a_range_is_not_an_instant(times):
    with pytest.raises(InvalidInput, match="looks like a range"):
        parse_instant(f"2027-03-01{times}", "at", UTC)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Tue 2027-03-01 09:00", "2027-03-01 is a Monday"),
        ("1 Mar 09:00", "has no year"),
        ("2027-03-01 13:00 pm", "does not exist"),
        ("2027-03-01 9", "is not a date"),
        ("2027-03-01 09:00 sharp", "'sharp', which is no time zone"),
        ("2027-07-01 09:00 EST", "America/New_York is not on EST that day"),
        ("2027-01-01 09:00 BST", "Europe/London is not on BST that day"),
        ("2027-01-01 09:00 CST", "UTC-06:00 in America/Chicago.*UTC.08:00 in Asia/Shanghai"),
    ],
)
def test_times_that_could_be_misread_are_refused(text, words):
    with pytest.raises(InvalidInput, match=words):
        parse_instant(text, "at", UTC)


@pytest.mark.parametrize(
    "name", [*ODD_ZONES, "Asia/Kolkata", "Asia/Manila", "Asia/Kathmandu", "Pacific/Guam", "GMT-3"]
)
def test_every_printed_time_is_read_back_in_its_zone(name):
    zone = parse_zone(name)
    # These days hold the repeated hours of Europe and North America.
    for day in ("2027-01-04", "2027-07-04", "2027-10-31", "2027-11-07"):
        for instant in (at(day) + timedelta(minutes=30 * step) for step in range(16)):
            local = instant.astimezone(zone)
            in_why = Snapshot(SimpleNamespace(now=NOW), zone).time(to_micros(instant))
            on_page = f"{local:%a %d %b %Y, %H:%M:%S %Z}"
            for text in (fire_text(local), f"{in_why} (2h ago)", on_page, str(local)):
                assert parse_instant(text, "at", zone) == instant, text
                assert read_moment(text, zone, NOW).at == to_micros(instant), text


@pytest.mark.parametrize(
    "name", [*ODD_ZONES, "UTC", "America/Chicago", "Asia/Shanghai", "America/Sao_Paulo"]
)
@pytest.mark.parametrize("form", ["%-d %b", "%-d %b %Y", "%a %d %b %Y,"])
def test_a_time_on_a_page_is_read_with_whatever_names_its_zone(name, form):
    zone, instant = parse_zone(name), at("2027-01-01T20:18:21")
    local = instant.astimezone(zone)
    offset = local.isoformat()[19:]
    in_its_zone = ["", " %Z"]
    anywhere = [name, offset, f"UTC{offset}", f"%Z {name}", f"%Z ({name})", f"%Z {offset}"]
    for ending in in_its_zone + [f" {each}" for each in anywhere]:
        text = local.strftime(f"{form} %H:%M:%S{ending}")
        reader = zone if ending in in_its_zone else parse_zone("Asia/Tokyo")
        assert read_moment(text, reader, NOW).at == to_micros(instant), text
        assert parse_period(text, text, reader, NOW) == (instant, instant), text


def test_an_argument_with_no_year_is_in_the_present_year():
    before = datetime.now(UTC).year
    found = parse_optional_instant("1 Jan 20:18:21", "at", UTC)
    assert before <= found.year <= datetime.now(UTC).year
    assert found.replace(year=2027) == at("2027-01-01T20:18:21")


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("4 Jan 23:30:00 UTC", "2027-01-04T23:30"),
        ("23:30 EDT", "2027-07-05T03:30"),
        ("20:00 JST", "2027-07-05T11:00"),
        ("yesterday 5pm", "2027-07-04T17:00"),
        ("in 3 h", "2027-07-05T15:00"),
    ],
)
def test_a_time_that_leaves_out_its_day_or_year(text, instant):
    assert parse_instant(resolve_relative(text, "at", UTC, NOW), "at", UTC) == at(instant)


@pytest.mark.parametrize(
    ("name", "stored", "nine_in_july"),
    [
        ("GMT+2", "UTC+02:00", "07:00"),
        ("utc-08", "UTC-08:00", "17:00"),
        ("UTC +5:30", "UTC+05:30", "03:30"),
        ("+0200", "UTC+02:00", "07:00"),
        ("UTC+0", "UTC", "09:00"),
        ("Eastern Standard Time", "America/New_York", "13:00"),
        ("gmt standard time", "Europe/London", "08:00"),
    ],
)
def test_offsets_and_windows_names_are_zones(name, stored, nine_in_july):
    fields = Cron("0 9 * * *", timezone=name).to_fields()
    assert fields["timezone"] == stored
    assert fires(schedule_from_fields(fields), "2027-07-01", 1) == [
        at(f"2027-07-01T{nine_in_july}")
    ]
    assert parse_zone(parse_zone(name)) == parse_zone(stored)


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("PST", "America/Los_Angeles"),
        ("EST", "America/New_York"),
        ("mst", "America/Denver"),
        ("pdt", "America/Los_Angeles"),
        ("CST", "America/Chicago"),
        ("ET", "America/New_York"),
        ("BST", "Europe/London"),
        ("AEST", "Australia/Sydney"),
        ("Pacific Time", "America/Los_Angeles"),
        ("Eastern Daylight Time", "America/New_York"),
        ("(UTC-06:00) Central Time (US & Canada)", "America/Chicago"),
        ("/mozilla.org/20050126_1/Europe/Berlin", "Europe/Berlin"),
        ("Calcutta", "Asia/Calcutta"),
        ("GMT+15", None),
        ("Etc/UTC+2", None),
        ("XST", None),
    ],
)
def test_the_zone_that_was_meant_is_named_first(name, meant):
    with pytest.raises(InvalidInput) as refused:
        parse_zone(name)
    hints = str(refused.value).partition("did you mean ")[2]
    assert hints.startswith(repr(meant)) if meant else not hints


def test_a_name_with_the_opposite_sign_has_a_note():
    [note] = Cron("@daily", timezone="Etc/GMT+2").notes(datetime(2027, 1, 1, tzinfo=UTC))
    assert note.startswith("Etc/GMT+2 is UTC-02:00")


@pytest.mark.parametrize(
    ("text", "utc"),
    [
        ("2027-03-01T09:00[Asia/Tokyo]", "2027-03-01T00:00"),
        ("2027-03-01 09:00 (Asia/Tokyo)", "2027-03-01T00:00"),
        ("2027-03-01T09:00Z[Asia/Tokyo]", "2027-03-01T09:00"),
        ("2027-10-31T02:30+01:00[Europe/Berlin]", "2027-10-31T01:30"),
    ],
)
def test_a_zone_in_brackets_is_followed(text, utc):
    assert parse_instant(text, "at", UTC) == datetime.fromisoformat(f"{utc}Z")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("2027-03-01T09:00+01:00[Asia/Tokyo]", "Asia/Tokyo is on UTC.09:00"),
        ("2027-07-01T09:00+01:00[!Europe/Berlin]", "Europe/Berlin is on UTC.02:00"),
        ("2027-07-01 9:00 IST", "Asia/Kolkata"),
        ("2027-03-01 24:00", "time of day"),
        ("2027-03-01 17:00pm", "time of day"),
    ],
)
def test_a_refusal_names_the_part_at_fault(text, words):
    with pytest.raises(InvalidInput, match=words):
        parse_instant(text, "at", UTC)
