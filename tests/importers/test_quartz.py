from collections import defaultdict
from datetime import UTC, datetime, timedelta

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import parse_duration
from dispatcher.importers.quartz.quartz import import_quartz
from tests.importers.support import NOW, SAMPLES, applied, document, fires, instants, says, vectors

SAMPLE = (SAMPLES / "quartz-2.0.xml").read_bytes()
JOB = "<job><name>j</name><job-class>a.B</job-class></job>"
START = datetime(2040, 1, 1, tzinfo=UTC)
EARLY = datetime(1990, 1, 1, tzinfo=UTC)


def trigger(kind, name="t", job_name="j", **elements):
    given = {"name": name, "job_name": job_name, **elements}
    tags = {tag.replace("_", "-"): value for tag, value in given.items() if value is not None}
    inner = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags.items())
    return f"<trigger><{kind}>{inner}</{kind}></trigger>"


def simple(repeats, **elements):
    elements = {"start_time": START.isoformat(), "repeat_interval": 60_000, **elements}
    return trigger("simple", repeat_count=repeats, **elements)


def cron(expression="0 0 9 * * ?", **elements):
    return trigger("cron", cron_expression=expression, **elements)


def imported(*parts, **options):
    body = "\n".join([JOB, *parts])
    xml = f"<job-scheduling-data><schedule>{body}</schedule></job-scheduling-data>"
    return import_quartz(xml.encode(), NOW, **options)


def test_the_sample_keeps_its_jobs_and_triggers():
    result = import_quartz(SAMPLE, NOW, timezone="Europe/Berlin")

    found = document(result)
    assert found["jobs"] == {
        "billing/invoices": {
            "description": "Send the café's invoices",
            "handler": "com.example.SendInvoices",
            "data": {"region": "eu & uk", "limit": "010"},
        },
        "poll": {"handler": "com.example.Poll", "recover": False},
    }
    assert found["triggers"]["billing/last-friday"] == {
        "job": "billing/invoices",
        "cron": "0 15 10 ? * 6L",
        "timezone": "America/New_York",
        "misfire": "skip",
        "calendars": ["holidays"],
        "priority": 9,
        "data": {"region": "us"},
    }
    assert found["triggers"]["four-times"]["priority"] == 5
    for words in ("FILL THIS IN", "DisallowConcurrentExecution", "<delete-jobs-in-group>"):
        assert says(result, words)
    with applied(result) as scheduler:
        fortnightly = fires(scheduler, "fortnightly")
    assert [fortnightly[0], fortnightly[-1]] == instants(["2040-01-02T07:00Z", "2040-05-21T06:00Z"])


def test_version_1_8_is_read():
    result = import_quartz((SAMPLES / "quartz-1.8.xml").read_bytes(), NOW)

    assert document(result)["triggers"]["monthly"]["calendar_interval"] == "1 month"
    for words in ("listener 'audit'", "was volatile", "returns to day 31", "UTC was assumed"):
        assert says(result, words)


def test_publish_leaves_the_java_code_behind_a_queue():
    assert document(import_quartz(SAMPLE, NOW, publish="legacy"))["jobs"]["poll"] == {
        "publish": {"routing_key": "legacy", "headers": {"job-class": "com.example.Poll"}}
    }


def test_cron_fires_are_those_of_the_vectors():
    cases = [case for case in vectors("cron.jsonl")[::4] if case["fires"]]
    triggers = [
        cron(case["expression"], name=index, time_zone=case["timezone"])
        for index, case in enumerate(cases)
    ]
    with applied(imported(*triggers)) as scheduler:
        for index, case in enumerate(cases):
            after = datetime.fromisoformat(case["after"])
            assert fires(scheduler, str(index), 8, after) == instants(case["fires"]), case


def interval_trigger(name, fields):
    """The XML for a vector's trigger, if XML can say the same."""
    given = {"name": name, "start_time": fields.get("start")}
    if fields.keys() <= {"every", "start", "count", "timezone"}:
        interval = parse_duration(fields["every"], "every") // timedelta(milliseconds=1)
        return simple(fields.get("count", 0) - 1, repeat_interval=interval, **given)
    if fields.keys() <= {"calendar_interval", "start", "timezone"}:
        amount, unit = fields["calendar_interval"].upper().removesuffix("S").split()
        return trigger(
            "calendar-interval", repeat_interval=amount, repeat_interval_unit=unit, **given
        )
    return None


