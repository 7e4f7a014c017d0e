from datetime import timedelta
from itertools import takewhile
from random import Random

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import (
    At,
    CalendarInterval,
    Cron,
    Every,
    RRule,
    Schedule,
    SearchTooLong,
    jitter_offset,
    schedule_from_fields,
    settle,
)
from dispatcher.schedules.misfires import SkippedRange
from tests.schedules.generators import KINDS, calendar_fields, near_a_change, schedule_fields
from tests.schedules.support import at, excluded_by, timeline

POLICIES = ["fire_once", "fire_all", "skip"]
MINUTE = timedelta(minutes=1)
START = "2027-01-01T00:00:00Z"
WEEKEND = {"weekdays": ["sat", "sun"]}


def settled(line, cursor, now, misfire="fire_once", limit=100, **options):
    return settle(
        line, at(cursor), at(now), misfire=misfire, threshold=MINUTE, limit=limit, **options
    )


@pytest.fixture
def searches(monkeypatch):
    """Grows by one each time that a schedule is searched."""
    made = []
    for name in ("first", "last"):
        search = getattr(Schedule, name)
        monkeypatch.setattr(Schedule, name, lambda *args, f=search: made.append(1) or f(*args))
    return made


def instants(source, after, until):
    def endless(instant):
        while instant := source.next_after(instant):
            yield instant

    return list(takewhile(lambda instant: instant <= until, endless(after)))


@pytest.mark.parametrize("kind", KINDS)
def test_fires_and_ranges_cover_every_instant_exactly_once(kind):
    random = Random(kind)
    for _ in range(50):
        zone, start = near_a_change(random)
        schedule = schedule_from_fields(schedule_fields(random, kind, zone, start))
        calendars = {f"c{n}": calendar_fields(random, start) for n in range(random.randrange(3))}
        line = timeline(schedule, random.choice(["skip", "next", "previous"]), **calendars)
        policy, limit = random.choice(POLICIES), random.choice([1, 3, 100])
        threshold = random.choice([MINUTE, 90 * MINUTE])
        cursor = now = start - MINUTE
        try:
            line.check(cursor)
        except InvalidInput:
            continue
        known = None
        for _ in range(6):
            now += MINUTE * random.choice([1, 15, 16, 200, 1500, 3000])
            result = settle(
                line, cursor, now, misfire=policy, threshold=threshold, limit=limit, first=known
            )
            due = instants(line, cursor, now)
            expected = due[:limit]
            misfired = due and now - due[0] > threshold and policy != "fire_all" and kind != "at"
            if misfired:
                expected = due[-1:] if policy == "fire_once" or now - due[-1] <= threshold else []
            assert list(result.fires) == expected
            assert result.cursor == (expected[-1] if len(due) > limit and not misfired else now)
            assert result.next_fire_at == line.next_after(result.cursor)
            assert_covered(line, cursor, result)
            cursor, known = result.cursor, random.choice([None, result.next_fire_at])


def assert_covered(line, cursor, result):
    real = set(instants(line, cursor, result.cursor))
    everything = real | set(instants(line.schedule, cursor, result.cursor))
    for instant in everything:
        ranges = [skip for skip in result.skipped if skip.first <= instant <= skip.last]
        assert len(ranges) + (instant in result.fires) == 1
        if ranges and ranges[0].reason == "calendar":
            assert instant not in real
            assert excluded_by(line, instant) in ranges[0].detail
    assert all({skip.first, skip.last} <= everything for skip in result.skipped)
    assert sum(skip.reason == "misfire" for skip in result.skipped) <= 1
    unfinished = result.next_fire_at or line.schedule.next_after(result.cursor)
    assert (result.wake_at is None) == (unfinished is None)
    if result.next_fire_at:
        assert result.cursor < result.wake_at <= result.next_fire_at


def test_a_night_down_fires_midnight_once():
    result = settled(timeline(Cron("@daily")), "2027-01-01T23:00", "2027-01-02T09:00")
    assert (result.fires, result.skipped) == ((at("2027-01-02"),), ())
    assert result.next_fire_at == result.wake_at == at("2027-01-03")


@pytest.mark.parametrize("policy", POLICIES)
def test_within_the_threshold_every_overdue_instant_runs(policy):
    result = settled(timeline(Every("30s", start=START)), START, "2027-01-01T00:01:30", policy)
    assert (len(result.fires), result.skipped) == (3, ())


@pytest.mark.parametrize("policy", POLICIES)
def test_a_one_off_fires_however_late(policy):
    result = settled(timeline(At(START)), "2026-12-31", "2037-01-01", policy)
    assert (result.fires, result.skipped, result.wake_at) == ((at(START),), (), None)


