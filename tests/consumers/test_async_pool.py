"""Many coroutines on one loop."""

import asyncio
import threading

import pytest

from consumers import event_loop, handler
from consumers.pools import coroutines
from consumers.worker import Worker, coordinator, held_tasks
from consumers.worker.due_checks import DueChecks
from consumers.worker.task import Task
from dispatcher.common.errors import InvalidInput
from tests.consumers.conftest import on_both_brokers
from tests.support.waiting import wait_until


@pytest.fixture
def gate():
    """Holds the runs of the handlers "pass" and "block" until it is set."""
    gate = threading.Event()
    gate.inside, gate.most = 0, 0

    @handler(name="pass")
    async def pass_through():
        gate.inside += 1
        gate.most = max(gate.most, gate.inside)
        while not gate.is_set():
            await asyncio.sleep(0.2)
        await asyncio.sleep(0.001)
        gate.inside -= 1

    async def blocking_step():
        gate.wait(60)

    @handler(name="block")
    async def block():
        await asyncio.create_task(blocking_step())

    yield gate
    gate.set()


@on_both_brokers
def test_it_runs_as_many_at_once_as_it_may_and_no_more(scheduler, start_worker, gate):
    jobs = scheduler.publish(*(scheduler.job("pass") for _ in range(2500)))
    start_worker(pool="async", concurrency=1000)
    wait_until(lambda: gate.inside == 1000, 60)
    gate.set()
    assert {result.outcome for result in scheduler.results(jobs)} == {"succeeded"}
    assert gate.most == 1000


def test_a_crowded_worker_waits_longer_to_report_starts(scheduler, start_worker, gate, monkeypatch):
    monkeypatch.setattr(coordinator, "ANNOUNCE_AFTER_SECONDS", 0.01)
    monkeypatch.setattr(coordinator, "ANNOUNCED_PER_SECOND", 0.001)
    monkeypatch.setattr(coordinator, "LATEST_ANNOUNCE_SECONDS", 600)
    start_worker(pool="async")
    crowd, late = scheduler.send("pass"), scheduler.send("pass", timeout=0.8)
    assert scheduler.result(late).outcome == "timed_out"
    gate.set()
    scheduler.result(crowd)
    assert scheduler.story(crowd) == ["succeeded"]


def test_plain_handlers_take_turns_on_threads_and_hold_up_no_coroutine(
    scheduler, start_worker, folder, gate, monkeypatch
):
    monkeypatch.setattr(coroutines, "MOST_THREADS", 2)
    gate.set()
    start_worker(pool="async", concurrency=10)
    first, second, third, cancelled = (scheduler.send("hold", folder.data) for _ in range(4))
    scheduler.report(second, "started")
    assert scheduler.result(scheduler.send("pass")).outcome == "succeeded"
    scheduler.command("stop", cancelled)
    assert scheduler.result(cancelled).outcome == "cancelled"
    assert folder.starts(third) == []
    folder.open()
    assert {each.outcome for each in scheduler.results([first, second, third])} == {"succeeded"}
    assert folder.starts(cancelled) == []


def test_a_blocked_loop_is_named_and_costs_no_lease(
    scheduler, start_worker, gate, caplog, monkeypatch
):
    monkeypatch.setattr(event_loop, "BLOCKED_SECONDS", 0.2)
    worker = start_worker(pool="async", concurrency=10)
    job = scheduler.send("block", lease=1)
    [line] = wait_until(lambda: [each for each in caplog.records if "blocked" in each.message])
    assert line.message.startswith(f"[{line.job} {line.run_id}] block has blocked the event loop")
    assert "blocking_step" in line.message
    assert line.run_id == job.run_id
    gauges = {each.name: each.samples for each in worker.stats.collect()}
    assert gauges["dispatcher_worker_loop_lag_seconds"][0].value >= 0.2
    scheduler.heartbeats.clear()
    wait_until(lambda: [held.run_id for beat in scheduler.heartbeats for held in beat.held])
    # Another worker could now take this one.
    other = scheduler.send("pass")
    scheduler.report(other, "returned")
    gate.set()
    assert {result.outcome for result in scheduler.results([job, other])} == {"succeeded"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pool": "async", "concurrency": 50_001}, "1 to 50000"),
        ({"pool": "thread", "concurrency": 501}, "--pool async"),
        ({"pool": "async", "max_runs": 5}, "use --pool process"),
        ({"max_runs": 0}, "1 or more"),
        ({"max_memory": "500"}, "such as 500MB"),
        ({"stop_timeout": "soon"}, "--stop-timeout"),
    ],
)
def test_bad_options_name_their_fix(scheduler, options, words):
    with pytest.raises(InvalidInput, match=words):
        Worker(scheduler.broker, scheduler.namespace, **options)


def test_a_tick_meets_only_the_tasks_that_are_due():
    checks = DueChecks()
    soon, ended, late, past = (Task(None, b"", str(number)) for number in range(4))
    for task, at in ((soon, 1000.5), (ended, 1000.5), (late, 90_000)):
        checks.add(task, at)
    checks.remove(ended)
    assert checks.take_due(1000) == []
    checks.add(past, 5)
    assert checks.take_due(1000.1) == [past]
    assert checks.take_due(1001) == [soon]
    assert checks.take_due(100_000) == [late]


def test_a_heartbeat_that_cannot_list_everything_lists_what_was_announced(scheduler, monkeypatch):
    monkeypatch.setattr(held_tasks, "MAX_ENTRIES", 2)
    held = held_tasks.HeldTasks()
    for name in "abcd":
        held.add(Task(scheduler.job("echo"), b"", name, has_announced=name in "bd"))
    assert [each.delivery for each in held.snapshot()[0]] == ["b", "d"]
