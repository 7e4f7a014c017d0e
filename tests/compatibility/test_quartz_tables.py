"""Real Quartz fills its tables, and what is imported from them fires as Quartz would."""

import tomllib
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

import psycopg
import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.importers.quartz.quartz import import_quartz_tables
from tests.compatibility.environments import run
from tests.importers.support import applied, document, fires, says
from tests.support.servers import fresh_database

JARS = [
    f"/usr/share/java/{name}.jar"
    for name in ("quartz2", "postgresql", "HikariCP", "slf4j-api", "slf4j-nop")
]
ZONE = "Europe/Berlin"
EARLY = datetime(1990, 1, 1, tzinfo=UTC)
FAR = datetime(2060, 1, 5, 8, tzinfo=UTC)


@pytest.fixture(scope="module")
def quartz(postgres_server, tmp_path_factory):
    classes = tmp_path_factory.mktemp("classes")
    path = ":".join([str(classes), *JARS])
    program = Path(__file__).with_name("programs") / "FillQuartz.java"
    run("javac", "-encoding", "UTF-8", "-cp", path, "-d", classes, program)
    with fresh_database(postgres_server) as url:
        with zipfile.ZipFile(JARS[0]) as jar, psycopg.connect(url) as connection:
            connection.execute(jar.read("org/quartz/impl/jdbcjobstore/tables_postgres.sql"))
        parts = urlsplit(url)
        jdbc = f"jdbc:postgresql://{parts.hostname}:{parts.port}{parts.path}?user={parts.username}"
        jdbc += f"&password={parts.password}" if parts.password else ""
        printed = run("java", f"-Duser.timezone={ZONE}", "-cp", path, "FillQuartz", jdbc)
        own_fires = {
            key.removeprefix("DEFAULT/"): [from_micros(int(each) * 1000) for each in rest]
            for key, *rest in map(str.split, printed.splitlines())
        }
        now = datetime.now(UTC)
        # The URL that Quartz's own settings have serves for the import too.
        result = import_quartz_tables(jdbc, now, scheduler="shop", timezone=ZONE)
        with applied(result, now) as scheduler:
            found = document(result)
            our_fires = {key: fires(scheduler, key, 50, EARLY) for key in found["triggers"]}
        yield SimpleNamespace(
            url=url, now=now, result=result, own_fires=own_fires, our_fires=our_fires, **found
        )


def test_the_next_fifty_fires_are_quartzs_own(quartz):
    left_out = quartz.own_fires.keys() - quartz.our_fires.keys()
    assert left_out == {"own/kind", "own/calendar", "ran/stuck"}
    compared = [key for key in quartz.own_fires.keys() - left_out if "differs/" not in key]

    assert len(compared) > 200
    assert [key for key in sorted(compared) if quartz.our_fires[key] != quartz.own_fires[key]] == []


def test_the_differences_are_those_that_the_manual_lists(quartz):
    def only(side, other, key):
        local = [fire.astimezone(ZoneInfo(ZONE)) for fire in side[key] if fire not in other[key]]
        return f"{local[0]:%m-%d %H:%M %Z}"

    ours, theirs = quartz.our_fires, quartz.own_fires
    assert only(ours, theirs, "differs/skipped") == "03-28 03:00 CEST"
    assert only(ours, theirs, "differs/repeated") == "10-31 02:30 CEST"
    assert only(theirs, ours, "differs/repeated") == "10-31 02:30 CET"
    assert only(ours, theirs, "differs/month-end") == "03-31 09:00 CEST"
    assert only(theirs, ours, "differs/month-end") == "03-28 09:00 CEST"
    assert only(ours, theirs, "differs/shifted") == "03-28 03:00 CEST"
    assert only(theirs, ours, "differs/shifted") == "03-28 01:30 CET"
    for words in ("Quartz drops a skipped time", "Quartz stays on the earlier day"):
        assert says(quartz.result, words)


def test_triggers_that_have_fired_keep_what_remains(quartz):
    counts = [quartz.triggers[f"ran/{name}"]["count"] for name in ("simple", "last")]

    assert counts == [7, 1]
    assert quartz.triggers["ran/daily"]["count"] == len(quartz.own_fires["ran/daily"]) < 10


def test_a_run_that_quartz_would_recover_is_run(quartz):
    recovery = quartz.triggers["ran/stuck-recovery"]

    assert (recovery["job"], recovery["data"]) == ("billing/stuck", {"order": 7})
    assert timedelta(0) < quartz.now - recovery["at"] < timedelta(minutes=10)


