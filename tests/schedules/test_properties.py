"""What holds for every kind of schedule, and comparisons with slower, simpler searches."""

import json
import pickle
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from random import Random
from zoneinfo import ZoneInfo

import msgpack
import pytest
from dateutil.rrule import rrulestr

from dispatcher.schedules import Cron, RRule, calendar_from_fields, schedule_from_fields
from tests.schedules.generators import KINDS, calendar_fields, near_a_change, schedule_fields
from tests.schedules.support import at, fires

TICK = timedelta(microseconds=1)
QUARTER = timedelta(minutes=15)


def examples(kind, count):
    random = Random(kind)
    for _ in range(count):
        zone, start = near_a_change(random)
        yield random, schedule_fields(random, kind, zone, start), start


@pytest.mark.parametrize("kind", KINDS)
def test_fires_increase_and_any_point_between_two_gives_the_second(kind):
    for random, fields, start in examples(kind, 60):
        schedule = schedule_from_fields(fields)
        found = fires(schedule, start - TICK, 60)
        assert all(fire.tzinfo is UTC for fire in found)
        for earlier, later in pairwise(found):
            assert earlier < later, fields
            for point in (earlier + (later - earlier - TICK) * random.random(), later - TICK):
                assert schedule.next_after(point.astimezone(schedule.zone)) == later, fields
                assert schedule.last_between(start - TICK, point) == earlier, fields


@pytest.mark.parametrize("kind", KINDS)
def test_count_keeps_exactly_the_first_fires(kind):
    for random, fields, start in examples(kind, 40):
        count = random.randint(1, 120)
        unlimited = schedule_from_fields(fields | {"count": None})
        limited = schedule_from_fields(fields | {"count": count})
        assert fires(limited, start - TICK, 200) == fires(unlimited, start - TICK, count), fields


@pytest.mark.parametrize("kind", KINDS[:-1])
def test_an_anchored_count_is_spent_wholly_after_now(kind):
    for _, fields, start in examples(kind, 60):
        schedule = schedule_from_fields(fields | {"start": None, "end": None, "count": 5})
        anchored = schedule.anchored(start)
        found = fires(anchored, start, 10)
        assert len(found) == 5, fields
        assert found[0] == schedule.next_after(start), fields
        assert schedule_from_fields(anchored.to_fields()) == anchored


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_definition_reads_back_equal(kind):
    for random, fields, start in examples(kind, 40):
        schedule = schedule_from_fields(fields)
        calendar = calendar_from_fields(calendar_fields(random, start))
        for value, read in ((schedule, schedule_from_fields), (calendar, calendar_from_fields)):
            stored = value.to_fields()
            assert (
                json.loads(json.dumps(stored)) == msgpack.unpackb(msgpack.packb(stored)) == stored
            )
            assert read(stored) == pickle.loads(pickle.dumps(value)) == value
            assert hash(read(stored)) == hash(value)
        copy = schedule_from_fields(schedule.to_fields())
        assert fires(copy, start - TICK, 5) == fires(schedule, start - TICK, 5)