def test_interval_fires_are_those_of_the_vectors():
    by_zone = defaultdict(list)
    for name, case in enumerate(vectors("triggers.jsonl")):
        if not case["calendars"] and (xml := interval_trigger(name, case["trigger"])):
            by_zone[case["trigger"].get("timezone")].append((xml, str(name), case))

    assert sum(map(len, by_zone.values())) >= 40
    for zone, cases in by_zone.items():
        with applied(imported(*(xml for xml, _, _ in cases), timezone=zone)) as scheduler:
            for _, name, case in cases:
                assert fires(scheduler, name, 8, EARLY) == instants(case["fires"]), case


@pytest.mark.parametrize(
    ("xml", "minutes"),
    [
        (simple(-1), range(50)),
        (simple(0), [0]),
        (simple(3), range(4)),
        (simple(None, repeat_interval=None), [0]),
        (simple(-1, end_time="2040-01-01T00:03:00Z"), range(3)),
        (simple(-1, end_time="2040-01-01T00:03:01Z"), range(4)),
        (simple(-1, end_time="9999-12-31T23:59:59Z"), range(50)),
        (cron("0 * * * * ?", start_time=START.isoformat(), end_time="2040-01-01T00:01:00"), [0, 1]),
        (cron("0 0/7 0 * * ?", start_time="2040-01-01T00:00:00.5Z"), [
            day * 1440 + minute for day in range(6) for minute in range(0, 60, 7)
        ][:50]),
        (trigger(
            "calendar-interval", start_time=START.isoformat(), repeat_interval=5,
            repeat_interval_unit="HOUR",
        ), range(0, 50 * 300, 300)),
    ],
)  # fmt: skip
def test_the_next_fifty_fires_follow_quartzs_rules(xml, minutes):
    with applied(imported(xml)) as scheduler:
        assert fires(scheduler, "t") == [START + timedelta(minutes=n) for n in minutes]


def test_an_interval_with_no_start_fires_at_once():
    with applied(imported(simple(1, start_time=None))) as scheduler:
        assert fires(scheduler, "t", after=EARLY) == [NOW, NOW + timedelta(minutes=1)]


def test_seconds_in_future_count_from_the_import():
    result = imported(simple(1, start_time=None, start_time_seconds_in_future=90))

    assert says(result, "counted from this import")
    with applied(result) as scheduler:
        assert fires(scheduler, "t") == [NOW + timedelta(seconds=n) for n in (90, 150)]


@pytest.mark.parametrize(
    ("repeats", "instruction", "policy"),
    [
        (-1, "SMART_POLICY", "skip"),
        (5, "SMART_POLICY", "fire_once"),
        (5, "FIRE_NOW", "fire_once"),
        (5, "RESCHEDULE_NOW_WITH_EXISTING_REPEAT_COUNT", "fire_once"),
        (5, "RESCHEDULE_NOW_WITH_REMAINING_REPEAT_COUNT", "fire_once"),
        (5, "RESCHEDULE_NEXT_WITH_EXISTING_COUNT", "skip"),
        (5, "RESCHEDULE_NEXT_WITH_REMAINING_COUNT", "skip"),
        (5, "IGNORE_MISFIRE_POLICY", "fire_all"),
        (None, "SMART_POLICY", "fire_once"),
        (None, "FIRE_ONCE_NOW", "fire_once"),
        (None, "DO_NOTHING", "skip"),
    ],
)
def test_misfire_instructions_become_policies(repeats, instruction, policy):
    given = {"misfire_instruction": f"MISFIRE_INSTRUCTION_{instruction}"}
    xml = simple(repeats, **given) if repeats else cron(**given)

    assert document(imported(xml))["triggers"]["t"].get("misfire", "fire_once") == policy


@pytest.mark.parametrize(
    ("java", "iana"),
    [
        ("PST", "America/Los_Angeles"),
        ("EST", "Etc/GMT+5"),
        ("Tokyo\xa0Standard Time", "Asia/Tokyo"),
        ("GMT+2", "UTC+02:00"),
        ("GMT-1000", "UTC-10:00"),
    ],
)
def test_javas_zone_names_are_translated(java, iana):
    assert document(imported(cron(time_zone=java)))["triggers"]["t"]["timezone"] == iana


