import json
import re
import runpy
import tomllib

import pytest
from celery.schedules import crontab
from jsonschema import Draft7Validator

from dispatcher import Scheduler
from dispatcher.common.errors import InvalidInput
from dispatcher.importers.celery.beat import import_celery
from dispatcher.importers.crontab.crontab import import_crontab
from dispatcher.importers.quartz.quartz import import_quartz
from tests.importers.support import NOW, ROOT, SAMPLES
from tests.importers.test_celery import app_with

SCHEMA = json.loads((ROOT / "docs/schedule.schema.json").read_text())
FILES = [ROOT / "compose/schedule.toml", *sorted(ROOT.glob("examples/*/schedule.toml"))]
JOB = '[jobs.a]\nhandler = "b"\n'
TRIGGER = JOB + '[triggers.t]\njob = "a"\n'


def faults(toml):
    as_editors_see_it = json.loads(json.dumps(tomllib.loads(toml), default=str))
    return [error.message for error in Draft7Validator(SCHEMA).iter_errors(as_editors_see_it)]


def test_the_schema_and_the_reference_are_current():
    Draft7Validator.check_schema(SCHEMA)
    for path, text in runpy.run_path(ROOT / "scripts/schedule_schema.py")["generated"]().items():
        assert path.read_text() == text, "run python scripts/schedule_schema.py"


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.parent.name)
def test_it_accepts_the_projects_files(path):
    assert faults(path.read_text()) == []


def test_it_accepts_the_references_example_as_apply_does():
    example = re.findall(r"(?s)```toml\n(.*?)```", (ROOT / "docs/schedule-file.md").read_text())[0]

    assert faults(example) == []
    with Scheduler("memory") as scheduler:
        scheduler.apply(tomllib.loads(example))
        assert [trigger.key for trigger in scheduler.triggers()] == ["ops/nightly"]


def test_it_accepts_the_importers_output():
    xml = (SAMPLES / "quartz-2.0.xml").read_bytes()
    timing = crontab(0, 9, day_of_month=1, day_of_week=1)
    for result in (
        import_quartz(xml, NOW),
        import_quartz(xml, NOW, publish="legacy"),
        import_crontab((SAMPLES / "user.crontab").read_bytes(), NOW),
        import_celery(app_with(schedule=timing, args=[1], options={"expires": 5}), NOW),
    ):
        assert faults(result.text) == []


@pytest.mark.parametrize(
    "toml",
    [
        '[job.a]\nhandler = "b"',
        JOB + "retrys = 3",
        JOB + 'overlap = "queue"',
        JOB + "priority = 256",
        JOB + "timeout = 30",
        '[jobs.a]\npublish = { routing_key = "q", fromat = "json" }',
        "[jobs.a]\nretries = 1",
        TRIGGER,
        TRIGGER + 'every = "1s"\ncron = "@daily"',
        TRIGGER + 'every = "1s"\ntime_zone = "UTC"',
        '[calendars.c]\nholiday = "US"',
        "[limits.l]",
        "[limits.l]\nmax_concurrent = 0",
        '[queues.q]\nahead = "everything"',
        '[delays.d]\nforward_to = "e"\ntag = "a"',
    ],
)
def test_it_rejects_a_mistake_that_apply_rejects(toml):
    assert faults(toml)
    with Scheduler("memory") as scheduler, pytest.raises(InvalidInput):
        scheduler.apply(tomllib.loads(toml))
