"""EXDATE and RDATE in a recurrence rule."""

import pickle
from datetime import datetime, timedelta
from random import Random
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from dispatcher import InvalidInput, RRule
from dispatcher.common.times import to_micros
from dispatcher.schedules import schedule_from_fields
from dispatcher.testing import ManualScheduler
from dispatcher.testing.fire_blocks import _of_schedule
from tests.schedules.support import at, fires, local, timeline

BERLIN = ZoneInfo("Europe/Berlin")
THREE_MONDAYS = "DTSTART;TZID=Europe/Berlin:20270104T090000\nRRULE:FREQ=WEEKLY;COUNT=3\n"


def times(schedule, after="2026-01-01"):
    stored = schedule_from_fields(schedule.to_fields())
    assert stored == schedule == pickle.loads(pickle.dumps(schedule))
    return local(stored, after, 9, "%m-%d %H:%M")


@pytest.mark.parametrize(
    "line",
    [
        "EXDATE;TZID=Europe/Berlin:20270111T090000",
        'EXDATE;VALUE=DATE-TIME;TZID="W. Europe Standard Time":20270111T090000\r\n',
        "EXDATE;TZID=W. Europe Stan\r\n dard Time:202701\r\n 11T090000",
        "EXDATE;TZID=Asia/Tokyo:20270111T170000",
        "EXDATE:20270111T080000Z",
        "  exdate:20270111t090000",
        "EXDATE;VALUE=DATE:20270111",
        "EXDATE;TZID=Europe/Berlin;VALUE=DATE:20261201,20270111,",
        "EXDATE:2027-01-11\nEXDATE:\nRDATE:",
    ],
)
def test_an_excluded_date_uses_up_the_count(line):
    assert times(RRule(THREE_MONDAYS + line)) == ["01-04 09:00", "01-18 09:00"]


@pytest.mark.parametrize(
    ("lines", "added"),
    [
        ("RDATE;TZID=Europe/Berlin:20270106T140000", ["01-06 14:00"]),
        ("RDATE;VALUE=DATE:20270106,20270301", ["01-06 09:00", "03-01 09:00"]),
        ("RDATE:20270101T070000Z", ["01-01 08:00"]),
        ("RDATE;VALUE=PERIOD:20270106T130000Z/PT2H", ["01-06 14:00"]),
        ("RDATE:20270111T090000", []),
        ("RDATE:20270106T140000\nEXDATE;VALUE=DATE:20270106", []),
    ],
)
@pytest.mark.parametrize("limit", ["COUNT=3", "UNTIL=20270118T080000Z"])
def test_an_added_date_fires_once_wherever_it_lies(lines, added, limit):
    rule = RRule(THREE_MONDAYS.replace("COUNT=3", limit) + lines)
    assert times(rule) == sorted(["01-04 09:00", "01-11 09:00", "01-18 09:00", *added])


def test_start_and_end_bound_the_added_dates_too():
    text = f"{THREE_MONDAYS}RDATE;VALUE=DATE:20270101,20270120,20270301"
    rule = RRule(text, start="2027-01-05", end="2027-01-31")
    assert times(rule) == ["01-11 09:00", "01-18 09:00", "01-20 09:00"]


def test_dates_with_no_rule():
    assert times(RRule("DTSTART:20270104T090000Z RDATE:20270106")) == ["01-04 09:00", "01-06 09:00"]


def test_a_rule_with_no_start_keeps_its_count_and_its_earlier_dates():
    text = "FREQ=WEEKLY;BYDAY=MO;BYHOUR=9;COUNT=2 RDATE:20261201,20270102 EXDATE:20270104"
    rule = RRule(text).anchored(at("2027-01-01T10:17"))
    assert times(rule) == ["01-02 09:00", "01-11 09:00"]
    ended = RRule("FREQ=DAILY;UNTIL=20260101 RDATE:20270301T090000Z").anchored(at("2027-01-01"))
    assert times(ended) == ["03-01 09:00"]


