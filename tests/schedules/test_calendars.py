from datetime import date, time, timedelta
from random import Random

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import Cron, Every, calendar_from_fields, schedule_from_fields
from dispatcher.schedules.search import Search
from tests.schedules.generators import KINDS, calendar_fields, near_a_change, schedule_fields
from tests.schedules.support import at, excluded_by, fires, local, timeline

NOW = at("2027-01-01")
WEEKEND = {"weekdays": ["sat", "sun"]}
TICK = timedelta(microseconds=1)


def test_business_days_of_january_2027():
    dump = Cron("0 30 23 ? * MON-FRI", timezone="America/New_York")
    days = local(timeline(dump, us={"holidays": "US"}), "2027-01-01T05:00", 20, "%m-%d")
    assert sum(day.startswith("01-") for day in days) == 19
    assert not {"01-01", "01-18"} & set(days)


@pytest.mark.parametrize(
    ("fields", "excluded", "allowed"),
    [
        ({"holidays": "US"}, "2027-12-31T12:00", "2027-03-26T12:00"),
        ({"holidays": "NYSE"}, "2027-03-26T12:00", "2027-10-11T12:00"),
        ({"holidays": "DE-BY"}, "2027-01-06T12:00", "2027-01-07T12:00"),
        ({"annual": ["02-29"]}, "2028-02-29T12:00", "2027-03-01T12:00"),
        ({"between": ["22:00", "06:00"]}, "2027-01-01T06:00:00.9", "2027-01-01T06:00:01"),
        ({"between": ["22:00", "06:00"], "invert": True}, "2027-01-01T21:59", "2027-01-01T22:00"),
        ({"cron": "0 9 * * *"}, "2027-01-01T09:00:59", "2027-01-01T09:01"),
        ({"cron": "0 0 9 * * ?"}, "2027-01-01T09:00:00.5", "2027-01-01T09:00:01"),
        (WEEKEND | {"timezone": "Asia/Tokyo"}, "2027-01-01T15:00", "2027-01-03T15:00"),
    ],
)
def test_what_each_kind_leaves_out(fields, excluded, allowed):
    line = timeline(Cron("@daily"), closed=fields)
    assert (excluded_by(line, at(excluded)), excluded_by(line, at(allowed))) == ("closed", None)


def test_a_calendar_with_no_zone_uses_the_schedules():
    line = timeline(Cron("@daily", timezone="Asia/Tokyo"), weekend=WEEKEND)
    assert excluded_by(line, at("2027-01-01T15:00")) == "weekend"


@pytest.mark.parametrize("kind", KINDS)
def test_leaping_agrees_with_testing_each_instant(kind):
    random = Random(kind)
    for _ in range(40):
        zone, start = near_a_change(random)
        end = start + timedelta(days=4)
        schedule = schedule_from_fields(schedule_fields(random, kind, zone, start) | {"end": end})
        line = timeline(schedule, **{name: calendar_fields(random, start) for name in "ab"})
        expected = [at for at in fires(schedule, start - TICK, 500) if not excluded_by(line, at)]
        assert fires(line, start - TICK, 500) == expected
        backwards = []
        while fire := line.last_between(start - TICK, end):
            backwards.append(fire)
            end = fire - TICK
        assert backwards == expected[::-1]


@pytest.mark.parametrize("schedule", [Every("10ms", start=NOW), Cron("* * * * * ?")], ids=repr)
def test_dense_schedules_leap_over_excluded_stretches(schedule):
    office = {"cron": "* * 9-16 ? * *", "invert": True}
    line = timeline(schedule, office=office, weekend=WEEKEND, us={"holidays": "US"})
    line.check(NOW)
    assert line.next_after(NOW) == at("2027-01-04T09:00")
    assert line.last_between(at("2026-01-01"), at("2027-01-11")).day == 8


@pytest.mark.parametrize("on_excluded", ["skip", "next", "previous"])
@pytest.mark.parametrize(
    ("schedule", "calendar"),
    [
        (Cron("* * * * * ?"), {"weekdays": "mon-sun"}),
        (Cron("0 3 * * *"), {"between": ["22:00", "06:00"]}),
        (Cron("0 3 1 1 *"), {"between": ["22:00", "06:00"]}),
        (Every("2s", start=NOW), {"cron": "*/2 * * * * ?"}),
        (Every("1h", start=NOW, count=2), {"between": ["00:00", "01:00"]}),
    ],
)
def test_a_calendar_that_leaves_out_every_fire_is_refused(schedule, calendar, on_excluded):
    with pytest.raises(InvalidInput, match=r"can never fire.*calendar 'closed' leaves out"):
        timeline(schedule, on_excluded, closed=calendar).check(NOW)


def test_a_trigger_is_not_accepted_for_firing_after_the_holiday_tables_end():
    with pytest.raises(InvalidInput, match="can never fire"):
        timeline(Cron("0 9 25 12 *"), us={"holidays": "US"}).check(NOW)


