"""One trial, from the start to the verdict: a fault under load, or steps of its own."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.faults.invariants import Evidence
from tests.faults.jobs import UNFINISHED, Jobs
from tests.faults.load import LONG, TRIGGERED, Load


@dataclass(frozen=True)
class Outcome:
    ran: int
    skipped: int
    # Runs with `recover = false`, and the one that always crashes, which ended as failed.
    given_up: int
    duplicates: int
    takeover: float | None

    def __str__(self):
        takeover = "" if self.takeover is None else f", taken over in {self.takeover:.1f} s"
        return (
            f"{self.ran} ran, {self.skipped} skipped, {self.given_up} given up, "
            f"{self.duplicates} duplicates{takeover}"
        )


def run_trial(rig, fault, *, lasting=0.0, until=None, lease=6, may_repeat=True, nodes=(2, 2)):
    """Keep up the fault until `until(load, began)` returns, and for `lasting` seconds at least."""
    try:
        rig.staff(*nodes)
        with Load(rig, lease) as load:
            load.warm_up()
            with fault(load):
                began = time.time()
                takeover = until and until(load, began)
                time.sleep(max(0, began + lasting - time.time()))
            load.wind_down()
            evidence = Evidence(load)
            evidence.check(may_repeat)
    except Exception as error:
        error.add_note(rig.logs())
        raise
    states = [run.state for run in evidence.runs]
    outcome = Outcome(
        states.count("succeeded"),
        evidence.skipped,
        states.count("failed"),
        evidence.duplicates,
        takeover,
    )
    print(f"{fault.__name__} on {rig.store_name}: {outcome}")
    return outcome


def run_steps(rig, steps, *, lease=6):
    """Run a trial that makes its own jobs and checks. It may return how long the remedy took."""
    jobs = Jobs(rig, lease)
    try:
        took = steps(jobs)
    except Exception as error:
        error.add_note(rig.logs())
        raise
    ran = [call.run_id for call in jobs.calls()]
    given_up = len(jobs.runs(state="failed"))
    return Outcome(len(set(ran)) - given_up, 0, given_up, len(ran) - len(set(ran)), took)


def others_take_over(load, began):
    """Seconds until new work is done and recorded, and so is all that was due before."""
    load.wait_for_progress(since=began)
    before = datetime.fromtimestamp(began, UTC)
    load.wait_for(
        lambda: not load.runs(*TRIGGERED, "enqueued", state=UNFINISHED, until=before),
        "earlier runs to be taken over",
    )
    return time.time() - began


def long_jobs_move(load, began):
    """Seconds until the lost long jobs have begun again, or been given up if they must not."""

    def restarts():
        again = [call.began for call in load.calls(*LONG) if call.attempt > 1]
        failed = [run.finished_at.timestamp() for run in load.runs("long-once", state="failed")]
        return len(again + failed) >= len(LONG) and again + failed

    return max(load.wait_for(restarts, "the long jobs to be taken over")) - began


def all_say_not_ready(load, began):
    nodes = load.rig.nodes
    load.wait_for(lambda: not any(node.is_ready() for node in nodes), "/readyz to say no")
