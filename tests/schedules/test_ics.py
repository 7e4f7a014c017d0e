import json
from pathlib import Path

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.calendar import CalendarDefinition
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


def test_each_file_has_its_own_definition_of_a_zone():
    event = "DTSTART;TZID=Head office:20270201T090000\nDURATION:PT1H"
    assert excluded_hours(ics(event, before=OFFICE_ZONE), 9) == ["02-01 06"]
    assert excluded_hours(ics(event, before=OFFICE_ZONE.replace("+03", "+05")), 9) == ["02-01 04"]
    with pytest.raises(InvalidInput, match="'Head office' is unknown"):
        excluded_hours(ics(event), 9)


def days_left_out(data):
    return sorted({hour[:5] for hour in excluded_hours(data, 24 * 9)})


SIXTH, SEVENTH = "DTSTART;VALUE=DATE:20270106", "DTSTART;VALUE=DATE:20270107"
SERIES = f"UID:1\n{SIXTH}\nRRULE:FREQ=WEEKLY;COUNT=2"
CHANGE = "UID:1\nRECURRENCE-ID;VALUE=DATE:20270113\nDTSTART;VALUE=DATE:202701"


@pytest.mark.parametrize(
    "line", ["RRULE:", "RRULE: ", "EXDATE;VALUE=DATE:", "RDATE:", "DTEND:", "RECURRENCE-ID:"]
)
def test_a_property_with_no_value_is_absent(line):
    assert days_left_out(ics(f"{SIXTH}\n{line}")) == ["01-06"]


def test_a_value_may_begin_on_the_next_line():
    assert days_left_out(ics(f"{SIXTH}\nRRULE:\n FREQ=DAILY;COUNT=2")) == ["01-06", "01-07"]


@pytest.mark.parametrize(
    ("events", "days"),
    [
        ([f"UID:1\nSEQUENCE:9\n{SIXTH}", f"UID:1\nSEQUENCE:10\n{SEVENTH}"], ["01-07"]),
        ([SERIES, f"UID:1\nSEQUENCE:1\n{SEVENTH}"], ["01-07"]),
        ([f"UID:1\n{SIXTH}", f"UID:1\nSEQUENCE:1\nSTATUS:CANCELLED\n{SIXTH}"], []),
        ([f"UID:1\nSTATUS:CANCELLED\n{SIXTH}", f"UID:1\nSEQUENCE:1\n{SIXTH}"], ["01-06"]),
        (
            [
                f"UID:1\nDTSTAMP:20261201T000000Z\n{SIXTH}",
                f"UID:1\nDTSTAMP:20261202T000000Z\n{SEVENTH}",
            ],
            ["01-07"],
        ),
        ([SERIES, f"{CHANGE}14\nSEQUENCE:1", f"{CHANGE}15\nSEQUENCE:2"], ["01-06", "01-15"]),
        ([f"{SERIES}\nSTATUS:CANCELLED", f"{CHANGE}14"], []),
        ([f"UID:1\n{SIXTH}", f"UID:1\n{SEVENTH}"], ["01-06", "01-07"]),
        ([f"SEQUENCE:1\n{SIXTH}", f"SEQUENCE:2\n{SEVENTH}"], ["01-06", "01-07"]),
    ],
)
def test_only_the_latest_version_of_an_event_counts(events, days):
    assert days_left_out(ics(*events)) == days_left_out(ics(*reversed(events))) == days


def test_a_notice_of_cancellation_removes_its_event():
    notice = ics(f"UID:1\nSEQUENCE:1\n{SIXTH}", before="METHOD:CANCEL\n")
    assert days_left_out(ics(f"UID:1\n{SIXTH}", f"UID:2\n{SEVENTH}") + notice) == ["01-07"]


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
        (ics("DTSTART;TZID=EST:20270701T090000"), "did you mean 'America/New_York'"),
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


def test_a_series_in_a_windows_zone_that_the_file_also_defines():
    series = 'DTSTART;TZID="Russian Standard Time":20270104T090000\nDURATION:PT1H\nRRULE:FREQ=DAILY'
    data = ics(series, before=OFFICE_ZONE.replace("Head office", "Russian Standard Time"))

    assert excluded_hours(data, 2) == ["01-04 06", "01-05 06"]


@pytest.mark.parametrize(
    ("zone", "removed", "until"),
    [
        ("Europe/Berlin", "20270104T230000Z", "20270106T230000Z"),
        (None, "20270104T230000Z", "20270106T230000Z"),
        (None, "20270104T183000Z", "20270107T182959Z"),
        (None, "20270104T110000Z", "20270106T110000Z"),
        (None, "20270105T050000Z", "20270108T045959Z"),
        ("Pacific/Kiritimati", "20270104T100000Z", "20270106T100000Z"),
        ("Pacific/Honolulu", "20270105T100000Z", "20270108T095959Z"),
        ("America/New_York", "20270105T000000Z", "20270107T170000Z"),
        ("Europe/Berlin", "20270105T120000Z", "20270107T235959Z"),
    ],
)
def test_an_all_day_series_whose_days_are_named_in_utc(zone, removed, until):
    data = ics(f"DTSTART;VALUE=DATE:20270104\nRRULE:FREQ=DAILY;UNTIL={until}\nEXDATE:{removed}")
    stored = calendar_from_fields({"ics": data, "timezone": zone, "invert": True}).to_fields()

    line = timeline(Cron("0 9 * * *", timezone=zone, end="2028-01-01"), only=stored)
    assert local(line, "2027-01-01", 5, "%d") == ["04", "06", "07"]


@pytest.mark.parametrize("start", ["", "\ufeff", "\n"])
def test_a_files_text_is_taken_as_its_content(start):
    text = start + SAMPLE.decode("utf-8-sig")

    for folder in (None, Path()):
        read = CalendarDefinition.parse("c", {"ics": text}, folder)
        assert read.calendar == calendar_from_fields({"ics": SAMPLE})
