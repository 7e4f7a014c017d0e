"""Each mistake gets one line and a non-zero exit, shows no password, and changes nothing."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.cli.support import DISPATCHER, objects, out, refusal


def real_refusal(*arguments, program=(DISPATCHER,)):
    """For commands that set up logging and signals, and so need a process of their own."""
    done = subprocess.run([*program, *arguments], capture_output=True, text=True, timeout=90)
    assert done.returncode != 0
    [line] = (done.stdout + done.stderr).splitlines()
    assert "hunter2" not in line
    return line


def with_login(url, login):
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{parts.netloc.rpartition('@')[2]}").geturl()


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://app:hunter2@127.0.0.1/app", "unsupported scheme 'mysql'"),
        ("postgresql:/app:hunter2@127.0.0.1/app", "not a valid URL"),
        ("postgresql://app:hunter2@127.0.0.1:port/app", "not a valid URL"),
        ("no/such/folder/store.db", "no/such/folder"),
        ("schedule.toml", "schedule.toml"),
    ],
)
def test_a_wrong_store(schedule_file, url, cause):
    before = schedule_file.read_text()
    line = refusal("apply", "schedule.toml", "--db", url)
    assert cause in line
    assert "hunter2" not in line
    assert schedule_file.read_text() == before


def test_a_database_that_is_not_listening():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        line = refusal("runs", "--db", f"postgresql://app:hunter2@{address}/app")
    assert address in line
    assert "hunter2" not in line


@pytest.mark.parametrize("command", ["apply", "plan"])
def test_a_wrong_database_login(schedule_file, postgres_url, command):
    line = refusal(command, "schedule.toml", "--db", with_login(postgres_url, "nobody:hunter2"))
    assert "nobody" in line
    assert "hunter2" not in line


def test_a_wrong_or_missing_broker_leaves_no_store():
    assert "amqp://" in real_refusal("run", "--broker", "redis://app:hunter2@127.0.0.1")
    assert "no broker is set" in real_refusal("run")
    assert not Path("dispatcher.db").exists()


@pytest.mark.parametrize(
    "command", [["run", "--db", "new.db"], ["worker", "jobs", "--pool", "thread"]]
)
def test_a_wrong_broker_password(amqp_url, command):
    Path("jobs.py").write_text("from consumers import handler\n@handler\ndef work(): pass\n")
    assert "password" in real_refusal(*command, "--broker", with_login(amqp_url, "guest:hunter2"))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["enqueue", "ops/dumb"], "did you mean 'ops/dump'?"),
        (["fire", "nothing"], "'nothing'"),
        (["enqueue", "echo", "--aftr", "1h"], "--after"),
        (["enqeue", "echo"], "'enqueue'"),
        (["--verbose"], "--verbose"),
        (["enqueue"], "JOB"),
        (["enqueue", "echo", "amqp://app:hunter2@mq"], "amqp://app:***@mq"),
        (["enqueue", "echo", "--after", "5M"], '"5m"'),
        (["enqueue", "echo", "--at", "2040-01-01 09:00"], "has no offset"),
        (["enqueue", "echo", "--at", "01/02/2040"], "ambiguous"),
        (["enqueue", "echo", "--at", "2040-01-01", "--after", "1h"], "not both"),
        (["enqueue", "echo", "--priority", "high"], "'high'"),
        (["enqueue", "echo", "--priority", "999"], "999"),
        (["enqueue", "echo", "--timeout", "soon"], "'soon'"),
        (["enqueue", "echo", "--data", "{password: hunter2}"], "not valid JSON"),
        (["enqueue", "echo", "--data", "[1]"], "give a mapping"),
        (["enqueue", "echo", "--data", "[" * 100_000], "nested too deeply"),
        (["enqueue", "echo", "--data", json.dumps({"big": 2**70})], "big"),
        (["enqueue", "echo", "--data", r'{"text": "\ud800"}'], "not valid Unicode"),
        (["enqueue", "echo", "--data", json.dumps({"text": "x" * 2**20})], "1 MiB"),
        (["runs", "--state", "faild"], "did you mean 'failed'?"),
        (["runs", "--limit", "-1"], "--limit"),
        (["runs", "--since", "teatime"], "'teatime' is not a time"),
        (["runs", "--since", "1h", "--until", "2h"], "swap"),
        (["runs", "nonsense"], "there is no run 'nonsense'"),
        (["cancel"], "either a run, or its key"),
        (["remove", "queue", "echo"], "'queue'"),
        (["apply", "missing.toml"], "cannot read 'missing.toml'"),
    ],
    ids=lambda value: " ".join(value)[:50] if isinstance(value, list) else "",
)
def test_a_mistake_on_the_command_line(engine, arguments, cause):
    line = refusal(*arguments)
    assert cause in line
    assert "hunter2" not in line
    assert len(line) < 300
    assert objects("runs") == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[jobs.b]\nhandler = jobs.b", "not valid TOML: Invalid value (at line 4"),
        ("[jobs.ops/b]", "needs quotes"),
        ('[jobs.b]\nhandler =\u00a0"b"', "invisible character, U+00A0"),
        ('[jobs.b]\nhandler = "b"\nretrys = 3', "did you mean 'retries'?"),
        ('[job.b]\nhandler = "b"', "did you mean 'jobs'?"),
        ('[triggers.t]\njob = "frist"\nevery = "1h"', "'frist'"),
        ('[jobs.b]\nhandler = "b"\ndata = { day = 99999999999999999999 }', "day"),
        (f'[jobs.b]\nhandler = "b"\ndata = {{ text = "{"x" * 2**20}" }}', "1 MiB"),
        ('[triggers.t]\njob = "first"\nat = "01/02/2027"', "ambiguous"),
        ('[triggers.t]\njob = "first"\nat = 2027-01-02T09:00:00', "has no offset"),
        ('[triggers.t]\njob = "first"\ncron = "0 0 30 2 *"', "never fire"),
    ],
    ids=lambda value: value[:40],
)
def test_a_mistake_in_the_file_applies_none_of_it(text, cause):
    out("migrate")
    Path("bad.toml").write_text(f'[jobs.first]\nhandler = "a"\n{text}\n', encoding="utf-8")
    assert cause in refusal("apply", "bad.toml")
    assert objects("jobs") == []


def test_an_unreadable_file_leaves_no_store():
    Path("bad.toml").write_bytes("# größe".encode("latin-1"))
    assert "save the file as UTF-8" in refusal("apply", "bad.toml")
    assert not Path("dispatcher.db").exists()


@pytest.mark.parametrize("name", ["dispatcher", "consumers"])
def test_a_module_with_our_name_is_named(schedule_file, name):
    Path(f"{name}.py").write_text("from consumers import handler\n")
    Path("jobs.py").write_text("from consumers import handler\n")
    assert f"your module {name!r} has the same name" in real_refusal("dev", "schedule.toml", "jobs")


def test_a_module_that_hides_consumers_from_python_is_named():
    Path("consumers.py").write_text("")
    line = real_refusal("runs", program=(sys.executable, "-m", "dispatcher"))
    assert "consumers.py has the same name" in line


def test_listeners_need_a_register_function():
    Path("hooks.py").write_text("")
    line = real_refusal("run", "--broker", "embedded", "--listeners", "hooks")
    assert "define register(scheduler)" in line
