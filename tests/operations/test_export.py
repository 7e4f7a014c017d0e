"""An export applies as no change, and gives an empty store the same definitions and fires."""

import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import pytest

from consumers import handler
from dispatcher import Every, InvalidInput, NotFound
from dispatcher.handlers import registry
from dispatcher.testing import ManualScheduler
from tests.schedules import generators

ICS = Path(generators.__file__).with_name("closures.ics").read_bytes()
ODD_DATA = {
    "nested": {"list": [1, None, {"deep": b"\xff\x00"}], "empty": {}},
    "none": None,
    "when": datetime(2030, 1, 1, 9, 0, 0, 5, UTC),
    "like ours": {"$null": True},
    'quote " and é': "line\r\nbreak \x7f",
    "float": 1.0,
}
PUBLISH = {"routing_key": "out", "headers": {"a": {"b": 1}, "c": None}}
JOBS = [
    {"handler": "note"},
    {"handler": "note", "data": ODD_DATA, "tags": ["a"], "retries": 3, "limit": "api"},
    {"handler": "note", "persist_state": True, "initial_state": ODD_DATA, "on_failure": "j0"},
    {"handler": "note", "renamed_from": "gone", "expect_every": "26h", "queue": "mail"},
    {"publish": PUBLISH, "replies": True, "timeout": "5m"},
    {"publish": {"routing_key": "out", "format": "bytes", "body": b"\xff"}},
    {
        "publish": {
            "format": "celery",
            "task": "t",
            "args": [None],
            "exchange": "x",
            "routing_key": "",
        }
    },
]
REST = {
    "jobs": {f"j{index}": job for index, job in enumerate(JOBS)},
    "limits": {"api": {"max_concurrent": 2, "rate_limit": "5/10s"}},
    "queues": {"mail": {"ahead": "all"}},
    "feeds": {"orders.new": {"job": "j1", "max_backlog": 5}},
    "delays": {"later": {"forward_to": "", "tags": ["d"]}},
}


def generated_trigger(random, kind, zone, start):
    fields = generators.schedule_fields(random, kind, zone, start)
    if kind != "at":
        fields["start"] = random.choice([start, None, None, "now"])
    fields["job"] = random.choice(["j0", "j1", ["j0", "j3"]])
    extras = {"calendars": random.choice(["c0", "c1", "ics"]), "paused": True, "data": ODD_DATA}
    return fields | {name: each for name, each in extras.items() if random.random() < 0.3}


def contents(scheduler):
    fires = {t.key: scheduler.upcoming(t.key) for t in scheduler.triggers()}
    triggers = [(t.key, t.jobs, t.schedule, t.options, t.data) for t in scheduler.triggers()]
    jobs = [(job.key, job.options, job.data) for job in scheduler.jobs()]
    return fires, triggers, jobs, [(each.name, each.calendar) for each in scheduler.calendars()]


@pytest.mark.parametrize("seed", range(8))
def test_generated_schedules_come_back_the_same(seed, tmp_path):
    random = Random(seed)
    zone, start = generators.near_a_change(random)
    calendars = {f"c{n}": generators.calendar_fields(random, start) for n in range(2)}
    calendars |= {"ics": {"ics": ICS}, "us": {"holidays": "US"}, "eve": {"annual": ["12-24"]}}
    with ManualScheduler(start=start - timedelta(hours=3, seconds=7)) as first:
        first.apply(REST | {"calendars": calendars})
        for number, kind in enumerate(generators.KINDS * 5):
            try:
                trigger = generated_trigger(random, kind, zone, start)
                first.apply({"triggers": {f"ops/{kind}.{number}": trigger}})
            except InvalidInput as error:
                assert "never fire" in str(error)
        assert len(first.triggers()) > 15
        first.advance("2h")
        (file := tmp_path / "exported.toml").write_text(text := first.export(), encoding="utf-8")
        assert not first.apply(file, prune=True).changes
        with ManualScheduler(start=first.now) as second:
            second.apply(file)
            assert contents(second) == contents(first)
            assert second.export() == text
    assert tomllib.loads(text).keys() == {*REST, "calendars", "triggers"}


