"""Trials of workers that lack a handler, are replaced, are killed by a job, or stall in one."""

import signal
import time
from datetime import UTC, datetime

from tests.faults.handler_logs import busy_share


def worker_without_the_handler_slows_nothing(jobs):
    rig, slots = jobs.rig, 2
    rig.add_worker(slots=slots)
    rig.add_worker(module="tests.support.sample_handlers")
    rig.staff(schedulers=1, workers=2)
    jobs.wait_for(lambda: len(rig.client.workers()) == 3, "both workers to be listed")
    jobs.define({"bulk": {"handler": "work", "data": {"seconds": 2}}})
    jobs.enqueue_many("bulk", 16)
    given_back = jobs.wait_for(
        lambda: [run for run in jobs.runs(state="waiting") if run.reason == "no_handler"],
        "the worker without the handler to give a run back",
    )
    explanation = str(rig.client.why(given_back[0]))
    jobs.check_each_ran_once()
    calls = jobs.calls()
    share = busy_share(calls, slots, calls[0].began, calls[-1].began)
    assert share > 0.75, f"the slots with the handler worked for {share:.0%} of the time"
    assert "No worker" not in explanation, explanation


def deploys_cost_a_long_job_nothing(jobs):
    """Each deploy asks the worker to stop, and kills it when the job goes on."""
    rig, deploys = jobs.rig, 3
    rig.staff(schedulers=1, workers=1)
    jobs.define({"long": {"handler": "last", "data": {"until": "finish"}, "retries": 10}})
    run = jobs.enqueue("long")
    for count in range(1, deploys + 1):
        jobs.wait_for_calls(count)
        jobs.wait_for(lambda: run.record().state == "running", "the job to be running")
        _stop_and_then_kill(jobs, rig.workers[0])
        rig.add_worker()
    jobs.wait_for(lambda: len(jobs.calls()) > deploys or run.record().finished_at, "the next call")
    (jobs.folder / "finish").touch()
    jobs.wait_until_final()
    assert run.record().state == "succeeded", run.record()
    assert [call.ended for call in jobs.calls()] == [False] * deploys + [True]


def _stop_and_then_kill(jobs, worker):
    worker.signal(signal.SIGTERM)
    jobs.wait_for(lambda: not worker.is_ready(), "the worker to begin to stop")
    asked_at = datetime.now(UTC)
    jobs.wait_for(
        lambda: any(
            node.pid == worker.pid and node.heartbeat_at > asked_at
            for node in jobs.rig.client.workers()
        ),
        "its next heartbeat",
    )
    worker.end()


def only_the_job_that_kills_workers_fails(jobs):
    rig = jobs.rig
    rig.staff(schedulers=1, workers=0)
    jobs.define(
        {
            "culprit": {"handler": "kill_worker", "data": {"after": 2}},
            "neighbour": {"handler": "work", "data": {"seconds": 5}},
        }
    )
    culprit, neighbour = jobs.enqueue("culprit"), jobs.enqueue("neighbour")

    def replace_the_dead():
        if not any(node.is_running for node in rig.workers):
            worker = rig.add_worker()
            worker.may_exit = True
            (jobs.folder / "worker.pid").write_text(str(worker.pid))
        return culprit.record().finished_at and neighbour.record().finished_at

    jobs.wait_for(replace_the_dead, "both runs to end")
    assert neighbour.record().state == "succeeded", neighbour.record()
    assert (culprit.record().state, culprit.record().reason) == ("failed", "worker_lost")
    assert len(jobs.calls("culprit")) == 3
    *lost, last = jobs.calls("neighbour")
    assert lost and last.ended and not any(call.ended for call in lost)


def first_success_ends_a_run_that_stalls_its_workers(jobs):
    """While a native call holds the GIL, a worker with threads sends no heartbeats."""
    rig = jobs.rig
    for _ in range(2):
        rig.add_worker("--pool", "thread")
    rig.staff(schedulers=1, workers=2)
    jobs.define({"native": {"handler": "hold_gil", "data": {"seconds": 4 * jobs.lease}}})
    run = jobs.enqueue("native")
    jobs.wait_until_final()
    record, calls = run.record(), jobs.calls()
    assert record.state == "succeeded", record
    assert record.attempts[0].outcome == "lost", "the worker was never given up"
    assert calls[0].ended and abs(record.finished_at.timestamp() - calls[0].last_seen) < 1
    jobs.wait_for(lambda: all(call.ended for call in jobs.calls()), "the other calls to end")
    time.sleep(jobs.lease)
    # One more may begin on the first worker as it wakes, before it hears that the run has ended.
    assert len(jobs.calls()) <= 3, f"it began {len(jobs.calls())} times"
    assert run.record().finished_at == record.finished_at
