"""The commands that stay up, as real processes."""

import json
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest

from tests.cli.support import DISPATCHER, invoke, objects, out
from tests.support.waiting import wait_until

JOBS = """
from pathlib import Path
from consumers import Context, handler

@handler
def tick(context: Context, word: str):
    with open("ran.txt", "a") as file:
        file.write(f"{context.run_id}\\n")
    return [word, context.run_id]

@handler
def held(context: Context):
    print("holding", flush=True)
    while not Path("release").exists():
        context.wait("20ms")
    return "released"
"""
SCHEDULE = """
[jobs.tick]
handler = "jobs.tick"
data = { word = "hello" }

[jobs.held]
handler = "jobs.held"
queue = "slow"

[triggers.often]
job = "tick"
every = "100ms"
count = 20
misfire = "fire_all"
"""
DEV = (DISPATCHER, "dev", "schedule.toml", "jobs")


@pytest.fixture(autouse=True)
def project(folder):
    Path("jobs.py").write_text(JOBS)
    Path("schedule.toml").write_text(SCHEDULE)


@pytest.fixture
def rabbit(amqp_url, namespace, monkeypatch):
    monkeypatch.setenv("DISPATCHER_BROKER", amqp_url)
    monkeypatch.setenv("DISPATCHER_NAMESPACE", namespace)


def get(url):
    try:
        with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(url, timeout=30) as answer:
            return answer.status, answer.read().decode()
    except HTTPError as error:
        with error:
            return error.code, ""


def typed(*arguments):
    return subprocess.check_output([DISPATCHER, *arguments], text=True, timeout=90)


def test_the_four_commands(db_url, rabbit, spawn, monkeypatch):
    monkeypatch.setenv("DISPATCHER_DB", db_url)
    typed("apply", "schedule.toml")
    scheduler = spawn(DISPATCHER, "run")
    workers = [spawn(DISPATCHER, "worker", "jobs", "--concurrency", "1") for _ in range(2)]
    wait_until(lambda: len(objects("runs", "--state", "succeeded")) == 20, 90)
    wait_until(lambda: len(objects("workers")) == 3, 90)
    assert out("workers").count("queues: default") == 2

    runs = [json.loads(line) for line in typed("runs", "--json", "--limit", "0").splitlines()]
    assert len({run["scheduled_for"] for run in runs}) == len(runs) == 20
    assert all(run["result"] == ["hello", run["id"]] for run in runs)
    assert sorted(Path("ran.txt").read_text().split()) == sorted(run["id"] for run in runs)
    for process in (*workers, scheduler):
        assert process.end(signal.SIGTERM) == 0
        assert "Traceback" not in process.output


def test_run_has_listeners_probes_and_json_logs_and_stops_on_ctrl_c(rabbit, spawn):
    Path("hooks.py").write_text(
        "import logging\n"
        "def register(scheduler):\n"
        "    scheduler.listen(lambda event: logging.info('heard %s', event.kind), 'scheduler')\n"
    )
    options = ["--db", "dispatcher.db", "--listeners", "hooks", "--monitor-port", "0", "--log-json"]
    run = spawn(DISPATCHER, "run", *options).wait_for("heard scheduler.started")
    [address] = re.findall(r"http://127.0.0.1:\d+", run.output)
    wait_until(lambda: get(f"{address}/readyz")[0] == 200)
    assert get(f"{address}/healthz")[0] == 200
    assert "dispatcher_" in get(f"{address}/metrics")[1]
    assert run.end(signal.SIGINT) == 0
    messages = [json.loads(line)["message"] for line in run.output.splitlines()]
    assert messages[-2:] == ["heard scheduler.shutdown", "scheduler stopped"]
    assert objects("workers") == []


def test_run_is_live_but_not_ready_without_its_broker(spawn):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"amqp://app:hunter2@127.0.0.1:{unused.getsockname()[1]}"
        run = spawn(DISPATCHER, "run", "--db", "new.db", "--broker", url, "--monitor-port", "0")
        [address] = re.findall(r"http://127.0.0.1:\d+", run.wait_for("scheduler started").output)
        assert (get(f"{address}/healthz")[0], get(f"{address}/readyz")[0]) == (200, 503)
        assert run.end(signal.SIGTERM) == 0
    assert "hunter2" not in run.output


def test_a_dying_service_ends_the_process(spawn):
    Path("sabotage.py").write_text(
        "from dispatcher.engine.services.prune_history import PruneHistory\n"
        "def register(scheduler):\n"
        "    PruneHistory.step = lambda self: 1 / 0\n"
    )
    run = spawn(
        DISPATCHER, "run", "--db", "new.db", "--broker", "embedded", "--listeners", "sabotage"
    )
    assert run.end() == 1
    assert run.output.splitlines()[-1].startswith(
        "error: the scheduler stopped, as 'prune_history' died"
    )


def test_dev_serves_the_dashboard_and_answers_those_who_wait(spawn):
    dev = spawn(*DEV, "--port", "0").wait_for("scheduler started")
    [link] = re.findall(r"Dashboard: (\S+)", dev.output)
    status, page = get(link)
    assert status == 200
    assert "often" in page
    assert json.loads(out("enqueue", "tick", "--data", '{"word": "hi"}', "--wait"))[0] == "hi"
    assert objects("fire", "tick", "--wait")[0]["state"] == "succeeded"
    unfit = invoke("fire", "tick", "--data", '{"colour": 1}', "--wait")
    assert unfit.exit_code == 1
    assert "colour" in unfit.stderr
    assert dev.end(signal.SIGINT) == 0


def test_dev_never_prints_a_token_that_it_was_given(spawn, monkeypatch):
    monkeypatch.setenv("DISPATCHER_WEB_TOKEN", "a-token-for-these-tests")
    dev = spawn(*DEV, "--port", "0").wait_for("scheduler started")
    assert "Dashboard: http" in dev.output
    assert "a-token-for-these-tests" not in dev.output


@pytest.mark.parametrize("has_broker", [False, True])
def test_dev_finishes_running_jobs_before_it_stops(has_broker, request, spawn):
    if has_broker:
        request.getfixturevalue("rabbit")
    dev = spawn(*DEV, "--no-web").wait_for("scheduler started")
    run_id = out("fire", "held").strip()
    dev.wait_for("holding").process.terminate()
    dev.wait_for("stopping")
    Path("release").touch()
    assert dev.end() == 0
    assert objects("runs", run_id)[0]["result"] == "released"
    assert "Dashboard" not in dev.output


def test_dev_goes_on_without_the_web_extra_and_a_second_signal_stops_it_at_once(spawn):
    program = "import sys; sys.modules['fastapi'] = None; from dispatcher.cli import main; main()"
    dev = spawn(sys.executable, "-c", program, *DEV[1:]).wait_for("scheduler started")
    assert dev.output.count("install Dispatcher with its `web` extra") == 1
    out("fire", "held")
    dev.wait_for("holding").process.terminate()
    assert dev.wait_for("stopping").end(signal.SIGINT) == 128 + signal.SIGINT
