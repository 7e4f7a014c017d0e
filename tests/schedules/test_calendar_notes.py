"""A calendar says when it has run out, and when it lacks holidays that people would expect."""

import pytest

from dispatcher import InvalidInput
from dispatcher.schedules import calendar_from_fields
from tests.schedules.support import at
from tests.schedules.test_ics import ics

CHRISTMAS = "DTSTART;VALUE=DATE:20251225"


def notes(now="2027-01-01", **fields):
    return calendar_from_fields(fields).notes(at(now))


@pytest.mark.parametrize(
    ("code", "part"), [("UK", "GB-ENG"), ("gb", "GB-ENG"), ("AU", "AU-NSW"), ("CA", "CA-AB")]
)
def test_a_country_whose_every_part_has_more_holidays(code, part):
    [note] = notes(holidays=code)
    assert part in note


@pytest.mark.parametrize("code", ["GB-ENG", "UK-England", "US", "FR", "JP", "NYSE"])
def test_a_complete_list_of_holidays_has_no_note(code):
    assert notes(holidays=code) == []


def test_a_nation_of_the_united_kingdom_is_given_its_code():
    with pytest.raises(InvalidInput, match="did you mean 'GB-SCT'"):
        notes(holidays="Scotland")


@pytest.mark.parametrize(
    ("fields", "ending"),
    [
        ({"ics": ics(CHRISTMAS)}, "leaves out nothing after 2025-12-25."),
        ({"ics": ics(f"{CHRISTMAS}\nRRULE:FREQ=DAILY;COUNT=2")}, "nothing after 2025-12-26."),
        ({"ics": ics()}, "leaves out nothing."),
        ({"dates": ["2026-05-01"], "invert": True}, "allows nothing after 2026-05-01."),
        ({"dates": []}, "leaves out nothing."),
        ({"holidays": "US", "now": "2101-02-01"}, "leaves out nothing after 2100-12-31."),
    ],
)
def test_a_calendar_that_has_run_out(fields, ending):
    [note] = notes(**fields)
    assert note.startswith("It has no future event") and note.endswith(ending)


@pytest.mark.parametrize(
    "fields",
    [{"ics": ics(f"{CHRISTMAS}\nRRULE:FREQ=YEARLY")}, {"dates": "2027-01-01"}, {"annual": "1-1"}],
)
def test_a_calendar_with_more_to_come_has_no_note(fields):
    assert notes(**fields) == []


@pytest.mark.parametrize(
    ("given", "code"), [("us_ca", "US-CA"), ("NY", "US-NY"), ("Texas", "US-TX")]
)
def test_a_part_of_a_country_is_given_its_code(given, code):
    with pytest.raises(InvalidInput, match=f"did you mean '{code}'"):
        notes(holidays=given)


@pytest.mark.parametrize(
    ("cron", "count"),
    [("0 0 5 1 *", 1), ("0 0 0 ? * SUN", 1), ("* * 5 1 *", 0), ("0 0 * * *", 0), ("0 9 5 1 *", 0)],
)
def test_a_cron_calendar_that_seems_to_mean_whole_days(cron, count):
    assert ["not the whole day" in note for note in notes(cron=cron)] == [True] * count
