"""The libraries behind schedules, calendars and importers load only when they are used."""

import subprocess
import sys

import pytest

LIBRARIES = "celery croniter dateutil defusedxml holidays icalendar kombu tomli_w"
ENQUEUE = """
from dispatcher import Scheduler
with Scheduler("memory", "embedded") as scheduler:
    scheduler.add_job("mail", handler="shop.mail")
    scheduler.enqueue("mail", after="1h")
"""
HELP = """
import runpy, sys
sys.argv[1:] = ["--help"]
try:
    runpy.run_module("dispatcher", run_name="__main__")
except SystemExit as ended:
    assert not ended.code
"""
CRON = """
from datetime import UTC, datetime
from dispatcher import Cron
Cron("@daily").next_after(datetime.now(UTC))
"""


@pytest.mark.parametrize(
    ("program", "expected"),
    [(ENQUEUE, []), (HELP, []), (CRON, ["croniter", "dateutil"])],
    ids=["enqueue", "help", "cron"],
)
def test_a_program_loads_only_the_libraries_that_it_uses(program, expected):
    report = f"import sys; print([name for name in {LIBRARIES.split()} if name in sys.modules])"
    output = subprocess.check_output([sys.executable, "-c", program + report], text=True)
    assert output.splitlines()[-1] == str(expected)
