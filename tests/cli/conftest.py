from contextlib import ExitStack
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest

from dispatcher.testing import ManualScheduler
from tests.cli.support import Background

SCHEDULE = """
[calendars.us]
holidays = "US"

[jobs."ops/dump"]
handler = "cli.echo"
data = { value = "dumped" }
tags = ["nightly"]
retries = 2

[jobs.echo]
handler = "cli.echo"

[jobs.broken]
handler = "cli.fail"

[triggers."ops/nightly"]
job = "ops/dump"
cron = "0 30 23 ? * MON-FRI"
timezone = "America/New_York"
calendars = ["us"]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test types its commands in an empty folder of its own, into a pipe."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COLUMNS", raising=False)
    return tmp_path


@pytest.fixture
def schedule_file():
    file = Path("schedule.toml")
    file.write_text(SCHEDULE)
    return file


@pytest.fixture
def engine(schedule_file):
    """The file applied to dispatcher.db on Monday 2 March 2026, under a clock that tests move."""
    import tests.cli.handlers  # noqa: F401

    with ManualScheduler("dispatcher.db", start=datetime(2026, 3, 2, 12, tzinfo=UTC)) as scheduler:
        scheduler.apply(schedule_file)
        yield scheduler


@pytest.fixture
def spawn(tmp_path):
    numbers = count()
    with ExitStack() as stack:

        def start(*command):
            started = Background(command, tmp_path / f"process-{next(numbers)}.log")
            stack.callback(started.close)
            return started

        yield start