def test_cron_follows_the_daylight_saving_rule_as_a_watcher_of_the_clock_would():
    random = Random(1)
    for _ in range(150):
        zone, start = near_a_change(random)
        minutes = random.sample([0, 15, 30, 45], random.randint(1, 4))
        hours = range(24) if random.random() < 0.4 else random.sample([0, 1, 2, 3, 4, 23], 2)
        expected = []
        seen = start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        for step in range(1, 4 * 96):
            instant = start + step * QUARTER
            shown = instant.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
            passed = [seen + (n + 1) * QUARTER for n in range((shown - seen) // QUARTER)]
            seen = max(seen, shown)
            walls = [shown] if len(hours) == 24 else passed
            if any(wall.hour in hours and wall.minute in minutes for wall in walls):
                expected.append(instant)
        text = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
        assert fires(Cron(text, timezone=zone), start, len(expected)) == expected, (text, zone)


def nearest_weekday(day, number):
    length = monthrange(day.year, day.month)[1]
    weekdays = [n for n in range(1, length + 1) if day.replace(day=n).weekday() < 5]
    return 1 <= number <= length and day.day == min(weekdays, key=lambda n: abs(n - number))


def days_left(day):
    return monthrange(day.year, day.month)[1] - day.day


@pytest.mark.parametrize(
    ("days", "dialect", "matches"),
    [
        ("29,30,31 * ?", None, lambda d: d.day >= 29),
        ("30 1-3 ?", None, lambda d: d.day == 30 and d.month <= 3),
        ("29 2 ?", None, lambda d: (d.month, d.day) == (2, 29)),
        ("L * ?", None, lambda d: days_left(d) == 0),
        ("L-29 * ?", None, lambda d: days_left(d) == 29),
        ("1W * ?", None, lambda d: nearest_weekday(d, 1)),
        ("31W * ?", None, lambda d: nearest_weekday(d, 31)),
        ("L-28W * ?", None, lambda d: nearest_weekday(d, d.day + days_left(d) - 28)),
        ("? * 1#5", None, lambda d: d.weekday() == 6 and d.day > 28),
        ("? 2,3 1L", None, lambda d: d.weekday() == 6 and days_left(d) < 7 and d.month in (2, 3)),
        (
            "LW 12 ? 2024/3",
            None,
            lambda d: d.year % 3 == 2 and d.month == 12 and nearest_weekday(d, 31),
        ),
        ("13 * FRI", "spring", lambda d: d.day == 13 and d.weekday() == 4),
        ("1,30,L * *", "spring", lambda d: d.day in (1, 30) or days_left(d) == 0),
        (
            "1W,15W * MON",
            "spring",
            lambda d: d.weekday() == 0 and (nearest_weekday(d, 1) or nearest_weekday(d, 15)),
        ),
        ("L * 5L", "spring", lambda d: d.weekday() == 4 and days_left(d) == 0),
        (
            "1-10 * MON#2,SAT",
            "spring",
            lambda d: d.day <= 10 and (d.weekday() == 5 or (d.weekday() == 0 and d.day > 7)),
        ),
    ],
)
def test_day_rules_agree_with_a_day_by_day_search_in_both_directions(days, dialect, matches):
    cron = Cron(f"0 0 12 {days}", dialect=dialect)
    span = [date(2023, 1, 1) + timedelta(days=n) for n in range(6 * 365)]
    expected = [at(f"{day}T12:00") for day in span if matches(day)]
    assert fires(cron, "2023-01-01", len(expected)) == expected
    for earlier, later in pairwise(expected):
        for point in (later - TICK, earlier + (later - earlier) / 3):
            assert cron.last_between(at("2000-01-01"), point) == earlier


@pytest.mark.parametrize(
    "rule",
    [
        "FREQ=YEARLY",
        "FREQ=YEARLY;INTERVAL=2;BYMONTH=2,3",
        "FREQ=YEARLY;BYWEEKNO=1,53,-1;BYDAY=MO,SU",
        "FREQ=YEARLY;BYWEEKNO=20;WKST=SU",
        "FREQ=YEARLY;BYDAY=53MO,-53FR,20TU",
        "FREQ=YEARLY;INTERVAL=3;BYYEARDAY=1,100,-1,366",
        "FREQ=YEARLY;INTERVAL=4;BYMONTH=11;BYDAY=TU;BYMONTHDAY=2,3,4,5,6,7,8",
        "FREQ=MONTHLY",
        "FREQ=MONTHLY;INTERVAL=5;BYMONTHDAY=-3,31",
        "FREQ=MONTHLY;INTERVAL=2;BYDAY=1SU,-1SU,5WE",
        "FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYHOUR=9,17;BYSETPOS=-1,3",
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU,SU;WKST=SU",
        "FREQ=WEEKLY;INTERVAL=3;BYDAY=TU,SU",
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TH,SU;BYSETPOS=-1",
        "FREQ=DAILY;INTERVAL=10;BYMONTH=1,12",
        "FREQ=DAILY;BYHOUR=8,20;BYMINUTE=0,30;BYSETPOS=2,-1",
        "FREQ=HOURLY;INTERVAL=7;BYDAY=MO;BYMINUTE=5,10",
        "FREQ=HOURLY;INTERVAL=50;BYMINUTE=1,2,3;BYSETPOS=-2",
        "FREQ=MINUTELY;INTERVAL=97;BYHOUR=9,10",
        "FREQ=SECONDLY;INTERVAL=1013;BYDAY=SA",
    ],
)
def test_rules_agree_with_dateutil_walking_from_the_start(rule):
    random = Random(rule)
    for _ in range(3):
        start = datetime(2020, 1, 1) + timedelta(seconds=random.randrange(10**8))
        walked = islice(rrulestr(rule, dtstart=start), 40)
        expected = [match.replace(tzinfo=UTC) for match in walked if match.year < 2200]
        schedule = RRule(rule, start=start.replace(tzinfo=UTC))
        assert fires(schedule, "2019-01-01", len(expected)) == expected
        for earlier, later in pairwise(expected):
            assert schedule.last_between(at("2019-01-01"), later - TICK) == earlier
