from datetime import UTC, timedelta
from itertools import pairwise
from random import Random

import pytest

from dispatcher.schedules import At, CalendarInterval, Cron, Every, Timeline, schedule_from_fields
from tests.schedules.generators import KINDS, near_a_change, schedule_fields, whole_day_calendar
from tests.schedules.support import at, excluded_by, fires, local, timeline

WEEKEND = {"weekdays": ["sat", "sun"]}
TICK = timedelta(microseconds=1)


def test_payroll_on_the_25th_or_the_business_day_before():
    payroll = Cron("0 9 25 * *", timezone="America/New_York")
    line = timeline(payroll, "previous", weekend=WEEKEND, us={"holidays": "US"})
    assert local(line, "2027-09-01", 4) == [
        "2027-09-24 09:00",
        "2027-10-25 09:00",
        "2027-11-24 09:00",
        "2027-12-23 09:00",
    ]


def test_the_last_business_day_of_the_month():
    line = timeline(Cron("0 0 18 L * ?"), " Previous", weekend=WEEKEND, us={"holidays": "US"})
    days = ["01-29", "02-26", "03-31", "04-30", "05-28"]
    assert local(line, "2027-01-01", 5, "%m-%d") == days


@pytest.mark.parametrize("direction", ["next", "previous"])
def test_fires_moved_to_one_instant_make_one(direction):
    line = timeline(Cron("0 9 * * *"), direction, weekend=WEEKEND)
    assert local(line, "2027-01-01", 3, "%a %H") == ["Fri 09", "Mon 09", "Tue 09"]


def test_a_schedule_whose_every_fire_is_excluded_lives_by_its_moves():
    line = timeline(Cron("0 9 * * SAT", timezone="Europe/Berlin"), "next", weekend=WEEKEND)
    line.check(at("2023-03-20"))
    assert fires(line, "2023-03-19", 2) == [at("2023-03-20T08:00"), at("2023-03-27T07:00")]


def test_a_fire_in_a_gap_moves_with_the_time_that_it_was_meant_for():
    line = timeline(Cron("30 2 * * *", timezone="Europe/Berlin"), "next", weekend=WEEKEND)
    assert local(line, "2023-03-25", 2) == ["2023-03-27 02:30", "2023-03-28 02:30"]


def test_a_move_may_cross_start_and_end():
    monthly = CalendarInterval("1 month", start="2027-04-25T09:00Z", count=1)
    line = timeline(monthly, "previous", weekend=WEEKEND)
    assert local(line, "2027-01-01", 3) == ["2027-04-23 09:00"]
    line = timeline(At("2027-04-25T09:00Z"), "next", weekend=WEEKEND)
    assert local(line, "2027-01-01", 3) == ["2027-04-26 09:00"]


def test_only_whole_days_move_fires_and_times_of_day_still_drop_them():
    lunch = {"between": ["12:00", "13:00"]}
    line = timeline(Cron("0 9,12 * * SAT,WED"), "next", weekend=WEEKEND, lunch=lunch)
    assert local(line, "2027-01-01", 3, "%a %H") == ["Mon 09", "Wed 09", "Mon 09"]


def test_a_long_closure_and_a_dense_schedule_are_within_the_search_limit():
    line = timeline(Every("10ms", start="2027-01-01"), "next", summer={"cron": "* * * 6-8 *"})
    line.check(at("2027-01-01"))
    assert line.next_after(at("2027-06-01")) == at("2027-09-01")


@pytest.mark.parametrize("kind", KINDS)
def test_moves_agree_with_moving_each_fire_a_day_at_a_time(kind):
    random = Random(kind)
    for _ in range(25):
        zone, start = near_a_change(random)
        start += timedelta(days=random.choice([0, 0, 20]))
        fields = schedule_fields(random, kind, zone, start) | {"end": start + timedelta(days=5)}
        schedule = schedule_from_fields(fields)
        calendars = {name: whole_day_calendar(random, start) for name in "ab"}
        if random.random() < 0.4:
            calendars["b"]["timezone"] = random.choice(["Asia/Tokyo", "Pacific/Honolulu"])
        direction, step = random.choice([("next", 1), ("previous", -1)])
        line = timeline(schedule, direction, **calendars)
        unmoved = Timeline(schedule, line.calendars)

        expected, unsure = set(), set()
        for instant in fires(schedule, start - TICK, 1000):
            wall = instant.astimezone(schedule.zone)
            ends_a_gap = (instant - TICK).astimezone(wall.tzinfo).utcoffset() < wall.utcoffset()
            while excluded_by(unmoved, instant):
                wall = (wall + timedelta(days=step)).replace(fold=0)
                instant = first_instant_showing(wall)
            (unsure if ends_a_gap else expected).add(instant)

        found = fires(line, start - timedelta(days=30), 2000)
        # A fire at the end of a gap moves with an earlier time, which has a test of its own.
        assert expected <= set(found), (fields, calendars, direction)
        assert len(set(found) - expected) <= len(unsure), (fields, calendars, direction)
        for earlier, later in some_neighbours(found, random):
            assert line.last_between(start - timedelta(days=30), later - TICK) == earlier
            assert line.next_after(later - TICK) == later


def some_neighbours(found, random):
    pairs = list(pairwise(found))
    return random.sample(pairs, min(len(pairs), 20))


def first_instant_showing(wall):
    while wall.astimezone(UTC).astimezone(wall.tzinfo) != wall:
        wall += timedelta(minutes=15)
    return wall.astimezone(UTC)
