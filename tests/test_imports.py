"""An application that only enqueues loads only what that takes."""

import subprocess
import sys

import pytest

from dispatcher import Cron, Scheduler

UNNEEDED = """
    consumers dispatcher.cli dispatcher.diagnosis dispatcher.engine dispatcher.importers
    dispatcher.metrics dispatcher.testing dispatcher.web
    alembic celery croniter dateutil defusedxml fastapi holidays icalendar jinja2 opentelemetry
    pika prometheus_client rich starlette tomli_w typer uvicorn
"""


def modules_after(code, *arguments):
    program = f"import sys\n{code}\nprint(*sys.modules)"
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).split()


def test_importing_the_package_loads_no_dependency():
    loaded = modules_after("import dispatcher")
    unneeded = [*UNNEEDED.split(), "msgpack", "psycopg", "pydantic", "sqlalchemy"]
    assert [name for name in unneeded if name in loaded] == []


@pytest.mark.parametrize("arguments", [["--help"], ["worker", "--help"]])
def test_help_and_a_worker_load_no_database_library(arguments):
    code = "from dispatcher.cli.app import app; app(sys.argv[1:], standalone_mode=False)"
    loaded = modules_after(code, *arguments)
    assert "Options:" in loaded
    assert [name for name in ("sqlalchemy", "psycopg", "sqlite3") if name in loaded] == []


def test_the_first_enqueue_loads_no_engine_front_end_or_calendar(db_url, monkeypatch):
    with Scheduler(db_url) as scheduler:
        scheduler.add_job("report", "jobs.report")
        scheduler.add_calendar("closed", holidays="US")
        scheduler.add_trigger("mornings", "report", Cron("0 9 * * *"), calendars=["closed"])
        # An application often shares its settings with the schedulers. Nothing connects to this.
        monkeypatch.setenv("DISPATCHER_BROKER", "amqp://127.0.0.1:1")

        code = "import dispatcher; dispatcher.Scheduler(sys.argv[1]).enqueue('report', after='1h')"
        loaded = modules_after(code, db_url)

        assert [run.state for run in scheduler.runs()] == ["waiting"]
    assert [name for name in UNNEEDED.split() if name in loaded] == []
