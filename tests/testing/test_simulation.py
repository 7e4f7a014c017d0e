"""A simulation gives the fires that the engine would, within its limits."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from consumers import handler
from dispatcher import InvalidInput
from dispatcher.cli.app import app
from dispatcher.testing import ManualScheduler, simulate, simulation

START = datetime(2027, 3, 25, 0, 0, 30, tzinfo=UTC)
BERLIN = {"timezone": "Europe/Berlin"}


@handler(name="simulated")
def simulated():
    pass


def file(**triggers):
    return {
        "calendars": {
            "weekend": {"weekdays": ["sat", "sun"]},
            "night": {"between": ["22:00", "06:00"]},
        },
        "jobs": {"a": {"handler": "simulated"}, "b": {"handler": "simulated"}},
        "triggers": {key: {"job": "a", **fields} for key, fields in triggers.items()},
    }


def test_it_agrees_with_the_engine_over_a_clock_change():
    schedule = file(
        gap={"cron": "30 2 * * *", **BERLIN},
        pair={"cron": "0 9 * * *", "job": ["a", "b"]},
        open={"cron": "0 */3 * * *", "calendars": ["weekend", "night"], **BERLIN},
        moved={"cron": "0 9 * * SAT", "calendars": ["weekend"], "on_excluded": "next"},
        window={"every": "4h", "window": ["09:00", "17:00"], "weekdays": ["fri", "sun"], **BERLIN},
        counted={"every": "7h", "count": 5},
        ended={"calendar_interval": "2 days", "end": "2027-03-29", **BERLIN},
        rule={"rrule": "FREQ=DAILY;BYHOUR=9;BYMINUTE=0;BYSECOND=0"},
        once={"at": "2027-03-26T09:00:00Z"},
        spread={"cron": "0 9 * * *", "jitter": "1h"},
        never={"cron": "0 0 1 1 *"},
    )
    end = START + timedelta(days=6)
    found = simulate(schedule, START, end)
    with ManualScheduler(start=START) as scheduler:
        scheduler.apply(schedule)
        scheduler.advance_to(end)
        ran = scheduler.ran()
    assert len(found.triggers) == 11
    for each in found.triggers:
        due = [run.scheduled_for for run in ran if run.trigger == each.trigger]
        ends = [instant and instant.astimezone(UTC) for instant in (each.first, each.last)]
        assert (each.runs, each.fires) == (len(due), len(set(due))), each.trigger
        assert ends == [min(due, default=None), max(due, default=None)]
    started = Counter(run.started_at.replace(microsecond=0) for run in ran)
    busiest = sorted(started.items(), key=lambda each: (-each[1], each[0]))[:5]
    assert [(each.at, each.runs) for each in found.busiest_seconds] == busiest
    assert found.busiest_seconds[0].triggers == ["once", "pair", "rule"]
    assert found.busiest_until == end


def test_too_many_fires_are_all_counted_but_not_all_placed(monkeypatch):
    monkeypatch.setattr(simulation, "MOST_PLACED", 5000)
    end = START + timedelta(days=30)
    found = simulate(file(every={"every": "1s"}, cron={"cron": "* * * * * ?"}), START, end)
    assert [each.fires for each in found.triggers] == [30 * 86_400 + 1, 30 * 86_400]
    assert (found.busiest_seconds[0].runs, found.busiest_minutes[0].runs) == (2, 120)
    assert START < found.busiest_until < START + timedelta(seconds=2500)


def test_alike_triggers_share_one_search(monkeypatch):
    monkeypatch.setattr(simulation, "MOST_STEPS", 40)
    many = file(**{f"t{n}": {"cron": "0 9 * * *"} for n in range(2000)})
    top = simulate(many, START, START + timedelta(days=30)).busiest_seconds[0]
    assert (top.runs, top.trigger_count, len(top.triggers)) == (2000, 2000, 5)
    with pytest.raises(InvalidInput, match="simulate a shorter period"):
        simulate(many, START, START + timedelta(days=50))


def test_bad_input_is_refused():
    with pytest.raises(InvalidInput, match="swap the two"):
        simulate(file(), START, START - timedelta(1))
    with pytest.raises(InvalidInput, match=r"trigger 'x'.*did you mean 'weekend'"):
        simulate(file(x={"every": "1h", "calendars": ["weekends"]}), START, START)


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "schedule.toml").write_text(
        '[jobs.a]\nhandler = "not.loaded"\n[triggers.nightly]\njob = "a"\ncron = "0 0,23 * * *"\n'
    )
    words = ["simulate", str(path), "--from", "2027-01-01", "--to", "2027-01-31"]
    text = CliRunner().invoke(app, words).output
    assert text.splitlines()[1].split()[:3] == ["nightly", "62", "62"]
    assert "BUSIEST SECOND" in text and "sought only" not in text
    first, second, *_ = map(
        json.loads, CliRunner().invoke(app, [*words, "--json"]).output.split("\n")[:-1]
    )
    assert (first["kind"], first["fires"], first["last"]) == ("trigger", 62, "2027-01-31T23:00:00Z")
    assert (second["kind"], second["at"]) == ("busiest_second", "2027-01-01T00:00:00Z")
    assert list(tmp_path.iterdir()) == [path]