def test_pauses_priorities_and_annotations_come_over(quartz):
    paused = {key for key, fields in quartz.triggers.items() if fields.get("paused")}

    assert paused == {"paused/alone", "paused-group/member"}
    assert (quartz.triggers["once"]["priority"], quartz.triggers["ran/last"]["priority"]) == (9, 5)
    assert quartz.triggers["ran/last"]["misfire"] == "fire_all"
    assert quartz.jobs["billing/counting"] == {
        "handler": "FillQuartz$Counting",
        "overlap": "wait",
        "persist_state": True,
        "initial_state": {"runs": 3},
        "recover": False,
        "data": {"runs": 3},
    }
    assert quartz.jobs["billing/stuck"] == {"handler": "FillQuartz$Stuck"}


def test_serialized_data_keeps_its_plain_values(quartz):
    assert quartz.jobs["billing/typed"]["data"] == {
        "text": "café \U0001f600",
        "int": 7,
        "long": 2**40,
        "double": 0.5,
        "flag": True,
        "letter": "x",
        "nothing": {"$null": True},
        "bytes": {"$base64": "AP8="},
        "date": FAR,
        "instant": FAR,
        "day": "2060-01-05",
        "price": "-1234.50",
        "id": "f81d4fae-7dec-11d0-a765-00a0c91e6bf6",
        "unit": "WEEK",
        "list": [1, "two"],
        "fixed": ["a", "b"],
        "modern": ["a", "b"],
        "modernMap": {"a": 1},
        "set": ["a", "b"],
        "array": [1, 2],
        "map": {"inner": [False]},
    }


def test_every_job_can_stay_behind_a_queue(quartz):
    result = import_quartz_tables(quartz.url, quartz.now, scheduler="shop", publish="legacy")

    assert document(result)["jobs"].keys() == quartz.jobs.keys()
    assert document(result)["jobs"]["billing/typed"]["data"]["bytes"] == "AP8="
    assert says(result, "LEFT OUT: Its ban on concurrent runs")


def test_data_stored_as_properties_is_read(quartz):
    result = import_quartz_tables(quartz.url, quartz.now, scheduler="texts")

    assert document(result)["jobs"]["billing/mail"]["data"] == {"to = cc": " café \U0001f600\n#1\\"}


@pytest.mark.parametrize(
    "words",
    [
        "LEFT OUT: The data's 'customer', which holds a FillQuartz$Customer.",
        "LEFT OUT: The data's 'customers', which holds a FillQuartz$Customer.",
        "LEFT OUT: The data's 'loop', which holds too many values, or itself.",
        "LEFT OUT: It is a FillQuartz$OwnTrigger",
        "LEFT OUT: FillQuartz$OwnCalendar is not one of Quartz's calendars",
        "LEFT OUT: Its calendar 'own' is left out.",
        "LEFT OUT: It has no more fires.",
    ],
)
def test_anything_else_is_left_out_by_name(quartz, words):
    assert says(quartz.result, words)


def test_a_wrong_zone_is_found_out_where_the_tables_show_it(quartz):
    result = import_quartz_tables(quartz.url, quartz.now, scheduler="shop")

    assert says(result, "Its days don't start at midnight in UTC")
    assert says(result, "doesn't fit its hours in UTC")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "the schedulers 'shop', 'texts'; choose one with --scheduler"),
        ({"scheduler": "shops"}, "did you mean 'shop'"),
        ({"prefix": "quartz_"}, "pass --prefix qrtz_"),
    ],
)
def test_a_wrong_choice_is_refused_with_the_right_one(quartz, options, message):
    with pytest.raises(InvalidInput, match=message):
        import_quartz_tables(quartz.url, quartz.now, **options)


def test_a_prefix_may_name_a_schema(quartz):
    result = import_quartz_tables(quartz.url, quartz.now, scheduler="texts", prefix="PUBLIC.QRTZ_")

    assert list(document(result)["jobs"]) == ["billing/mail"]


# This test may have to download its environment.
@pytest.mark.timeout(600)
def test_the_lowest_versions_read_the_same(quartz, lowest):
    printed = lowest.command("import", "quartz", quartz.url, "--scheduler=shop", "--timezone", ZONE)

    assert tomllib.loads(printed) == document(quartz.result)
