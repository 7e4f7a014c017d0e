"""The commands point out a calendar that leaves out less than its author thinks."""

from pathlib import Path

from dispatcher import Scheduler
from tests.cli.support import invoke, objects, out

FILE = """
[calendars.public]
holidays = "UK"

[calendars.closed]
dates = [2025-12-25]

[jobs.report]
handler = "jobs.report"

[triggers.daily]
job = "report"
cron = "@daily"
calendars = ["public", "closed"]
"""


def test_plan_apply_next_and_doctor_say_so():
    Path("schedule.toml").write_text(FILE)
    for words in (("plan", "schedule.toml"), ("apply", "schedule.toml"), ("next", "daily")):
        said = " ".join(out(*words).split())
        assert (said.count("GB-ENG"), said.count("no future event")) == (1, 1), said
    assert "unchanged calendar closed\n    note: It has no future" in out("plan", "schedule.toml")
    assert objects("plan", "schedule.toml") == []
    assert "Calendar 'closed' has run out" in invoke("doctor").stdout


def test_python_gets_the_note():
    with Scheduler("memory") as scheduler:
        [change] = scheduler.apply({"calendars": {"public": {"holidays": "UK"}}}).changes
    assert "GB-ENG" in change.notes[0]
