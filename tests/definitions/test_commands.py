"""`dev`, `plan` and `jobs` with modules that declare their own jobs."""

import re
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.cli.support import DISPATCHER, Background, out, refusal

MODULE = """
from consumers import handler

@handler(every="200ms", queue="chores", retries=2)
def tidy():
    print("tidied", flush=True)
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("shop.py").write_text(MODULE)


def plan(*arguments):
    return subprocess.check_output([DISPATCHER, "plan", *arguments], text=True)


def test_dev_needs_no_file_and_plan_shows_what_an_edit_would_change(tmp_path):
    Path("other.toml").write_text('[jobs.report]\nhandler = "reports.make"')
    out("apply", "other.toml")
    with closing(Background([DISPATCHER, "dev", "shop", "--no-web"], tmp_path / "log")) as dev:
        assert dev.wait_for("tidied").end(signal.SIGINT) == 0
    assert "added trigger shop.tidy" in dev.output
    assert "job 'report' needs the handler 'reports.make'" in dev.output
    assert "queue=chores retries=2 (decorator)" in out("jobs")

    Path("shop.py").write_text(MODULE.replace("200ms", "1h").replace("=2", "=3, on_success='x'"))
    Path("shop.toml").write_text('[jobs."shop.tidy"]\nhandler = "shop.tidy"\nqueue = "slow"')
    planned = plan("shop.toml", "shop.py")
    for line in ("retries: 2 -> 3 (decorator)", "-> slow (file)", "every: 200ms -> 1h", "job 'x'"):
        assert line in planned.replace('"', "")
    assert "retries=2" in out("jobs")


def test_simulate_counts_a_modules_fires():
    period = ["--from", "2027-01-01T00:00:00", "--to", "2027-01-01T00:01:00"]
    printed = subprocess.check_output([DISPATCHER, "simulate", "shop", *period], text=True)
    assert re.search(r"shop\.tidy +30[01] ", printed)


def test_prune_needs_a_file():
    assert "--prune is for a schedule file" in refusal("plan", "shop", "--prune")


def test_under_dev_a_plain_handler_is_enqueued_by_key_and_enqueues_another(tmp_path):
    Path("shop.py").write_text(
        MODULE + "@handler\ndef inner(): print('inner ran', flush=True)\n"
        "@handler\ndef outer(): inner.enqueue()\n"
    )
    with closing(Background([DISPATCHER, "dev", "shop", "--no-web"], tmp_path / "log")) as dev:
        dev.wait_for("tidied")
        assert "did you mean 'shop.outer'" in refusal("enqueue", "outer")
        out("enqueue", "shop.outer")
        assert dev.wait_for("inner ran").end(signal.SIGINT) == 0
