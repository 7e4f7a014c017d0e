"""An application that configures logging in its own way, or is a Django project."""

import json

import pytest

from tests.consumers.test_error_reports import run_python

CONFIGURATION = {
    "version": 1,
    "formatters": {"own": {"format": "own %(message)s"}},
    "handlers": {
        "console": {"class": "logging.StreamHandler", "formatter": "own"},
        "file": {"class": "logging.FileHandler", "filename": "log"},
    },
    "root": {"handlers": ["console", "file"], "level": "WARNING"},
}

WORKER = """
import logging, sys
from consumers import Context
from dispatcher.handlers.context import current_run
from dispatcher.process.logs import configure_logging
from dispatcher.process.module_loader import load_modules

ours = logging.getLogger("consumers.worker")
configure_logging("info", sys.argv[1] == "json")
load_modules(["shop"])
current_run.set(Context("run-1", "mail"))
ours.info("ours")
logging.getLogger("shop").warning("theirs")
"""


@pytest.mark.parametrize("form", ["text", "json"])
def test_our_lines_survive_and_none_is_doubled(tmp_path, form):
    code = f"import logging.config\nlogging.config.dictConfig({CONFIGURATION})"
    (tmp_path / "shop.py").write_text(code)
    ours, theirs = run_python(WORKER, form, cwd=tmp_path).stderr.splitlines()
    if form == "json":
        lines = [json.loads(line) for line in (ours, theirs)]
        assert [line["message"] for line in lines] == ["ours", "theirs"]
        assert {line["run_id"] for line in lines} == {"run-1"}
    else:
        assert ours.endswith("INFO    [mail run-1] ours")
        assert theirs == "own theirs"
    assert (tmp_path / "log").read_text().split() == ["ours", "theirs"]


SETTINGS = """
INSTALLED_APPS = ["django.contrib.contenttypes"]
LOGGING = {"version": 1}
"""

JOBS = """
from django.contrib.contenttypes.models import ContentType
from consumers import handler
handler(lambda: ContentType.__name__, name="model")
"""

DJANGO_WORKER = """
from consumers.worker import Worker
from dispatcher import Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.process.logs import configure_logging
from dispatcher.protocol.topology import Namespace

configure_logging()
broker = InProcessBroker()
worker = Worker(broker, Namespace("dispatcher"), concurrency=1, modules=["jobs"])
worker.start()
with Scheduler("memory", broker) as scheduler:
    scheduler.start()
    scheduler.add_job("model", "model")
    print(scheduler.enqueue("model").result("100s"))
    worker.stop()
"""


def test_django_starts_before_a_workers_modules_load(tmp_path, monkeypatch):
    (tmp_path / "site_settings.py").write_text(SETTINGS)
    (tmp_path / "jobs.py").write_text(JOBS)
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "site_settings")
    done = run_python(DJANGO_WORKER, cwd=tmp_path)
    assert done.stdout == "ContentType\n"
    assert "is ready for jobs" in done.stderr
