"""Trials of a backlog: what is sent ahead of the workers, and what can still be taken back."""

import signal
import time

from dispatcher.engine.windows import FEW
from tests.faults.handler_logs import busy_share
from tests.faults.rig import SLOTS

HALF_A_SECOND = {"handler": "work", "data": {"seconds": 0.5}}
# The share of their time that slots must work while a backlog waits for them.
BUSY = 0.8


def _queue_with_no_worker(jobs, count):
    jobs.rig.staff(schedulers=1, workers=0)
    jobs.define({"bulk": {"handler": "work"}})
    jobs.enqueue_many("bulk", count)
    jobs.wait_for(lambda: len(jobs.runs("bulk", state="queued")) >= FEW, "runs to be queued")


def _queue_behind_a_worker(jobs):
    jobs.rig.staff(schedulers=2, workers=1)
    jobs.define({"bulk": HALF_A_SECOND, "urgent": {"handler": "work"}})
    jobs.enqueue_many("bulk", 900)
    jobs.wait_for_calls(6 * SLOTS)


def removed_job_never_runs(jobs):
    """The scheduler is stopped at once, so none is there to tell the worker of the cancels."""
    rig = jobs.rig
    _queue_with_no_worker(jobs, 200)
    rig.client.remove_job(jobs.key("bulk"), cancel_runs=True)
    rig.schedulers[0].end(signal.SIGTERM)
    rig.staff(schedulers=0, workers=1)
    jobs.wait_until_drained()
    rig.staff(schedulers=1, workers=1)
    jobs.wait_until_final()
    assert not jobs.calls(), f"{len(jobs.calls())} runs of a removed job ran"
    assert [run.state for run in jobs.runs()] == ["cancelled"] * 200


def cancel_with_no_worker_is_final(jobs):
    _queue_with_no_worker(jobs, 200)
    victim, began = jobs.runs("bulk", state="queued")[0], time.time()
    assert jobs.rig.client.cancel(victim) == "requested"
    jobs.wait_for(lambda: jobs.runs("bulk", state="cancelled"), "the cancel to be final")
    took = time.time() - began
    jobs.rig.staff(schedulers=1, workers=1)
    jobs.wait_until_final()
    assert sorted(call.run_id for call in jobs.calls()) == sorted({*jobs.enqueued} - {victim.id})
    return took


def pause_stops_a_backlog(jobs):
    client = jobs.rig.client
    _queue_behind_a_worker(jobs)
    client.pause(jobs.key("bulk"))
    began = time.time()
    jobs.wait_for(lambda: time.time() - jobs.calls()[-1].began > 4, "the runs to stop")
    calls = jobs.calls()
    assert len(calls) < 200, f"{len(calls)} of 900 runs ran in spite of the pause"
    jobs.hurry()
    client.resume(jobs.key("bulk"))
    jobs.check_each_ran_once()
    return max(0, calls[-1].began - began)


def urgent_run_overtakes_a_backlog(jobs):
    _queue_behind_a_worker(jobs)
    jobs.enqueue("urgent", priority=255)
    began = time.time()
    jobs.wait_for_calls(1, "urgent")
    jobs.hurry()
    jobs.check_each_ran_once()
    place = [call.job for call in jobs.calls()].index("urgent")
    assert place < 200, f"{place} of 900 runs went before the urgent one"
    return jobs.calls("urgent")[0].began - began


def moved_job_leaves_no_copies(jobs):
    rig = jobs.rig
    _queue_with_no_worker(jobs, 50)
    jobs.define({"bulk": {"handler": "work", "queue": "other"}})
    rig.add_worker("--queue", "other")
    jobs.wait_until_final()
    # With no scheduler, nothing can tell the old queue's worker that a copy is stale.
    rig.schedulers[0].end()
    rig.add_worker().wait_until_ready()
    jobs.wait_until_drained()
    jobs.check_each_ran_once()


def window_holds_with_three_schedulers(jobs):
    rig, seconds = jobs.rig, 0.25
    rig.staff(schedulers=3, workers=2)
    jobs.define({"bulk": {"handler": "work", "data": {"seconds": seconds}}})
    jobs.enqueue_many("bulk", 20_000)
    jobs.wait_for_calls(1)
    began, longest = time.time(), 0
    while time.time() < began + 12:
        longest = max(longest, rig.job_queue().message_count)
        time.sleep(0.05)
    # Two runs for each slot, and two seconds of work. Each scheduler must not send its own.
    window = 2 * SLOTS * (2 + 2 / seconds)
    assert 0 < longest <= window, f"the queue held {longest} messages; its window is {window}"
    share = busy_share(jobs.calls(), 2 * SLOTS, began + 1, began + 11)
    assert share > BUSY, f"the slots worked for {share:.0%} of the time"
    jobs.check_none_ran_twice()


def minimal_worker_is_kept_busy(jobs):
    """It has many more slots than a queue with no known worker is sent runs."""
    slots = 5 * FEW
    jobs.rig.staff(schedulers=2, workers=0)
    jobs.define({"bulk": {"handler": "work", "data": {"seconds": 2}}})
    jobs.enqueue_many("bulk", 1000)
    jobs.wait_for(lambda: jobs.runs(state="queued"), "the queue to be declared")
    jobs.rig.add_minimal_worker(slots)
    jobs.wait_for_calls(7 * slots)
    jobs.hurry()
    ended = time.time()
    jobs.check_each_ran_once()
    calls = jobs.calls()
    share = busy_share(calls, slots, calls[0].began + 3, ended)
    assert share > BUSY, f"the slots worked for {share:.0%} of the time"