def test_a_name_as_a_mac_saves_it_is_not_renamed():
    assert imported(cron(name="cafe\u0301")) == imported(cron(name="caf\xe9"))


def test_names_become_distinct_valid_keys():
    names = [("a/b", None), ("a*b", None), ("tag:x", None), ("t", "DEFAULT"), ("t", "default")]
    names += [("x" * 300, "y" * 300), ("a&#10;[jobs.evil]", None)]
    result = imported(*(cron(name=name, group=group) for name, group in names))

    keys = list(document(result)["triggers"])
    assert keys == ["a-b", "a-b-2", "tag-x", "t", "t-2", f"{'y' * 96}/{'x' * 96}", "a-[jobs.evil]"]
    assert sum("Renamed" in message for message in result.messages) == 6
    assert list(document(result)["jobs"]) == ["j"]


@pytest.mark.parametrize(
    ("xml", "words", "is_carried"),
    [
        (cron(priority=1000), "Priority 1000 became 255", True),
        (cron("0 30 2 * * ?", time_zone="Europe/Berlin"), "Quartz drops a skipped time", True),
        (cron("0 30 2 1 4 ?", time_zone="America/Mexico_City"), "a clock change skips", True),
        (cron() + cron(), "has the same key", True),
        (simple(5), "Quartz makes up missed repeats", True),
        (simple(5, start_time=None), "fires when first applied", True),
        (simple(5, start_time="2020-01-01T00:00:00Z"), "stored as finished", True),
        (simple(0, start_time=None), "as soon as it is first applied", True),
        (cron(job_name="elsewhere"), "'elsewhere' is not in this file", False),
        (cron("0 0 0 30 2 ?"), "can never fire", False),
        (cron("0 0 0 5C * ?"), "uses C", False),
        (cron(time_zone="UTC+2"), "Java doesn't know it", True),
        (simple(5, repeat_interval=2**62), "over a century", False),
    ],
)
def test_differences_are_named(xml, words, is_carried):
    result = imported(xml, cron(name="other"))

    assert says(result, words)
    assert set(document(result)["triggers"]) == ({"t", "other"} if is_carried else {"other"})


@pytest.mark.parametrize("encoding", ["UTF-16", "ISO-8859-1", "windows-1252", "GBK"])
def test_the_declared_encoding_and_crlf_are_read(encoding):
    saved = SAMPLE.decode().replace("UTF-8", encoding).replace("\n", "\r\n").encode(encoding)

    assert import_quartz(saved, NOW) == import_quartz(SAMPLE, NOW)


@pytest.mark.parametrize(
    ("xml", "words"),
    [
        (cron("0 9 * * *"), "cron '0 9"),
        (cron(time_zone="Europe/Berln"), "Europe/Berln"),
        (cron(timezone="UTC"), "did you mean 'time-zone'"),
        (cron(misfire_instruction="FIRE_NOW"), "no misfire instruction"),
        (cron(start_time="01/02/2040"), "ambiguous"),
        (cron(name=None), "has no <name>"),
        (simple("many"), "whole number"),
        (simple(5, repeat_interval=0), "from 1 up"),
        (simple(None), "no <repeat-count>"),
        (trigger("cron"), "no <cron-expression>"),
        (trigger("solar"), "'solar' is not a job or a kind of trigger"),
        ("<job><name>k</name></job>" + cron(job_name="k"), "Its job is left out"),
    ],
)
def test_one_bad_entry_is_left_out_and_the_rest_is_imported(xml, words):
    result = imported(xml, cron(name="other"))

    assert says(result, words)
    assert any(each.startswith("line 2") and "LEFT OUT" in each for each in result.messages)
    assert list(document(result)["triggers"]) == ["other"]


@pytest.mark.parametrize(
    ("xml", "message"),
    [("<job><name>a & b</name></job>", "not well-formed"), ("<a>" * 50, "nested over")],
)
def test_a_broken_file_is_refused_with_its_line(xml, message):
    with pytest.raises(InvalidInput, match=f"^line 2: .*{message}"):
        imported(xml)


