"""Decides which workers get a permit. Each attempt is granted to one delivery at most."""

from collections.abc import Mapping
from functools import cached_property

from dispatcher.common.values import EMPTY_MAP
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import Command, Packed, Report
from dispatcher.store import jobs, waiting_runs
from dispatcher.store.run_row import Reason, RunRow, State


def denial(request: Report) -> Command:
    return Command("deny", request.run_id, request.attempt, request.delivery)


class Permits:
    def __init__(self, changes: ChangeSet, locked_runs: Mapping[str, RunRow]) -> None:
        self._changes = changes
        self._runs = locked_runs
        # The ids of running runs, for each limited job that has asked for a permit.
        self._running: dict[str, set[str]] = {}

    def refusal(self, run: RunRow, request: Report) -> Command | None:
        """Return the command that refuses this request, or None if the run may start."""
        running = run.state == State.RUNNING
        if running != (run.delivery == request.delivery):
            # Another delivery has the permit, or the worker has since released this one.
            return denial(request)
        if run.cancel is not None:
            # The permit's holder may have begun already, so only its report can end the run.
            return Command("stop", run.id, run.attempt)
        if run.state == State.WAITING:
            return denial(request)
        if not running and self._is_full(run.job):
            # The delivery is remembered so that a repeat of its request is denied too.
            run.delivery = request.delivery
            transitions.hold(self._changes, run, Reason.OVERLAP, None, None)
            return denial(request)
        return None

    def grant(self, run: RunRow, request: Report) -> Command:
        """Return the command that grants the permit, with the job's state if it keeps any."""
        job, state = self._changes.options(run.job), None
        if job is not None and job.persist_state:
            state = Packed(jobs.states(self._changes.tx, [run.job]).get(run.job) or EMPTY_MAP)
        return Command("grant", run.id, run.attempt, request.delivery, state)

    def note_state(self, run: RunRow) -> None:
        """Keep the count of running runs up to date after a report has been applied."""
        if (running := self._running.get(run.job)) is not None:
            (running.add if run.state == State.RUNNING else running.discard)(run.id)

    def _is_full(self, key: str) -> bool:
        """Check the limit again, because it may have been set after these runs were admitted."""
        job = self._changes.options(key)
        if job is None or job.overlap == "allow":
            return False
        if key not in self._running:
            limit = job.max_concurrent + len(self._runs)
            stored = waiting_runs.running(self._changes.tx, key, limit)
            # What this batch has changed is not in the store yet.
            self._running[key] = {each for each in stored if each not in self._runs} | {
                run.id for run in self._of_job[key] if run.state == State.RUNNING
            }
        return len(self._running[key]) >= job.max_concurrent

    @cached_property
    def _of_job(self) -> dict[str, list[RunRow]]:
        grouped: dict[str, list[RunRow]] = {}
        for run in self._runs.values():
            grouped.setdefault(run.job, []).append(run)
        return grouped
