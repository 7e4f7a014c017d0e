"""Cancels, timeouts and crashes."""

import os
import signal
from dataclasses import replace

import pytest

from consumers.worker import coordinator, subscriptions
from dispatcher.common.values import unpack
from dispatcher.protocol.messages import Command
from tests.consumers.conftest import in_every_pool, is_running, on_both_brokers
from tests.support.in_process import delete_queue
from tests.support.waiting import wait_until


@on_both_brokers
def test_a_run_cancelled_while_no_worker_was_up_never_starts(
    scheduler, start_worker, folder, monkeypatch
):
    monkeypatch.setattr(subscriptions, "WELCOME_SECONDS", 60)
    job = scheduler.send("tally", folder.data)
    scheduler.greeting = [Command("stop", job.run_id, 1), Command("welcome")]
    start_worker()
    result = scheduler.result(job)
    assert (result.outcome, result.started_at, folder.starts(job)) == ("cancelled", None, [])
    scheduler.publish(replace(job, attempt=2))
    folder.wait_for_start(job)


def test_a_worker_starts_without_a_welcome(scheduler, start_worker, monkeypatch):
    monkeypatch.setattr(subscriptions, "WELCOME_SECONDS", 0.1)
    scheduler.greeting = None
    start_worker()
    scheduler.round_trip()


def test_a_worker_does_not_wait_for_a_welcome_that_nobody_can_send(
    scheduler, start_worker, monkeypatch
):
    monkeypatch.setattr(subscriptions, "WELCOME_SECONDS", 600)
    delete_queue(scheduler.broker, scheduler.reply_to)
    assert start_worker().is_ready


@in_every_pool
@pytest.mark.parametrize("name", ["obey", "nap"])
def test_a_handler_that_listens_is_cancelled_or_timed_out(
    scheduler, start_worker, folder, pool, name
):
    start_worker(pool=pool, concurrency=1, grace="60s")
    job = scheduler.send(name, folder.data)
    folder.wait_for_start(job)
    scheduler.command("stop", job)
    assert scheduler.result(job).outcome == "cancelled"
    result = scheduler.result(scheduler.send(name, folder.data, timeout=0.1))
    assert (result.outcome, result.error) == ("timed_out", "timed out after 100ms")
    scheduler.round_trip()


def test_a_stop_for_another_delivery_is_ignored(scheduler, start_worker, folder):
    start_worker()
    job = scheduler.send("obey", folder.data)
    started = scheduler.report(job, "started")
    scheduler.command("stop", replace(started, delivery="another-workers"))
    scheduler.round_trip()
    assert scheduler.story(job) == ["started"]
    scheduler.command("stop", started)
    assert scheduler.result(job).outcome == "cancelled"


def test_a_thread_keeps_its_place_until_its_handler_really_ends(scheduler, start_worker, folder):
    start_worker(grace="0s")
    late = scheduler.send("hold", folder.data, timeout=0.05)
    deaf = scheduler.send("hold", folder.data)
    folder.wait_for_start(deaf)
    scheduler.command("stop", deaf)
    scheduler.report(late, "started")
    assert scheduler.about(late, "result") == scheduler.about(deaf, "result") == []
    folder.open()
    assert scheduler.result(late).outcome == "timed_out"
    assert unpack(scheduler.result(deaf).result) == "done", "it did all its work"


def test_a_job_waiting_for_a_slot_is_cancelled_at_once(
    scheduler, start_worker, folder, monkeypatch
):
    monkeypatch.setattr(coordinator, "GIVE_BACK_AFTER_SECONDS", 60)
    monkeypatch.setattr(coordinator, "ANNOUNCE_AFTER_SECONDS", 60)
    start_worker(concurrency=1, queues=["default", "other"])
    folder.wait_for_start(scheduler.send("hold", folder.data))
    job = scheduler.send("tally", folder.data, queue="other")
    scheduler.command("stop", job)
    assert scheduler.result(job).outcome == "cancelled"
    assert folder.starts(job) == []


@pytest.mark.parametrize(("then", "grace"), [("obey", "60s"), ("hang", "100ms")])
def test_a_stopped_process_takes_its_subprocesses_with_it(
    scheduler, start_worker, folder, then, grace
):
    start_worker(pool="process", grace=grace)
    neighbour = scheduler.send("hold", folder.data)
    job = scheduler.send("spawn", {**folder.data, "then": then})
    child = folder.wait_for_start(job)
    scheduler.command("stop", job)
    assert scheduler.result(job).outcome == "cancelled"
    subprocess = int((folder.path / "subprocess").read_text())
    wait_until(lambda: not is_running(child) and not is_running(subprocess))
    scheduler.round_trip()
    folder.open()
    assert scheduler.result(neighbour).outcome == "succeeded"


def test_a_process_that_ignores_its_timeout_is_killed(scheduler, start_worker, folder):
    start_worker(pool="process", concurrency=1, grace="100ms")
    job = scheduler.send("deaf", folder.data, timeout=0.1)
    result = scheduler.result(job)
    assert result.outcome == "timed_out"
    assert result.error == "timed out after 100ms; the handler's process was killed by SIGKILL"
    scheduler.round_trip()


def test_a_crash_costs_only_the_job_that_caused_it(scheduler, start_worker, folder):
    jobs = [scheduler.job("tally", folder.data) for _ in range(400)]
    exits, is_killed = (scheduler.job("crash", {"how": how}) for how in ("exit", "kill"))
    scheduler.publish(*jobs[:200], exits, *jobs[200:300], is_killed, *jobs[300:])
    start_worker(pool="process")
    assert {result.outcome for result in scheduler.results(jobs)} == {"succeeded"}
    assert [len(folder.starts(job)) for job in jobs] == [1] * 400
    assert [(each.outcome, each.error) for each in scheduler.results([exits, is_killed])] == [
        ("crashed", "the handler's process exited with status 3"),
        ("crashed", "the handler's process was killed by SIGKILL"),
    ]


def test_an_idle_process_that_dies_is_replaced_and_blames_no_job(scheduler, start_worker):
    start_worker(pool="process", concurrency=1)
    first = unpack(scheduler.result(scheduler.send("pid")).result)
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not is_running(first))
    assert unpack(scheduler.result(scheduler.send("pid")).result) != first
