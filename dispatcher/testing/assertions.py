"""Asserting on what ran or was enqueued. A failure shows what happened instead, and why."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime

from dispatcher.common.errors import short_repr
from dispatcher.common.instants import When
from dispatcher.common.keys import RunKey
from dispatcher.common.times import Duration
from dispatcher.diagnosis.wording import counted
from dispatcher.handlers.registry import JobOrHandler, find_handler, handler_name
from dispatcher.operations.records import RunRecord
from dispatcher.scheduler import Scheduler
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Origin, Reason, State
from dispatcher.testing.matching import Data, Target, Wanted

# pytest then points at the test's own line.
__tracebackhide__ = True

_ALL = 1_000_000
_MOST_SHOWN = 10
_DONE = (State.SUCCEEDED, State.DELIVERED)


class AssertingScheduler(Scheduler):
    """`job` is a job's key, or a handler, which stands for every job that has it.

    `data` matches a run whose data has those keys with those values, whatever else it has.
    A handler's `request(...)` stands for the handler, its data and the options that it states.
    """

    def ran(self, job: JobOrHandler | None = None) -> list[RunRecord]:
        """Runs that succeeded or were delivered, with their data, in the order they were due."""
        return [run for run in self._history(job) if run.state in _DONE]

    def enqueued(self, job: JobOrHandler | None = None) -> list[RunRecord]:
        """Runs that no trigger made and that were not cancelled. They may have run since."""
        return [
            run
            for run in self._history(job)
            if run.origin not in (Origin.TRIGGER, Origin.BACKFILL)
            and run.state != "cancelled"
            and run.reason != Reason.MERGED
        ]

    def assert_ran(
        self,
        job: Target,
        data: Data | None = None,
        *,
        at: When | None = None,
        times: int | None = None,
    ) -> list[RunRecord]:
        """Assert a success, or exactly `times` of them, due at `at`. Return the matching runs."""
        return self._expect("successful run", self.ran, Wanted.of(job, data, at=at), times)

    def assert_not_ran(
        self, job: Target, data: Data | None = None, *, at: When | None = None
    ) -> None:
        """Assert that no attempt began. A run that failed counts as having run."""
        self._expect("started run", self._began, Wanted.of(job, data, at=at), 0)

    def assert_enqueued(
        self,
        job: Target,
        data: Data | None = None,
        *,
        at: When | None = None,
        after: Duration | None = None,
        key: RunKey | None = None,
        times: int | None = None,
    ) -> list[RunRecord]:
        """Assert an enqueued run, or exactly `times`. `after` counts from when it was enqueued."""
        wanted = Wanted.of(job, data, at=at, after=after, key=key)
        return self._expect("enqueued run", self.enqueued, wanted, times)

    def assert_not_enqueued(self, job: Target, data: Data | None = None) -> None:
        """Assert that no such run was enqueued, other than cancelled ones."""
        self.assert_enqueued(job, data, times=0)

    def assert_no_failures(self) -> None:
        """Assert that no run failed. Without this, a handler's exception fails only its run."""
        if failed := self.runs(state="failed", limit=_ALL):
            first = self.get_run(failed[-1])
            traceback = first.attempts[-1].traceback or ""
            raise AssertionError(
                f"{counted(len(failed), 'run')} failed. The first:\n{self.why(first)}\n{traceback}"
            )

    def _on_own_clock(self, instant: datetime) -> datetime:
        return instant

    def _began(self, job: JobOrHandler) -> list[RunRecord]:
        history = self._history(job)
        return [run for run in history if run.started_at or run.attempts or run.state in _DONE]

    def _jobs(self, job: JobOrHandler) -> list[str]:
        if not isinstance(job, str):
            name = handler_name(job)
            return [each.key for each in self.jobs() if each.handler == name]
        # A mistyped key raises, or `assert_not_ran` would pass for it.
        return [job] if self.runs(job=job, limit=1) else [self.get_job(job).key]

    def _history(self, job: JobOrHandler | None) -> list[RunRecord]:
        keys: Sequence[str | None] = [None] if job is None else self._jobs(job)
        listed = [run for key in keys for run in self.runs(job=key, limit=_ALL)]
        runs = [run if run.reason == Reason.MERGED else self._in_full(run) for run in listed]
        return sorted(runs, key=lambda run: (run.scheduled_for, run.id))

    def _in_full(self, listed: RunRecord) -> RunRecord:
        if (run := self.get_run(listed)).state != "waiting":
            return run
        # It is in no queue yet, but a test asks about the one that its call chose.
        with self.store.read() as tx:
            return replace(run, queue=runs_by_id(tx, [run.id])[0].own_queue or run.queue)

    def _expect(
        self,
        noun: str,
        candidates: Callable[[JobOrHandler], list[RunRecord]],
        wanted: Wanted,
        times: int | None,
    ) -> list[RunRecord]:
        if wanted.at is not None:
            wanted = replace(wanted, options=wanted.options | {"at": self._on_own_clock(wanted.at)})
        job = wanted.job
        handlers = {each.key: find_handler(each.handler or "") for each in self.jobs()}
        found = [run for run in candidates(job) if wanted.matches(run, handlers.get(run.job))]
        if found if times is None else len(found) == times:
            return found
        name, conditions = job if isinstance(job, str) else handler_name(job), wanted.conditions
        expected = f"at least one {noun}" if times is None else counted(times, noun)
        lines = [
            f"expected {expected} of {name!r}{conditions and f' with {conditions}'}, "
            f"and found {len(found)}."
        ]
        too_many = len(found) > (times or 0)
        if history := found if too_many else self._history(job):
            lines.append(f"On record (the last {min(len(history), _MOST_SHOWN)}):")
            lines += map(_describe, history[-_MOST_SHOWN:])
        elif others := sorted({run.job for run in self.runs(limit=1000)})[:_MOST_SHOWN]:
            lines.append(f"It has no runs. These jobs do: {', '.join(others)}.")
        if not too_many and noun != "enqueued run":
            lines += [str(self.why(key, wanted.at)) for key in self._jobs(job)[:1]]
        if (
            not history
            and (found_handler := find_handler(name))
            and found_handler.declaration.triggers
        ):
            lines.append("Its decorator's triggers fire once the test calls declare(HANDLER).")
        raise AssertionError("\n".join(lines))


def _describe(run: RunRecord) -> str:
    notes = [run.reason, run.key and f"key={run.key!r}", run.data and short_repr(run.data, 200)]
    details = " ".join(str(each) for each in (*notes, run.error) if each)
    return f"  {run.scheduled_for.isoformat()} {run.state} {details}".rstrip()
