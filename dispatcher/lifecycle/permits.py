"""Decides which workers get a permit. Each attempt is granted to one delivery at most."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import Command, Packed, Report
from dispatcher.store import jobs, lanes, limit_queues
from dispatcher.store.lanes import SHARED_LIMITS
from dispatcher.store.run_row import Lane, Reason, RunRow, State


def denial(request: Report) -> Command:
    return Command("deny", request.run_id, request.attempt, request.delivery)


class Permits:
    def __init__(self, changes: ChangeSet, locked_runs: Mapping[str, RunRow]) -> None:
        self._changes = changes
        self._runs = locked_runs
        self._is_counting = False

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
        if not running and (until := self._held_until(run)) is not None:
            # The delivery is remembered so that a repeat of its request is denied too.
            run.delivery = request.delivery
            reason = Reason.HELD if until > self._changes.now else Reason.OVERLAP
            transitions.hold(self._changes, run, reason, None, until)
            return denial(request)
        return None

    def grant(self, run: RunRow, request: Report) -> Command:
        """Return the command that grants the permit, with the job's state if it keeps any."""
        job, state = self._changes.options(run.job), None
        if job is not None and job.persist_state:
            state = Packed(
                job.state_or_initial(jobs.states(self._changes.tx, [run.job]).get(run.job))
            )
        return Command("grant", run.id, run.attempt, request.delivery, state)

    def note_state(self, run: RunRow) -> None:
        """Keep the count of running runs up to date after a report has been applied."""
        for lane in self._limited_by(run) if self._is_counting else ():
            running = self._running[lane]
            (running.add if run.state == State.RUNNING else running.discard)(run.id)

    def _held_until(self, run: RunRow) -> int | None:
        """Check the limits again, as they may have been set after the run was admitted."""
        changes, job = self._changes, self._changes.options(run.job)
        held = transitions.held_with(run.job, run.lane, job)
        fresh = (note.held_until or 0 for note in changes.notes if (note.job, note.lane) == held)
        if (until := max([self._holds.get(held, 0), *fresh])) > changes.now:
            return until
        is_full = any(
            len(self._running[each]) >= most for each, most in self._limited_by(run).items()
        )
        return changes.now if is_full else None

    def _limited_by(self, run: RunRow) -> dict[Lane, int]:
        """Return the run's lane and its shared limit, if they have a number of places."""
        job, found = self._changes.options(run.job), {}
        if job is not None and job.is_exclusive:
            found[run.job, run.lane] = job.max_concurrent
        if job and job.limit and (limit := self._changes.limit(job.limit)) and limit.max_concurrent:
            found[SHARED_LIMITS, job.limit] = limit.max_concurrent
        return found

    @cached_property
    def _holds(self) -> dict[Lane, int]:
        options, asking = (
            self._changes.options,
            (run for run in self._runs.values() if run.needs_permit),
        )
        wanted = (transitions.held_with(run.job, run.lane, options(run.job)) for run in asking)
        return lanes.holds(self._changes.tx, wanted)

    @cached_property
    def _running(self) -> dict[Lane, set[str]]:
        """The ids of the running runs, under each limit that applies to a run of this batch."""
        tx, self._is_counting = self._changes.tx, True
        found: dict[Lane, set[str]] = defaultdict(set)
        wanted = {lane for run in self._runs.values() for lane in self._limited_by(run)}
        own = [lane for lane in wanted if lane[0] != SHARED_LIMITS]
        stored = [((row.job, row.lane), row) for row in limit_queues.holders(tx, own, running=True)]
        for lane in wanted.difference(own):
            stored += [(lane, row) for row in limit_queues.shared_holders(tx, lane[1])]
        for lane, row in stored:
            if row.state == State.RUNNING and row.id not in self._runs:
                found[lane].add(row.id)
        # What this batch has changed is not in the store yet.
        for run in self._runs.values():
            for lane in self._limited_by(run) if run.state == State.RUNNING else ():
                found[lane].add(run.id)
        return found
