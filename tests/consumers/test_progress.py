"""`context.progress`, from a handler in each pool to the worker's heartbeats."""

from decimal import Decimal

import pytest

from consumers import Context, handler
from consumers.worker.held_tasks import HeldTasks
from consumers.worker.task import Task
from dispatcher import InvalidInput, Progress
from dispatcher.protocol.messages import JobMessage, RunProgress
from dispatcher.testing import ManualScheduler
from tests.support.waiting import wait_until

MODULE = """
import asyncio, os
from consumers import Context, handler

@handler(name="counts")
async def counts(context: Context):
    for name in ("first", "second"):
        for done in range(100_001):
            context.progress(done, 200_000, name + "\\ud800")
        while not os.path.exists(f"{FOLDER}/{name}"):
            await asyncio.sleep(0.01)
"""


@pytest.mark.parametrize("pool", ["thread", "process", "async"])
def test_heartbeats_carry_the_last_values_of_a_tight_loop(
    scheduler, start_worker, write_module, folder, pool
):
    start_worker(pool=pool, concurrency=1, modules=[write_module(MODULE)])
    job = scheduler.send("counts")
    for name in ("first", "second"):
        last = [RunProgress(job.run_id, 1, 100_000, 200_000, name + "\\ud800")]
        wait_until(lambda last=last: any(beat.progress == last for beat in scheduler.heartbeats))
        folder.open(name)
    assert scheduler.result(job).outcome == "succeeded"
    assert len(scheduler.heartbeats) < 1_000


def test_a_crowded_worker_sends_the_progress_of_its_oldest_runs():
    held = HeldTasks()
    for n in range(5_000):
        task = Task(JobMessage(str(n), 1, "j", "h", 0, b"", 1), b"", str(n))
        if n % 2:
            task.note_progress((n, None, None))
        held.add(task)
    assert [each.done for each in held.progress()] == list(range(1, 4_000, 2))


def test_the_test_kit_lists_what_a_run_gave():
    @handler(name="progress.steps")
    def steps(context: Context):
        context.progress(1)
        context.progress(Decimal("1.5"), 3, "x" * 300)

    with ManualScheduler() as kit:
        (run := steps.enqueue()).result()
        assert kit.progress_of(run) == [Progress(1), Progress(1.5, 3, "x" * 200)]


@pytest.mark.parametrize("bad", [-1, float("nan"), float("inf"), 2**64, "3", Decimal("NaN"), [1]])
def test_an_amount_must_be_a_number_that_is_not_negative(bad):
    for name, arguments in (("done", [bad]), ("total", [1, bad])):
        with pytest.raises(InvalidInput, match=f"{name} is .*; give a number, 0 or more"):
            Context().progress(*arguments)
