import json
from pathlib import Path

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import Cron, calendar_from_fields
from tests.schedules.support import at, local, timeline

SAMPLE = (Path(__file__).parent / "closures.ics").read_bytes()
OFFICE_ZONE = """BEGIN:VTIMEZONE
TZID:Head office
BEGIN:STANDARD
DTSTART:19700101T000000
TZOFFSETFROM:+0300
TZOFFSETTO:+0300
END:STANDARD
END:VTIMEZONE
"""


def ics(*events, before=""):
    body = "".join(f"BEGIN:VEVENT\nSUMMARY:Shut\n{event}\nEND:VEVENT\n" for event in events)
    return f"BEGIN:VCALENDAR\n{before}{body}END:VCALENDAR\n".encode()


def excluded_hours(data, count, zone="UTC"):
    """The first whole hours of 2027 that the file leaves out, once stored and read back."""
    stored = calendar_from_fields({"ics": data, "invert": True}).to_fields()
    line = timeline(
        Cron("@hourly", timezone=zone, end="2030-01-01"), only=json.loads(json.dumps(stored))
    )
    return local(line, "2027-01-01", count, "%m-%d %H")


def test_every_kind_of_event():
    def whole(*days):
        return [f"{day} {hour:02}" for day in days for hour in range(24)]

    expected = [
        *whole("01-04"),
        *("01-06 11", "01-06 12"),
        *whole("01-11", "01-12", "01-13"),
        *("03-07 09", "03-22 09", "03-28 09", "04-11 09"),
        *whole("06-02", "07-01", "06-02"),
    ]
    assert excluded_hours(SAMPLE, len(expected), "Europe/Berlin") == expected


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + SAMPLE,
        SAMPLE.replace(b"\n", b"\r\n"),
        SAMPLE.replace(b"\n", b"\r"),
        SAMPLE.replace(b"0Z\n", b"0Z  \n"),
        b"\n" + SAMPLE.replace(b"END:VEVENT\n", b"END:VEVENT\n\n"),
        SAMPLE.decode().encode("cp1252"),
        SAMPLE.replace(b"Europe/Berlin", b"W. Europe Standard Time"),
        SAMPLE.replace(b"Retreat", b"Another title"),
    ],
    ids=["bom", "crlf", "cr", "spaces", "blank-lines", "cp1252", "windows-zone", "title"],
)
def test_how_the_file_was_saved_changes_nothing(saved):
    assert calendar_from_fields({"ics": saved}) == calendar_from_fields({"ics": SAMPLE})


@pytest.mark.parametrize(
    ("event", "hours"),
    [
        ("DTSTART:20270201T090000\nDTEND:20270201T100000", ["02-01 09"]),
        ("DTSTART:20270201T090000Z", []),
        ("DTSTART;TZID=Head office:20270201T090000\nDURATION:PT1H", ["02-01 15"]),
        ("DTSTART;TZID=asia/tokyo:20270201T090000\nDURATION:PT1H", ["02-01 09"]),
        (
            "DTSTART:20270201T000000Z\nDURATION:PT1H\nRRULE:FREQ=DAILY;UNTIL=20270203T000000Z\n"
            "EXDATE;VALUE=DATE:20270202",
            ["02-01 09", "02-03 09"],
        ),
        (
            "DTSTART:20270201T000000Z\nDURATION:PT1H\nRRULE:FREQ=WEEKLY;BYDAY=FR;COUNT=2",
            ["02-01 09", "02-05 09"],
        ),
        (
            "DTSTART:20270201T000000Z\nDURATION:PT1H\nRDATE;VALUE=PERIOD:20270301T000000Z/PT2H",
            ["02-01 09", "03-01 09", "03-01 10"],
        ),
    ],
)
def test_timed_events_as_seen_from_tokyo(event, hours):
    assert excluded_hours(ics(event, before=OFFICE_ZONE), 9, "Asia/Tokyo") == hours


def test_an_all_day_event_moves_fires():
    line = timeline(Cron("0 9 11 1 *"), "next", closed={"ics": SAMPLE})
    assert line.next_after(at("2027-01-01")) == at("2027-01-14T09:00")


def test_an_endless_event_that_covers_every_fire_is_refused():
    line = timeline(Cron("@hourly"), closed={"ics": ics("DTSTART:20200101\nRRULE:FREQ=DAILY")})
    with pytest.raises(InvalidInput, match="can never fire"):
        line.check(at("2027-01-01"))


DAILY = "DTSTART:20270101T{:02}0000Z\nDURATION:PT1M\nRRULE:FREQ=DAILY;BYMINUTE=0,30"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "does not start with BEGIN:VCALENDAR"),
        (SAMPLE.decode().encode("utf-16"), "saved as UTF-8"),
        (SAMPLE[:600], "cut short"),
        (SAMPLE + b" " * 2_000_000, "the limit is 2,000,000"),
        (ics("DTSTART:01/02/2027"), "'Shut': DTSTART is malformed"),
        (ics("DTEND:20270101"), "has no DTSTART"),
        (ics("DTSTART:20270102\nDTEND:20270101"), "ends before it starts"),
        (ics("DTSTART;TZID=Europe/Berln:20270101T090000"), "did you mean 'Europe/Berlin'"),
        (ics("DTSTART:20270101\nRRULE:FREQ=SECONDLY"), "use a between or cron calendar"),
        (ics("DTSTART:20270101\nRRULE:FREQ=DAILY;COUNT=99999"), "at most 10,000"),
        (ics(*["DTSTART:20270101\nRRULE:FREQ=YEARLY"] * 201), "the limits are 10,000 and 200"),
        (ics(*["DTSTART:20270101\nRRULE:FREQ=YEARLY;COUNT=100"] * 11), "1,000 years in all"),
        (ics(*map(DAILY.format, range(20))), "more than 10,000 times a year"),
        (
            ics("DTSTART;TZID=Head office:20270101T090000\nRRULE:FREQ=DAILY", before=OFFICE_ZONE),
            "set its TZID to an IANA name",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_rightly_is_refused(data, message):
    with pytest.raises(InvalidInput) as refused:
        calendar_from_fields({"ics": data})
    assert message in str(refused.value)