def test_editing_the_dates_of_a_rule_with_no_start_keeps_its_other_fires():
    with ManualScheduler(start=at("2030-01-01T09:00")) as scheduler:
        scheduler.add_job("job", "dates.absent")
        scheduler.add_trigger("rule", "job", RRule("FREQ=WEEKLY;INTERVAL=2;COUNT=3"))
        scheduler.advance("8d 5h")
        text = "FREQ=WEEKLY;INTERVAL=2;COUNT=3 EXDATE:20300129 RDATE:20300130"
        scheduler.add_trigger("rule", "job", RRule(text))
        expected = [at(f"2030-{day}T09:00") for day in ("01-15", "01-30", "02-12")]
        assert scheduler.upcoming("rule", 5) == expected


def test_a_time_that_the_clocks_skip_can_be_excluded():
    text = "DTSTART:20270327T023000 RRULE:FREQ=DAILY;COUNT=3 EXDATE:20270328T023000"
    assert times(RRule(text, timezone=BERLIN)) == ["03-27 02:30", "03-29 02:30"]


def test_calendars_move_an_added_date():
    rule = RRule(f"{THREE_MONDAYS}RDATE:20270109T120000\nEXDATE:20270111")
    line = timeline(rule, "next", weekend={"weekdays": "sat-sun"})
    assert local(line, "2027-01-05", 3, "%d %H") == ["11 12", "18 09"]


def test_the_description_and_a_note_on_an_exdate_that_misses():
    rule = RRule(f"{THREE_MONDAYS}RDATE:20270106\nEXDATE:20270111T090000Z")
    assert "and also on 2027-01-06, except on 2027-01-11 10:00 " in rule.describe()
    [note] = rule.notes(at("2027-01-01"))
    assert note.startswith("EXDATE leaves nothing out at 2027-01-11 10:00")
    assert RRule(f"{THREE_MONDAYS}EXDATE:20270111T090000").notes(at("2027-01-01")) == []


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("FREQ=DAILY EXDATE:20270111T090000", "EXDATE 2027-01-11T09:00:00 has no offset"),
        ("FREQ=DAILY EXDATE:20270230", "does not exist"),
        ("FREQ=DAILY RDATE;TZID=PST:20270111T090000", "America/Los_Angeles"),
        ("FREQ=DAILY EXDATE;20270111", "is malformed"),
        ("FREQ=DAILY;BYHOUR=9,17 RDATE:20270111", "the rule has several in a day"),
        ("FREQ=DAILY EXDATE:" + "20270111," * 2001, "the limit is 2,000"),
        ("RDATE:20270111", "has no FREQ"),
    ],
    ids=lambda value: value[:40],
)
def test_dates_that_cannot_be_read(text, words):
    with pytest.raises(InvalidInput, match=words):
        RRule(text)


@pytest.mark.parametrize("seed", range(40))
def test_dateutil_finds_the_same_set(seed):
    random = Random(seed)
    start = datetime(2027, 3, 20, 9, tzinfo=BERLIN)
    rule = random.choice(["DAILY", "WEEKLY;BYDAY=SA,MO", "DAILY;BYHOUR=6,9", "DAILY;INTERVAL=3"])
    limit = random.choice(["COUNT=12", "UNTIL=20270410T070000Z"])

    def some_times():
        days = random.sample(range(-5, 30), 5)
        shifts = (timedelta(day, hours=random.choice([0, 0, 3])) for day in days)
        return ",".join(f"{start + shift:%Y%m%dT%H%M%S}" for shift in shifts)

    head = f"DTSTART;TZID=Europe/Berlin:{start:%Y%m%dT%H%M%S}\nRRULE:FREQ={rule};{limit}"
    added, removed = some_times(), some_times()
    reference = rrulestr(head, forceset=True, tzids={"Europe/Berlin": BERLIN})
    for amend, texts in ((reference.rdate, added), (reference.exdate, removed)):
        for text in texts.split(","):
            amend(datetime.fromisoformat(text).replace(tzinfo=BERLIN))
    expected = list(reference)

    ours = schedule_from_fields(RRule(f"{head}\nRDATE:{added}\nEXDATE:{removed}").to_fields())
    assert fires(ours, "2027-01-01", 99) == expected
    before = [ours.last_between(at("2027-01-01"), each - timedelta.resolution) for each in expected]
    assert before == [None, *expected[:-1]]
    blocks = _of_schedule(ours, 0, to_micros(at("2028-01-01")))
    assert [base + step for base, steps in blocks for step in steps] == [*map(to_micros, expected)]