@pytest.mark.parametrize(
    "schedule",
    [
        Cron("* * * * * ?"),
        Cron("* * * * * ?", start=START, count=400_000_000),
        Every("1s", start=START, count=10**10),
        Every("1s", window=["00:00", "17:00"]),
        RRule("FREQ=SECONDLY", start=START),
        RRule("FREQ=SECONDLY;COUNT=400000000", start=START),
    ],
    ids=repr,
)
def test_ten_years_late_is_one_range_for_as_many_searches_as_two_minutes(schedule, searches):
    settled(timeline(schedule), START, "2027-01-01T00:02")
    after_two_minutes = len(searches)
    result = settled(timeline(schedule), START, "2037-01-01T12:00")
    assert len(searches) == 2 * after_two_minutes
    assert result.fires == (at("2037-01-01T12:00"),)
    assert result.skipped == (
        SkippedRange(at("2027-01-01T00:00:01"), at("2037-01-01T11:59:59"), "misfire"),
    )


def test_skip_drops_a_late_latest_instant_and_keeps_the_grid():
    line = timeline(CalendarInterval("1 month", start="2027-01-31T09:00Z"))
    result = settled(line, START, "2027-03-05", "skip")
    assert result.fires == ()
    assert result.skipped == (
        SkippedRange(at("2027-01-31T09:00"), at("2027-02-28T09:00"), "misfire"),
    )
    assert result.next_fire_at == at("2027-03-31T09:00")


def test_fire_all_works_in_batches():
    result = settled(timeline(Cron("@hourly")), START, "2037-01-01", "fire_all", limit=2)
    assert result.fires == (at("2027-01-01T01:00"), at("2027-01-01T02:00"))
    assert (result.cursor, result.wake_at) == (at("2027-01-01T02:00"), at("2027-01-01T03:00"))


def test_a_clock_that_goes_back_leaves_the_cursor_alone():
    result = settled(timeline(Cron("@hourly")), START, "2026-12-30")
    assert (result.fires, result.skipped, result.cursor) == ((), (), at(START))


def test_the_common_case_is_one_search(searches):
    line, due = timeline(Cron("@hourly")), at("2027-01-01T01:00")
    assert settled(line, START, "2027-01-01T01:00:00.01", first=due).fires == (due,)
    assert len(searches) == 1


def test_an_excluded_instant_goes_on_record_when_it_passes():
    line = timeline(Cron("0 9 * * *"), weekend=WEEKEND)
    friday = settled(line, START, "2027-01-01T09:00")
    saturday = at("2027-01-02T09:00")
    assert (friday.wake_at, friday.next_fire_at) == (saturday, at("2027-01-04T09:00"))
    result = settled(line, "2027-01-01T09:00", "2027-01-02T09:00")
    assert result.skipped == (SkippedRange(saturday, saturday, "calendar", "weekend"),)


def test_a_dense_excluded_stretch_wakes_once_a_minute_and_on_time_at_its_end(searches):
    line = timeline(Every("10ms", start=START), weekend=WEEKEND)
    result = settled(line, "2027-01-02T10:00", "2027-01-02T10:01")
    assert result.skipped == (
        SkippedRange(at("2027-01-02T10:00:00.01"), at("2027-01-02T10:01"), "calendar", "weekend"),
    )
    assert result.wake_at == at("2027-01-02T10:02")
    assert len(searches) < 10
    assert settled(line, "2027-01-03T23:58:30", "2027-01-03T23:59:30").wake_at == at("2027-01-04")


def test_a_moved_fire_says_where_it_went():
    line = timeline(Cron("0 9 25 * *", timezone="Europe/Berlin"), "previous", weekend=WEEKEND)
    assert settled(line, "2027-04-20", "2027-04-23T07:00").fires == (at("2027-04-23T07:00"),)
    (moved,) = settled(line, "2027-04-23T07:00", "2027-04-25T07:00").skipped
    assert moved.detail == "weekend, moved to 2027-04-23T09:00:00+02:00"


def test_a_search_that_gives_up_neither_loses_the_due_fire_nor_finishes_the_trigger():
    line = timeline(Every("2s", start=START), even={"cron": "*/2 * * ? JUN *"})
    last_in_may = at("2027-05-31T23:59:58")
    with pytest.raises(SearchTooLong):
        line.next_after(last_in_may)
    result = settled(line, "2027-05-31T23:59:57", "2027-05-31T23:59:59")
    assert result.fires == (last_in_may,)
    assert (result.next_fire_at, result.wake_at) == (None, at("2027-06-01"))


def test_jitter_is_spread_over_its_range_and_the_same_in_any_process_or_zone():
    offsets = [jitter_offset(f"ops/{n}", at(START), MINUTE) for n in range(600)]
    assert {offset // timedelta(seconds=10) for offset in offsets} == set(range(6))
    tokyo = at(START).astimezone(Cron("@daily", timezone="Asia/Tokyo").zone)
    assert jitter_offset("ops/0", tokyo, MINUTE) == offsets[0] == timedelta(microseconds=32541448)
    assert jitter_offset("ops/0", at(START) + MINUTE, MINUTE) != offsets[0]
    assert jitter_offset("ops/0", at(START), timedelta(0)) == timedelta(0)