def test_what_has_ended_does_not_fire_again_in_another_store(scheduler):
    scheduler.add_job("j", "note")
    scheduler.add_job("quits", "abort", data={"unschedule": "trigger"})
    scheduler.add_trigger("once", "j", at="2030-01-01T00:30Z")
    scheduler.add_trigger("ended", "quits", every="1h")
    scheduler.add_trigger("begun", "j", cron="0 9 * * *", start="now")
    scheduler.advance("1h")
    exported = tomllib.loads(scheduler.export())
    assert not scheduler.apply(exported).changes
    with ManualScheduler(start=scheduler.now) as second:
        second.apply(exported)
        second.advance("2h")
        assert not second.runs(state=["succeeded", "failed"])


def test_one_source_can_be_exported(scheduler):
    for team in ("a", "b"):
        scheduler.apply({"source": f"team-{team}", "jobs": {team: {"handler": "note"}}})
    assert scheduler.export("team-a") == 'source = "team-a"\n\n[jobs.a]\nhandler = "note"\n'
    assert "source" not in scheduler.export()
    with pytest.raises(NotFound, match="did you mean 'team-"):
        scheduler.export("team-c")


def test_what_decorators_declare_is_left_to_them(monkeypatch):
    monkeypatch.setattr(registry, "_handlers", {})
    handler(lambda: None, name="tidy", every="1h", retries=2)
    mail = handler(lambda: None, name="mail", retries=3)
    report = handler(lambda: None, name="report", retries=4)
    with ManualScheduler() as scheduler:
        scheduler.declare(registry.find_handler("tidy"))
        scheduler.add_trigger("daily", mail, cron="0 9 * * *")
        scheduler.schedule(report, Every("1h"), priority=1)
        exported = tomllib.loads(scheduler.export())
        assert exported["triggers"].keys() == {"daily", "report"}
        assert exported["jobs"] == {
            "mail": {"handler": "mail"},
            "report": {"handler": "report", "priority": 1},
        }
        assert not scheduler.apply(exported).changes


def test_a_restore_and_then_the_teams_own_file_repeat_no_fire(scheduler):
    timings = {
        "once": {"at": "2030-01-01T00:30Z"},
        "cron": {"cron": "*/10 * * * *", "count": 2},
        "every": {"every": "10m", "count": 2},
        "now": {"cron": "5 * * * *", "start": "now", "count": 2},
        "only-now": {"every": "1h", "start": "now", "count": 1},
        "daily": {"every": "1d", "start": "2029-12-28", "catch_up": True, "misfire": "fire_all"},
    }
    triggers = {key: {"job": "j", **timing} for key, timing in timings.items()}
    own = {"source": "team", "jobs": {"j": {"handler": "note"}}, "triggers": triggers}
    scheduler.apply(own)
    scheduler.advance("2h")
    with ManualScheduler(start=scheduler.now) as second:
        assert "even if another store" in second.plan(own).changes[-1].notes[-1]
        second.apply(tomllib.loads(scheduler.export()))
        assert not second.apply(own).changes
        second.advance("3h")
        assert second.runs() == []
        assert contents(second)[1:] == contents(scheduler)[1:]


def test_a_full_export_keeps_each_owner(scheduler):
    for team in ("a", "b"):
        scheduler.apply({"source": f"team-{team}", "jobs": {team: {"handler": "note"}}})
    scheduler.add_job("c", "note")
    exported = tomllib.loads(scheduler.export())
    assert not scheduler.apply(exported).changes
    with ManualScheduler() as second:
        second.apply(exported)
        assert [job.source for job in second.jobs()] == ["team-a", "team-b", None]
        for bad in ({"source": "x"}, {"owners": {"x": {"jobs": "a"}}}):
            with pytest.raises(InvalidInput, match="owner"):
                second.apply(exported | bad)
