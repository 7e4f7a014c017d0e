"""Workers as real processes, on RabbitMQ."""

import json
import os
import re
import signal
import time
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest

from dispatcher.common.values import pack, unpack
from tests.consumers.conftest import in_both_pools, is_running, on_rabbit
from tests.support.waiting import wait_until

JOBS = "tests.consumers.sample_jobs"


@pytest.fixture
def worker(run_command, amqp_url, scheduler):
    return lambda *arguments, **options: run_command(*arguments, "--broker", amqp_url, **options)


@on_rabbit
@in_both_pools
def test_sigterm_finishes_the_running_job(worker, scheduler, folder, pool):
    process = worker(JOBS, "--pool", pool, "--concurrency", 1)
    running, queued = scheduler.send("hold", folder.data), scheduler.send("tally", folder.data)
    # A service manager signals the worker's processes as well as the worker.
    for pid in {process.pid, folder.wait_for_start(running)}:
        os.kill(pid, signal.SIGTERM)
    wait_until(lambda: "waiting for running jobs: 1" in process.log())
    folder.open()
    assert process.wait(30) == 0
    assert scheduler.result(running).outcome == "succeeded"
    assert folder.starts(queued) == []
    wait_until(lambda: scheduler.status().ready == 1)


@on_rabbit
def test_ctrl_c_spares_the_jobs_and_a_second_one_stops_them(worker, scheduler, folder):
    process = worker(JOBS, "--concurrency", 1)
    job = scheduler.send("spawn", {**folder.data, "then": "hang"})
    child = folder.wait_for_start(job)
    subprocess = int((folder.path / "subprocess").read_text())
    os.killpg(process.pid, signal.SIGINT)
    scheduler.report(job, "started")
    wait_until(lambda: "waiting for running jobs" in process.log())
    assert is_running(child)
    assert is_running(subprocess)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(30) == 130
    wait_until(lambda: not is_running(child) and not is_running(subprocess))
    assert scheduler.result(job).error == "the worker was told to stop at once"
    assert "Traceback" not in process.log()


@on_rabbit
def test_nothing_outlives_a_killed_worker(worker, scheduler, folder):
    process = worker(JOBS, "--concurrency", 1)
    child = folder.wait_for_start(scheduler.send("spawn", {**folder.data, "then": "hang"}))
    subprocess = int((folder.path / "subprocess").read_text())
    process.kill()
    wait_until(lambda: not is_running(child) and not is_running(subprocess))


@on_rabbit
def test_a_thawed_worker_does_not_use_a_stale_grant(worker, scheduler, folder):
    process = worker(JOBS, "--pool", "thread")
    job = scheduler.send("tally", folder.data, needs_permit=True, lease=2)
    request = scheduler.report(job, "started")
    process.send_signal(signal.SIGSTOP)
    scheduler.command("grant", request)
    frozen_at = time.monotonic()
    wait_until(lambda: time.monotonic() > frozen_at + 2, what="the lease to pass")
    process.send_signal(signal.SIGCONT)
    scheduler.report(job, "released")
    assert folder.starts(job) == []


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=30) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, ""


@on_rabbit
def test_logs_health_and_metrics(worker, scheduler, folder):
    process = worker(JOBS, "--concurrency", 2, "--log-json", "--monitor-port", 0)
    job = scheduler.send("say", {"text": "hello\x1b[2J"})
    scheduler.result(job)
    scheduler.report(scheduler.send("unknown-" + job.run_id), "unhandled")
    lines = [json.loads(line) for line in process.log().splitlines()]
    [said] = [line for line in lines if line["logger"] == "jobs"]
    assert (said["message"], said["run_id"], said["job"]) == ("hello\x1b[2J", job.run_id, job.job)

    base = re.search(r"http://127.0.0.1:\d+", process.log())[0]
    wait_until(lambda: get(f"{base}/readyz")[0] == 200)
    metrics = get(f"{base}/metrics")[1]
    assert 'dispatcher_worker_runs_total{handler="say",outcome="succeeded"} 1.0' in metrics
    assert 'dispatcher_worker_runs_total{handler="(other)",outcome="unhandled"} 1.0' in metrics
    assert job.run_id not in metrics
    folder.wait_for_start(scheduler.send("hold", folder.data))
    process.terminate()
    wait_until(lambda: get(f"{base}/readyz")[0] == 503)
    assert (get(f"{base}/healthz")[0], get(f"{base}/")[0]) == (200, 404)


TRACED_JOBS = """
import os
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from consumers import handler, on_process_start

@on_process_start
def set_up_tracing():
    trace.set_tracer_provider(TracerProvider())

@handler
async def traced(context):
    context.enqueue("next")
    span = trace.get_current_span()
    return [span.name, f"{span.context.trace_id:032x}", f"{span.parent.span_id:016x}"]
"""


@on_rabbit
def test_a_start_hook_sets_up_tracing_and_the_handler_joins_the_trace(worker, scheduler, tmp_path):
    (tmp_path / "jobs.py").write_text(TRACED_JOBS)
    worker("jobs.py", "--concurrency", 1, cwd=tmp_path)
    trace_id, span_id = "ab" * 16, "cd" * 8
    trace = pack({"traceparent": f"00-{trace_id}-{span_id}-01"})
    report = scheduler.result(scheduler.send("jobs.traced", trace=trace))
    assert unpack(report.result) == ["process tests/job", trace_id, span_id]
    assert trace_id in unpack(report.follow_ups[0].trace)["traceparent"]


@on_rabbit
def test_ready_made_handlers_need_no_module_and_load_only_when_allowed(worker, scheduler):
    worker("--allow-program", "echo", "--concurrency", 1)
    report = scheduler.result(scheduler.send("dispatcher.run_program", {"args": ["echo", "hi"]}))
    assert unpack(report.result) == {"exit_status": 0, "output": "hi\n"}
    assert scheduler.heartbeats[0].handlers == ["dispatcher.run_program"]


def only_line(process):
    assert process.wait(60) == 1
    [line] = process.log().splitlines()
    return line


def test_a_wrong_password_is_fatal_and_not_shown(run_command, amqp_url):
    address = urlsplit(amqp_url).netloc.rpartition("@")[2]
    line = only_line(run_command(JOBS, "--broker", f"amqp://guest:hunter2@{address}/", "-c", 1))
    assert "password" in line
    assert "hunter2" not in line


@in_both_pools
def test_a_failing_start_hook_is_fatal(run_command, amqp_url, tmp_path, pool):
    (tmp_path / "jobs.py").write_text(
        "from consumers import handler, on_process_start\n"
        "handler(lambda: None, name='nothing')\n"
        "@on_process_start\n"
        "def connect(): raise OSError('no database')\n"
    )
    process = run_command("jobs", "--broker", amqp_url, "--pool", pool, "-c", 1, cwd=tmp_path)
    assert "hook connect raised OSError('no database')" in only_line(process)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([JOBS, "--broker", "embedded"], "dispatcher dev"),
        ([JOBS, "--broker", ""], "DISPATCHER_BROKER"),
        ([], "name the modules"),
        (["tests.consumers.scripted_scheduler"], "no handlers in"),
        ([JOBS, "--concurrency", 0], "concurrency is 0"),
        ([JOBS, "--queue", "a b"], "queue 'a b'"),
        (["--allow-program", "no-such-program"], "'no-such-program' is not an executable"),
    ],
)
def test_a_bad_option_gets_one_line(run_command, amqp_url, arguments, words):
    assert words in only_line(run_command("--broker", amqp_url, *arguments))
