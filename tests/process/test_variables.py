"""Options from environment variables, and secrets from files."""

import os
import subprocess
import sys

import pytest
import typer

from dispatcher import Scheduler
from dispatcher.cli.app import app
from tests.cli.support import out, refusal


def parsed(name, *arguments):
    command = typer.main.get_command(app).commands[name]
    return command.make_context(name, list(arguments)).params


@pytest.mark.parametrize("name", ["run", "worker", "web", "dev"])
def test_every_option_of_a_long_running_command_has_a_variable(name):
    parameters = typer.main.get_command(app).commands[name].params
    assert [each.name for each in parameters if "DISPATCHER_" not in str(each.envvar)] == []


def test_an_option_wins_over_its_commands_variable_and_that_over_a_shared_one(monkeypatch):
    monkeypatch.setenv("DISPATCHER_LOG_LEVEL", "error")
    monkeypatch.setenv("DISPATCHER_WORKER_LOG_LEVEL", "debug")
    assert parsed("run")["log_level"] == "error"
    assert parsed("worker")["log_level"] == "debug"
    assert parsed("worker", "--log-level", "warning")["log_level"] == "warning"


def test_lists_flags_numbers_and_arguments(monkeypatch):
    values = {"QUEUE": "mail, video\nbulk", "MODULES": "a b", "CONCURRENCY": " 3\n", "MAX_RUNS": ""}
    for name, value in (values | {"RELOAD": "false", "LOG_JSON": "1"}).items():
        monkeypatch.setenv(f"DISPATCHER_WORKER_{name}", value)
    got = parsed("worker")
    assert (list(got["queue"]), list(got["modules"])) == (["mail", "video", "bulk"], ["a", "b"])
    assert (got["concurrency"], got["max_runs"]) == (3, None)
    assert (got["reload"], got["log_json"]) == (False, True)
    monkeypatch.setenv("DISPATCHER_WORKER_CONCURRENCY", "many")
    assert "DISPATCHER_WORKER_CONCURRENCY" in refusal("worker")


def test_what_kubernetes_sets_for_a_service_is_not_a_port(monkeypatch):
    monkeypatch.setenv("DISPATCHER_WEB_PORT", "tcp://192.0.2.1:80")
    assert parsed("web")["port"] == 8080


def test_no_variable_turns_on_what_discards_work(monkeypatch):
    for name in ("DISPATCHER_PRUNE", "DISPATCHER_APPLY_PRUNE"):
        monkeypatch.setenv(name, "1")
    assert parsed("apply", "schedule.toml")["prune"] is False


def test_a_secret_comes_from_a_file_as_editors_save_it(tmp_path, monkeypatch):
    with Scheduler(tmp_path / "shop.db") as scheduler:
        scheduler.add_job("report", "jobs.report")
    (tmp_path / "db").write_text(f"{tmp_path / 'shop.db'}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("DISPATCHER_DB_FILE", str(tmp_path / "db"))
    assert "jobs.report" in out("jobs")
    assert out("token", "list", "--json") == ""
    monkeypatch.setenv("DISPATCHER_DB", "other.db")
    assert "both set" in refusal("jobs")


def test_a_file_that_cannot_serve_is_refused_and_no_secret_is_shown(tmp_path, monkeypatch):
    for content, problem in [(b"\n", "empty"), (b"\xff\xfe", "UTF-8"), (b"x" * 70_000, "64 KiB")]:
        (tmp_path / "db").write_bytes(content)
        monkeypatch.setenv("DISPATCHER_DB_FILE", str(tmp_path / "db"))
        assert problem in refusal("jobs")
    monkeypatch.setenv("DISPATCHER_DB_FILE", "postgresql://app:hunter2@db/app")
    line = refusal("jobs")
    assert "DISPATCHER_DB_FILE" in line and "hunter2" not in line


def test_python_m_consumers_reads_them_too(tmp_path):
    variables = os.environ | {"DISPATCHER_BROKER_FILE": str(tmp_path / "missing")}
    command = [sys.executable, "-m", "consumers", "jobs"]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=90)
    [line] = done.stderr.splitlines()
    assert done.returncode == 1 and line.startswith("error: DISPATCHER_BROKER_FILE names")


def test_an_application_reads_its_store_from_a_file_too(tmp_path, monkeypatch):
    (tmp_path / "db").write_text(f"{tmp_path / 'shop.db'}\n")
    monkeypatch.setenv("DISPATCHER_DB_FILE", str(tmp_path / "db"))
    with Scheduler():
        assert (tmp_path / "shop.db").exists()