def test_alike_notes_are_counted_on_standard_error_and_all_stand_in_the_file():
    result = imported(*(simple(5, name=number) for number in range(50)))

    alike = [each for each in result.messages if "makes up missed repeats" in each]
    assert (len(alike), alike[-1][:8]) == (21, "30 more,")
    assert result.text.count("makes up missed repeats") == 50


def test_quartz_nets_spellings_are_read():
    result = import_quartz((SAMPLES / "quartz-net.xml").read_bytes(), NOW)

    found = document(result)
    assert found["jobs"] == {"shop/tidy": {"handler": "Shop.Jobs.Tidy", "data": {"days": "30"}}}
    assert found["triggers"] == {
        "mornings": {
            "job": "shop/tidy",
            "cron": "0 0 9 * * ?",
            "timezone": "Europe/Berlin",
            "misfire": "skip",
        },
        "often": {"job": "shop/tidy", "every": "10s", "start": START, "misfire": "fire_all"},
        "weekly": {
            "job": "shop/tidy",
            "calendar_interval": "2 weeks",
            "timezone": "UTC",
            "start": START,
        },
    }
    assert says(result, "LEFT OUT: Its <retry-policy>.")


def test_the_oldest_format_is_read():
    job = "<job-detail><name>j</name><job-type>A.B, A</job-type><volatile>0</volatile></job-detail>"
    xml = f"<quartz><job>{job}{simple('RepeatIndefinitely')}</job></quartz>"

    found = document(import_quartz(xml.encode(), NOW))
    assert (found["jobs"]["j"]["handler"], found["triggers"]["t"]["every"]) == ("A.B", "1m")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"0 5 * * * backup", "line 1: not well-formed"),
        (b"", "line 1: not well-formed"),
        (b"\n<project/>", "line 2: the root element is 'project'"),
        (b'<?xml version="1.0" encoding="UTF-8"?>\n<a>caf\xe9</a>', "line 2 is not utf-8"),
        (b'<?xml version="1.0" encoding="nonsense"?><a/>', "line 1: "),
        (b'\n<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "line 2: .*never expanded"),
        (b'<!DOCTYPE a SYSTEM "absent.dtd"><a>&b;</a>', "line 1: .*never expanded"),
    ],
)
def test_other_kinds_of_file_and_entities_are_refused(content, message):
    with pytest.raises(InvalidInput, match=message):
        import_quartz(content, NOW)


@pytest.mark.parametrize(
    ("given", "as_read"),
    [
        ("? * MON/2", "? * MON"),
        ("? * mon-fri/2", "? * mon-fri"),
        ("? * MON/9", "? * MON"),
        ("? * MONDAY-FRIDAY", "? * MON"),
        ("? * FRIDAY#2", "? * FRI"),
        ("1 JAN/3,6/3 ?", "1 JAN,6/3 ?"),
        ("1 NOV-FEB/2 ?", "1 NOV-FEB ?"),
        *((same, same) for same in ("? * 2/2", "? * FRI#2", "? APRIL FRIL", "1 JAN-MARCH ?")),
    ],
)
def test_what_quartz_ignores_after_a_name_is_dropped(given, as_read):
    result = imported(cron(f"0 0 9 {given}"))

    assert document(result)["triggers"]["t"]["cron"] == f"0 0 9 {as_read}"
    assert says(result, "Quartz ignores the rest") == (given != as_read)


def test_every_other_week_of_quartz_net_is_not_made_weekly():
    job = "<job><name>n</name><job-type>A.B, A</job-type></job>"
    result = imported(job, cron("0 0 9 ? * MON/2", job_name="n"), cron("0 0 9 1 JAN/3 ?", name="u"))

    assert says(result, "LEFT OUT: In Quartz.NET, 'MON/2' skips weeks")
    assert [each["cron"] for each in document(result)["triggers"].values()] == ["0 0 9 1 JAN ?"]


@pytest.mark.parametrize(
    ("days", "differs"),
    [("31W *", True), ("30W 2", True), ("29W *", True), ("31W 1", False), ("LW *", False)],
)
def test_the_weekday_nearest_to_a_missing_day_has_a_note(days, differs):
    assert says(imported(cron(f"0 0 9 {days} ?")), "ends on Friday") == differs


def test_an_empty_value_is_null():
    result = imported(cron(job_data_map="<entry><key>k</key><value/></entry>"))

    assert document(result)["triggers"]["t"]["data"] == {"k": {"$null": True}}