def test_a_search_that_would_be_too_slow_later_in_the_year_is_refused_now():
    line = timeline(Every("2s", start=NOW), even={"cron": "*/2 * * ? JUN *"})
    with pytest.raises(InvalidInput, match="longest search allowed"):
        line.check(NOW)


@pytest.mark.parametrize("on_excluded", ["skip", "next", "previous"])
@pytest.mark.parametrize(
    "only",
    [
        {"dates": ["2027-03-01"]},
        {"cron": "* * * 1 3 ? 2027"},
        {"ics": [{"start": "2027-03-01", "stop": "2027-03-02"}]},
    ],
)
def test_an_inverted_calendar_that_runs_out_finishes_the_trigger(only, on_excluded):
    line = timeline(Cron("0 9 * * *"), on_excluded, only=only | {"invert": True})
    line.check(NOW)
    assert fires(line, NOW, 3) == [at("2027-03-01T09:00")]
    line.check(at("2030-01-01"))


def test_a_rare_fire_is_found():
    line = timeline(Cron("0 9 * * *"), leap={"annual": ["02-29"], "invert": True})
    line.check(NOW)
    assert line.next_after(at("2028-03-01")) == at("2032-02-29T09:00")


@pytest.mark.parametrize(
    ("typed", "stored", "description"),
    [
        ({"holidays": " de-by"}, {"holidays": "DE-BY"}, "Leaves out the holidays of DE-BY"),
        ({"holidays": "usa", "invert": False}, {"holidays": "US"}, "Leaves out the holidays of US"),
        (
            {"dates": ["2027-05-01 ", date(2027, 1, 1), "2027-01-01"]},
            {"dates": ["2027-01-01", "2027-05-01"]},
            "Leaves out 2027-01-01 and 2027-05-01",
        ),
        (
            {"weekdays": "Sunday, SAT", "timezone": "asia/tokyo"},
            {"weekdays": ["sat", "sun"], "timezone": "Asia/Tokyo"},
            "Leaves out Saturday and Sunday (Asia/Tokyo)",
        ),
        (
            {"month_days": [15, "1"]},
            {"month_days": [1, 15]},
            "Leaves out days 1 and 15 of each month",
        ),
        ({"annual": [" 1-6"]}, {"annual": ["01-06"]}, "Leaves out 6 January of each year"),
        (
            {"between": [time(9), "17:00:00"], "invert": True},
            {"between": ["09:00", "17:00"], "invert": True},
            "Allows only 09:00 to 17:00 each day",
        ),
        (
            {"cron": "*  * * * sun"},
            {"cron": "* * * * SUN", "dialect": "unix"},
            "Leaves out these times: Every minute, on Sunday",
        ),
    ],
)
def test_calendars_are_stored_in_one_spelling(typed, stored, description):
    calendar = calendar_from_fields(typed)
    assert (calendar.to_fields(), calendar.describe()) == (stored, description)
    assert calendar == calendar_from_fields(stored)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "exactly one of holidays, dates"),
        (WEEKEND | {"holidays": "US"}, "this one has holidays and weekdays"),
        ({"holiday": "US"}, "did you mean 'holidays'"),
        ({"holidays": "Germany"}, "did you mean 'DE'"),
        ({"holidays": "DE-XX"}, "use one of BB, BE"),
        ({"holidays": ["US", "DE"]}, "give one code"),
        ({"dates": ["01/02/2027"]}, "ambiguous"),
        ({"dates": ["2027-01-01T09:00"]}, "has a time; write 2027-01-01"),
        ({"dates": ["2027-01-01"] * 20_001}, "the limit is 20,000"),
        ({"month_days": [32]}, "1 to 31"),
        ({"annual": ["25-12"]}, "write month-day"),
        (WEEKEND | {"invert": "yes"}, "use true or false"),
        (WEEKEND | {"dialect": "unix"}, "dialect goes with cron"),
        ({"ics": "closed.ics"}, "give the bytes"),
        ({"ics": [{"start": "soon"}]}, "not a stored event"),
    ],
)
def test_bad_calendars_are_refused_with_the_fix(fields, message):
    with pytest.raises(InvalidInput) as refused:
        calendar_from_fields(fields)
    assert message in str(refused.value)


@pytest.mark.parametrize("on_excluded", ["skip", "next", "previous"])
@pytest.mark.parametrize("calendar", [{"holidays": "US"}, {"between": ["22:00", "06:00"]}, WEEKEND])
@pytest.mark.parametrize("schedule", [Cron("7 9 * * *"), Every("30s", start=NOW)], ids=repr)
def test_an_ordinary_trigger_is_checked_in_a_few_looks(
    schedule, calendar, on_excluded, monkeypatch
):
    looks, spend = [], Search.spend
    monkeypatch.setattr(Search, "spend", lambda *given: looks.append(spend(*given)))
    timeline(schedule, on_excluded, closed=calendar).check(NOW)
    assert 0 < len(looks) < 30
