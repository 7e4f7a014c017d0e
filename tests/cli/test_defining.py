"""apply, plan, remove, migrate and the listings of what they define."""

import os
import pty
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.main import get_command

from dispatcher.cli.app import app
from tests.cli.support import DISPATCHER, invoke, objects, out, refusal


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def keys(listing):
    return [each["key"] for each in objects(listing)]


def test_apply_says_what_it_did_and_then_that_nothing_is_left(schedule_file, db_url):
    first = out("apply", "schedule.toml", "--db", db_url)
    assert "added trigger ops/nightly\n    At 23:30, on Monday to Friday" in first
    assert first.endswith("Applied: 5 added.\n")
    assert out("apply", "schedule.toml", "--db", db_url) == "Applied: no changes, 5 unchanged.\n"
    assert not Path("dispatcher.db").exists()


def test_the_store_is_the_option_then_the_variable_then_the_file_here(schedule_file, monkeypatch):
    out("apply", "schedule.toml")
    monkeypatch.setenv("DISPATCHER_DB", "variable.db")
    out("apply", "schedule.toml")
    out("apply", "schedule.toml", "--db", "option.db")
    made = sorted(path.name for path in Path().glob("*.db"))
    assert made == ["dispatcher.db", "option.db", "variable.db"]


def test_apply_warns_of_what_may_surprise(schedule_file):
    edit(schedule_file, "0 30 23 ? * MON-FRI", "30 2 * * *")
    assert "note: Daylight saving" in out("apply", "schedule.toml")


def test_apply_removes_only_with_prune(schedule_file):
    out("apply", "schedule.toml")
    edit(schedule_file, '[jobs.broken]\nhandler = "cli.fail"', "")
    out("apply", "schedule.toml")
    assert "broken" in keys("jobs")
    [change] = objects("apply", "schedule.toml", "--prune")
    assert (change["action"], change["key"]) == ("removed", "broken")
    assert keys("jobs") == ["echo", "ops/dump"]


def test_an_emptied_file_prunes_nothing(schedule_file):
    out("apply", "schedule.toml")
    schedule_file.write_text("")
    assert "defines nothing" in refusal("apply", "schedule.toml", "--prune")
    assert len(keys("jobs")) == 3


def test_a_big_file_shows_progress_on_a_terminal_and_lists_every_page():
    names = [f"trigger-{number:04}" for number in range(2100)]
    entry = '[triggers.{}]\njob = "a"\nevery = "1h"\n# {}\n'
    entries = "".join(entry.format(name, "-" * 80) for name in names)
    Path("big.toml").write_text(f'[jobs.a]\nhandler = "a"\n{entries}')
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(
        [DISPATCHER, "apply", "big.toml"], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as process:
        os.close(terminal)
        seen = b""
        with suppress(OSError), open(screen, "rb", buffering=0) as reader:
            while chunk := reader.read(4096):
                seen += chunk
        summary = process.stdout.read().decode()
    assert b"Applying" in seen
    assert "2,061 more changes" in summary
    assert keys("triggers") == names


def test_plan_with_no_store_creates_nothing(schedule_file, folder):
    text = out("plan", "schedule.toml")
    assert "add trigger ops/nightly" in text
    assert text.count(" 23:30:00 E") == 3
    assert list(folder.iterdir()) == [folder / "schedule.toml"]


def test_plan_leaves_an_empty_postgres_empty(schedule_file, postgres_url):
    assert "Plan: 5 to add." in out("plan", "schedule.toml", "--db", postgres_url)
    assert "there is no store" in refusal("jobs", "--db", postgres_url)


def test_plan_shows_before_and_after_and_changes_nothing(schedule_file):
    out("apply", "schedule.toml")
    edit(schedule_file, "30 23", "15 22")
    text = out("plan", "schedule.toml")
    assert 'cron: "0 30 23 ? * MON-FRI" -> "0 15 22 ? * MON-FRI"' in text
    before, after = text.split("before:")[1].split("after:")
    assert (before.count("23:30:00"), after.count("22:15:00")) == (3, 3)
    assert objects("plan", "schedule.toml")[0]["action"] == "changed"
    assert objects("triggers")[0]["schedule"]["cron"] == "0 30 23 ? * MON-FRI"


def test_a_changed_secret_is_not_shown(schedule_file):
    edit(schedule_file, 'value = "dumped"', 'password = "hunter2"')
    out("apply", "schedule.toml")
    edit(schedule_file, "hunter2", "hunter3")
    text = out("plan", "schedule.toml") + out("apply", "schedule.toml")
    assert "hidden part" in text
    assert "hunter" not in text


def test_listings(engine):
    assert out("jobs").splitlines() == [
        "JOB       HANDLER   STATE   OPTIONS",
        "broken    cli.fail  active",
        "echo      cli.echo  active",
        "ops/dump  cli.echo  active  tags=nightly retries=2 (file)",
    ]
    assert [job["key"] for job in objects("jobs", "tag:nightly")] == ["ops/dump"]
    assert "ops/nightly  active  2026-03-03 04:30:00  At 23:30" in out("triggers")
    assert "2026-03-02 23:30:00" in out("triggers", "--timezone", "america/new_york")
    assert objects("triggers", "--job", "echo") == []
    assert objects("triggers", "ops/*")[0]["next_fire_at"] == "2026-03-03T04:30:00Z"
    assert "us        Leaves out" in out("calendars")
    assert objects("calendars")[0]["calendar"] == {"holidays": "US"}


def test_remove(engine):
    assert "ops/nightly" in refusal("remove", "calendar", "us")
    assert out("remove", "Trigger", "ops/*") == "removed trigger ops/nightly\n"
    assert out("remove", "calendar", "us") == "removed calendar us\n"
    assert objects("remove", "job", "echo")[0]["action"] == "removed"
    assert keys("jobs") == ["broken", "ops/dump"]


def test_migrate_creates_a_store_and_then_has_nothing_to_do(db_url):
    assert out("migrate", "--db", db_url).startswith("Created the store")
    assert "is up to date" in out("migrate", "--db", db_url)
    [report] = objects("migrate", "--db", db_url)
    assert report["before"] == report["after"] >= 1
    assert invoke("runs", "--db", db_url).stderr == "No runs yet.\n"


@pytest.mark.parametrize(
    "line",
    [
        *("jobs", "triggers", "calendars", "workers", "runs", "next a", "enqueue a", "fire a"),
        *("pause a", "resume a", "cancel a", "move a --after 1h", "retry a", "remove job a"),
        "backfill a --from 2026-01-01 --to 2026-01-02",
    ],
)
def test_other_commands_create_no_store(line, folder):
    assert "there is no store" in refusal(*line.split())
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("name", get_command(app).commands)
def test_every_help_has_an_example(name):
    assert f"dispatcher {name}" in out(name, "--help").partition("Example")[2]


def test_no_arguments_show_the_help():
    assert out() == out("--help")


def test_the_module_is_the_command_and_starts_without_the_slow_libraries():
    command = [sys.executable, "-X", "importtime", "-m", "dispatcher", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"dispatcher {version('dispatcher-mq')}\n"
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"alembic", "fastapi", "holidays", "icalendar", "pika", "psycopg"}
