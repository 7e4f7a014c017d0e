"""`dispatcher why` and `dispatcher doctor`."""

import json

from dispatcher import Scheduler
from tests.cli.support import invoke, out
from tests.diagnosis import handlers
from tests.diagnosis.support import late_success
from tests.support.waiting import wait_until


def test_why_in_words_and_as_json(sqlite_url):
    message = "\x1b[2J[bold] at postgresql://app:hunter2@db/app"
    with Scheduler(sqlite_url, "embedded") as scheduler:
        scheduler.start()
        run = scheduler.enqueue(handlers.fail, {"message": message})
        wait_until(lambda: run.record().state == "failed")
    result = invoke("why", "diagnosis.fail", "--db", sqlite_url)
    assert result.exit_code == 0
    assert result.output.endswith(f"`dispatcher retry {run.id}`.\n")
    assert "[bold]" in result.output
    assert "\x1b" not in result.output and "hunter2" not in result.output
    told = json.loads(invoke("why", run.id, "--db", sqlite_url, "--json").output)
    assert (told["outcome"], told["run_id"], told["job"]) == ("failed", run.id, "diagnosis.fail")

    result = invoke("why", "diagnosis.fail", "--at", "teatime", "--db", sqlite_url)
    assert (result.exit_code, result.output.count("\n")) == (1, 1)
    assert "'teatime' is not a time" in result.output


def test_doctor_exits_with_one_only_on_a_problem(sqlite_url):
    result = invoke("doctor", "--db", sqlite_url)
    assert (result.exit_code, result.output.split()[:2]) == (1, ["PROBLEM", "store"])
    with Scheduler(sqlite_url, "embedded") as scheduler:
        scheduler.start()
        wait_until(lambda: invoke("doctor", "--db", sqlite_url).exit_code == 0)
    result = invoke("doctor", "--db", sqlite_url, "--json")
    findings = [json.loads(line) for line in result.output.splitlines()]
    assert result.exit_code == 1
    assert [each["check"] for each in findings if each["level"] == "problem"] == ["schedulers"]


def test_a_late_success_and_a_pending_run_are_shown():
    cluster, run = late_success("dispatcher.db", recover=False)
    cluster.api.enqueue("j")
    assert "but then reported success" in out("runs", run.id)
    assert "in the store, for queue default" in out("runs")
