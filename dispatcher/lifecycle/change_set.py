"""One transaction's changes to runs, gathered so that each kind is written in one statement."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from dispatcher.common.events import Event
from dispatcher.common.times import from_micros
from dispatcher.common.values import unpack
from dispatcher.definitions.job import JobDefinition, JobOptions
from dispatcher.definitions.limit import LimitOptions, stored_limit
from dispatcher.store import (
    answers,
    attempts,
    finished_runs,
    job_times,
    jobs,
    keyed_runs,
    lanes,
    nodes,
    run_counts,
    runs,
    waiting_runs,
    windows,
)
from dispatcher.store.attempts import AttemptRow
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.job_times import SUCCESSES
from dispatcher.store.lanes import Note
from dispatcher.store.named_options import limits
from dispatcher.store.nodes import NodeRow
from dispatcher.store.run_row import Lane, Origin, Reason, RunRow, State

_COUNTED = (State.SUCCEEDED, State.FAILED, State.DELIVERED)


class ChangeSet:
    def __init__(self, tx: Transaction) -> None:
        self.tx = tx
        self.now = tx.now
        self.new_runs: list[RunRow] = []
        self.attempts: list[AttemptRow] = []
        self.states: dict[str, bytes] = {}
        self.lanes_to_wake: set[Lane] = set()
        self.notes: list[Note] = []
        self.has_served = False
        # For each place whose consumer has answered, the earliest `sent_at` of those runs.
        self.answered: dict[str, int] = {}
        # A stale run of each of these triggers has moved on, so the runs behind it may follow.
        self.triggers_unblocked: set[str] = set()
        self.triggers_finished: list[str] = []
        # How many runs have started from each queue, which sets the size of its window.
        self.taken: Counter[str] = Counter()
        # How many of each job's runs that wait for a worker with their handler to offer again.
        self.unhandled_to_wake: Counter[str] = Counter()
        self._changed: dict[str, RunRow] = {}
        self._loaded: dict[str, RunRow] = {}
        self._workers: dict[str, NodeRow | None] = {}
        self._options: dict[str, JobOptions | None] = {}
        self._limits: dict[str, LimitOptions | None] = {}
        self._definitions: dict[str, JobDefinition | None] = {}

    def track(self, rows: Iterable[RunRow]) -> list[RunRow]:
        """Register locked rows, keeping one object for each run, and load their jobs' options."""
        adopted = [self._loaded.setdefault(row.id, row) for row in rows]
        self.load_options(row.job for row in adopted)
        return adopted

    def load_options(self, keys: Iterable[str]) -> None:
        if missing := set(keys) - self._options.keys():
            self._options |= dict.fromkeys(missing) | jobs.options(self.tx, missing)

    def know_options(self, options: Mapping[str, JobOptions]) -> None:
        self._options.update(options)

    def options(self, job: str) -> JobOptions | None:
        """Return a job's options, or None if the job has been removed."""
        if job not in self._options:
            self.load_options([job])
        return self._options[job]

    def load_definitions(self, keys: Iterable[str]) -> None:
        if missing := set(keys) - self._definitions.keys():
            found = jobs.definitions(self.tx, missing)
            self._definitions |= dict.fromkeys(missing) | found
            self._options |= {key: job.options for key, job in found.items()}

    def definition(self, job: str) -> JobDefinition | None:
        if job not in self._definitions:
            self.load_definitions([job])
        return self._definitions[job]

    def disregard_job(self, job: str) -> None:
        """Treat a job as removed, because its definition cannot be read."""
        self._definitions[job] = self._options[job] = None

    def know_definition(self, job: JobDefinition) -> None:
        self._definitions[job.key], self._options[job.key] = job, job.options

    def limit(self, name: str) -> LimitOptions | None:
        if name not in self._limits:
            found = limits.stored(self.tx, [name]).get(name)
            self._limits[name] = found and stored_limit(found.options)
        return self._limits[name]

    def worker(self, name: str) -> NodeRow | None:
        """Return a worker's row, or None if it has sent no heartbeat."""
        if name not in self._workers:
            self._workers[name] = nodes.get(self.tx, name)
        return self._workers[name]

    def update(self, run: RunRow) -> None:
        self._changed[run.id] = run

    def emit(self, kind: str, run: RunRow) -> None:
        if self.tx.events is not None:
            self.tx.events.append(self._event(kind, run))

    def write(self) -> Sequence[RunRow]:
        """Write everything, and return the new runs that went in."""
        tx, changed = self.tx, list(self._changed.values())
        runs.save(tx, [run for run in changed if run.finished_at is None])
        finished_runs.move_in(tx, [run for run in changed if run.finished_at is not None])
        inserted = [
            *runs.insert(tx, [run for run in self.new_runs if run.finished_at is None]),
            *finished_runs.insert(
                tx, [run for run in self.new_runs if run.finished_at is not None]
            ),
        ]
        keyed_runs.wake_successors(tx, [r for r in changed if r.holds_key and r.finished_at])
        self.lanes_to_wake.update(
            (run.job, run.lane)
            for run in inserted
            if run.state == State.WAITING and run.next_action_at is None
        )
        tx.makes_work |= bool(changed or inserted or self.lanes_to_wake or self.notes)
        tx.finished += [run.id for run in changed if run.finished_at is not None]
        attempts.insert(tx, self.attempts)
        if ranges := [run for run in (*changed, *inserted) if run.until is not None]:
            finished_runs.fold_skipped(tx, ranges)
        windows.add_taken(tx, self.taken)
        waiting_runs.wake_unhandled(tx, self.unhandled_to_wake)
        waiting_runs.wake_behind(tx, self.triggers_unblocked)
        lanes.add(tx, [*self.notes, *(Note(*lane, self.now) for lane in self.lanes_to_wake)])
        jobs.set_states(tx, self.states)
        answers.note(tx, self.answered)
        run_counts.add(tx, (run for run in changed if run.state in _COUNTED))
        self._note_successes(changed)
        if tx.events is not None:
            for run in inserted:
                if run.origin == Origin.TRIGGER:
                    self.emit(_event_for_new_run(run), run)
            now = from_micros(self.now)
            tx.events += [Event("trigger.finished", now, trigger=k) for k in self.triggers_finished]
        self.new_runs, self.attempts, self.states, self.answered = [], [], {}, {}
        self.lanes_to_wake, self.triggers_unblocked = set(), set()
        self.triggers_finished, self.notes = [], []
        self.taken, self.unhandled_to_wake = Counter(), Counter()
        self._changed, self._loaded = {}, {}
        return inserted

    def _note_successes(self, changed: Sequence[RunRow]) -> None:
        """Only a job with `expect_every` pays for this write."""
        ends = {
            run.job: run.finished_at or self.now
            for run in changed
            if run.state in SUCCESSES and (job := self.options(run.job)) and job.expect_every
        }
        job_times.note_successes(self.tx, ends)

    def _event(self, kind: str, run: RunRow) -> Event:
        began = run.attempt == 1 and (run.started_at or run.state == State.DELIVERED)
        return Event(
            kind,
            from_micros(self.now),
            job=run.job,
            trigger=run.trigger,
            run_id=run.id,
            scheduled_for=from_micros(run.scheduled_for),
            until=None if run.until is None else from_micros(run.until),
            attempt=run.attempt,
            queue=run.queue,
            lateness=timedelta(microseconds=run_counts.lateness(run)) if began else None,
            result=None if run.result is None else unpack(run.result),
            error=run.error,
            reason=run.reason and str(run.reason),
            detail=run.detail,
        )


def _event_for_new_run(run: RunRow) -> str:
    if run.state != State.SKIPPED:
        return "trigger.fired"
    return "trigger.misfired" if run.reason == Reason.MISFIRE else "run.skipped"
