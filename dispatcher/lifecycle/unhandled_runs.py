"""Decides when to offer a run again after a worker without its handler gave it back.

A handler that cannot take the run's data counts as missing, since another release of it may.
"""

from functools import cached_property

from dispatcher.common.times import SECOND
from dispatcher.definitions.job import JobOptions
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import Report
from dispatcher.store import nodes, waiting_runs
from dispatcher.store.run_row import DATA_RENEWED, Reason, RunRow, State

UNHANDLED_FOR_AT_MOST = 24 * 3600 * SECOND
# While some workers have the handler, each of their slots is offered one of the job's runs this
# often. The broker gives an offer to any idle worker, so most come back.
OFFER_EVERY = SECOND // 20
MOST_COUNTED = 600
# A worker with another release of the handler may only be restarting.
MAY_RETURN_FOR = 60 * SECOND


class UnhandledRuns:
    def __init__(self, changes: ChangeSet) -> None:
        self._changes = changes
        self._waiting: dict[str, int] = {}

    def wait_for_handler(self, run: RunRow, job: JobOptions, report: Report) -> None:
        changes = self._changes
        # Runs that come back add to the pace, or they would clog a small window for other jobs.
        changes.taken[run.queue or ""] += 1
        pause = transitions.setback_pause(run)
        refused = set((run.refused_by or "").split())
        if run.refused_by == DATA_RENEWED:
            run.refused_by = None
        elif report.signature is not None:
            refused.add(report.signature)
            run.refused_by, run.error = " ".join(sorted(refused)), report.error
        able = [
            w for w in self._workers if not refused or w.signature_of(job.handler) not in refused
        ]
        if slots := sum(worker.slots_for(run.queue, job.handler) for worker in able):
            run.unhandled_since = None
            pause = OFFER_EVERY * max(1, min(self._count_in(run.job) // slots, MOST_COUNTED))
        elif refused and not (run.checked or self._had_another(job.handler, refused)):
            transitions.fail(changes, run, run.error or "", final=True)
            return
        else:
            run.unhandled_since = run.unhandled_since or changes.now
        if changes.now - (run.unhandled_since or changes.now) < UNHANDLED_FOR_AT_MOST:
            transitions.hold(changes, run, Reason.NO_HANDLER, job.handler, changes.now + pause)
            return
        error = f"for a day, no worker of queue {run.queue!r} had the handler {job.handler!r}"
        if refused:
            error += f" in a release that takes its data: {run.error}"
        transitions.record_attempt(changes, run, "failed", error)
        run.reason, run.detail = Reason.NO_HANDLER, job.handler
        transitions.finish(changes, run, State.FAILED)

    @cached_property
    def _workers(self) -> list[nodes.NodeRow]:
        return nodes.live(self._changes.tx)

    def _had_another(self, handler: str | None, refused: set[str]) -> bool:
        return any(each.signature_of(handler) not in {None, *refused} for each in self._recent)

    @cached_property
    def _recent(self) -> list[nodes.NodeRow]:
        return nodes.heard_since(self._changes.tx, self._changes.now - MAY_RETURN_FOR)

    def _count_in(self, job: str) -> int:
        """Add one to the number of this job's runs that wait for their handler, and return it."""
        if job not in self._waiting:
            self._waiting[job] = waiting_runs.count_unhandled(self._changes.tx, job, MOST_COUNTED)
        self._waiting[job] += 1
        return self._waiting[job]
