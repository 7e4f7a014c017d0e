"""Replacing processes, and stopping in good time."""

import threading
from collections import Counter

import pytest

from consumers import handler
from dispatcher.common.values import unpack
from tests.consumers.conftest import in_every_pool, is_running, on_rabbit
from tests.support.waiting import wait_until

NOTING_LIFE = """
from consumers import lifespan
from tests.consumers.sample_jobs import note

@lifespan
def life():
    yield
    note(FOLDER, "ended")
"""


def test_a_process_is_replaced_after_its_runs_and_none_repeats(
    scheduler, start_worker, folder, write_module
):
    # So many quick jobs queue inside the processes.
    jobs = scheduler.publish(*(scheduler.job("tally", folder.data) for _ in range(250)))
    modules = [write_module(NOTING_LIFE)]
    worker = start_worker(pool="process", concurrency=1, max_runs=100, modules=modules, grace="60s")
    assert {result.outcome for result in scheduler.results(jobs)} == {"succeeded"}
    runs_by_process = Counter(pid for job in jobs for pid in folder.starts(job))
    assert sorted(runs_by_process.values()) == [50, 100, 100]
    worker.stop()
    assert set(map(int, (folder.path / "ended").read_text().split())) == set(runs_by_process)


def test_a_process_is_replaced_once_it_holds_too_much(scheduler, start_worker):
    start_worker(pool="process", concurrency=1, max_memory="120MB")
    jobs = [scheduler.send("grow", {"megabytes": size}) for size in (1, 120, 1)]
    first, second, third = (unpack(result.result) for result in scheduler.results(jobs))
    assert first == second != third
    wait_until(lambda: not is_running(first))


@in_every_pool
def test_a_job_sees_that_its_worker_is_stopping(scheduler, start_worker, folder, pool):
    worker = start_worker(pool=pool, concurrency=1)
    job = scheduler.send("until_stopping", folder.data)
    folder.wait_for_start(job)
    worker.stop()
    assert unpack(scheduler.result(job).result) == [True, False, worker.id]


@pytest.mark.parametrize(
    ("pool", "name"), [("thread", "obey"), ("async", "nap"), ("process", "deaf")]
)
def test_jobs_are_handed_back_after_the_stop_timeout(
    scheduler, start_worker, folder, pool, name, caplog
):
    caplog.set_level("INFO")
    grace = "100ms" if pool == "process" else "60s"
    worker = start_worker(pool=pool, concurrency=1, stop_timeout="50ms", grace=grace)
    job = scheduler.send(name, folder.data)
    folder.wait_for_start(job)
    worker.stop()
    result = scheduler.result(job)
    assert (result.outcome, result.handed_back) == ("crashed", True)
    assert "handed back after" in caplog.text and "crashed" not in caplog.text


def test_a_thread_that_will_not_stop_does_not_keep_the_worker(scheduler, start_worker, folder):
    worker = start_worker(stop_timeout="0s", grace="0s")
    job = scheduler.send("hold", folder.data)
    folder.wait_for_start(job)
    threading.Thread(target=worker.stop).start()
    assert worker.wait(30)
    wait_until(lambda: scheduler.heartbeats[-1].leaving and scheduler.heartbeats[-1].draining)
    assert scheduler.about(job, "result") == []


@on_rabbit
def test_the_stop_timeout_holds_although_a_job_has_left_a_thread_behind(
    scheduler, run_command, amqp_url, folder
):
    options = ("--pool", "async", "--stop-timeout", "0s", "--broker", amqp_url)
    process = run_command("tests.consumers.sample_jobs", *options)
    job = scheduler.send("leave_a_thread", folder.data)
    folder.wait_for_start(job)
    process.terminate()
    assert process.wait(40) == 0
    assert scheduler.result(job).handed_back


def test_a_plain_handler_that_times_out_runs_its_finally(scheduler, start_worker, folder):
    start_worker(pool="process", concurrency=1, grace="2s")
    result = scheduler.result(scheduler.send("tidy", folder.data, timeout=0.05))
    assert result.outcome == "timed_out"
    assert (folder.path / "tidied").exists()
    assert "time.sleep(LONGEST)" in result.traceback


def test_with_no_queue_given_it_serves_those_that_handlers_declare(scheduler, start_worker):
    handler(lambda: None, name="send", queue="mail")
    assert start_worker(queues=["reports"]).queues == ("reports",)
    assert {"default", "mail"} <= set(start_worker().queues)
    assert scheduler.result(scheduler.send("send", queue="mail")).outcome == "succeeded"


VERSION = "from consumers import handler\nhandler(lambda: {!r}, name='version')\n"


@on_rabbit
def test_reload_follows_the_code_through_a_mistake(scheduler, run_command, amqp_url, tmp_path):
    code = tmp_path / "jobs.py"
    code.write_text(VERSION.format("one"))
    process = run_command("jobs", "--reload", "-c", 1, "--broker", amqp_url, cwd=tmp_path)
    assert unpack(scheduler.result(scheduler.send("version")).result) == "one"
    code.write_text("def broken(")
    wait_until(lambda: "waiting for a change" in process.log(), 60)
    assert "SyntaxError" in process.log()
    code.write_text(VERSION.format("the second"))
    assert unpack(scheduler.result(scheduler.send("version")).result) == "the second"
    process.terminate()
    assert process.wait(30) == 0
    assert "Traceback" not in process.log()
