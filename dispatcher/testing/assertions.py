"""Asserting on what ran or was enqueued. A failure shows what happened instead, and why."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from dispatcher.common.errors import short_repr
from dispatcher.common.instants import When, parse_argument
from dispatcher.common.times import Duration, parse_duration
from dispatcher.common.values import pack, unpack
from dispatcher.diagnosis.wording import counted
from dispatcher.handlers.registry import JobOrHandler, handler_name
from dispatcher.operations.records import RunRecord
from dispatcher.scheduler import Scheduler
from dispatcher.store.run_row import Origin, Reason, State

# pytest then points at the test's own line.
__tracebackhide__ = True

Data = Mapping[str, Any]

_ALL = 1_000_000
_MOST_SHOWN = 10
_DONE = (State.SUCCEEDED, State.DELIVERED)


class AssertingScheduler(Scheduler):
    """`job` is a job's key, or a handler, which stands for every job that has it.

    `data` matches a run whose data has those keys with those values, whatever else it has.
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
        job: JobOrHandler,
        data: Data | None = None,
        *,
        at: When | None = None,
        times: int | None = None,
    ) -> list[RunRecord]:
        """Assert a success, or exactly `times` of them, due at `at`. Return the matching runs."""
        found = _matching(self.ran(job), data, at)
        self._expect("successful run", job, found, times, {"data": data, "at": at})
        return found

    def assert_not_ran(
        self, job: JobOrHandler, data: Data | None = None, *, at: When | None = None
    ) -> None:
        """Assert that no attempt began. A run that failed counts as having run."""
        began = [
            run
            for run in self._history(job)
            if run.started_at or run.attempts or run.state in _DONE
        ]
        self._expect("started run", job, _matching(began, data, at), 0, {"data": data, "at": at})

    def assert_enqueued(
        self,
        job: JobOrHandler,
        data: Data | None = None,
        *,
        at: When | None = None,
        after: Duration | None = None,
        key: str | None = None,
        times: int | None = None,
    ) -> list[RunRecord]:
        """Assert an enqueued run, or exactly `times`. `after` counts from when it was enqueued."""
        delay = None if after is None else parse_duration(after, "after")
        found = [
            run
            for run in _matching(self.enqueued(job), data, at)
            if key in (None, run.key) and delay in (None, run.scheduled_for - run.created_at)
        ]
        wanted = {"data": data, "at": at, "after": after, "key": key}
        self._expect("enqueued run", job, found, times, wanted)
        return found

    def assert_not_enqueued(self, job: JobOrHandler, data: Data | None = None) -> None:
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

    def _jobs(self, job: JobOrHandler) -> list[str]:
        if callable(job):
            name = handler_name(job)
            return [each.key for each in self.jobs() if each.handler == name]
        # A mistyped key raises, or `assert_not_ran` would pass for it.
        return [job] if self.runs(job=job, limit=1) else [self.get_job(job).key]

    def _history(self, job: JobOrHandler | None) -> list[RunRecord]:
        keys: Sequence[str | None] = [None] if job is None else self._jobs(job)
        listed = [run for key in keys for run in self.runs(job=key, limit=_ALL)]
        runs = [run if run.reason == Reason.MERGED else self.get_run(run) for run in listed]
        return sorted(runs, key=lambda run: (run.scheduled_for, run.id))

    def _expect(
        self, noun: str, job: JobOrHandler, found: list[RunRecord], times: int | None, wanted: Data
    ) -> None:
        if found if times is None else len(found) == times:
            return
        name = handler_name(job) if callable(job) else job
        conditions = ", ".join(
            f"{key}={value.isoformat() if isinstance(value, datetime) else short_repr(value, 200)}"
            for key, value in wanted.items()
            if value is not None
        )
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
            lines += [str(self.why(key, wanted["at"])) for key in self._jobs(job)[:1]]
        raise AssertionError("\n".join(lines))


def _matching(runs: list[RunRecord], data: Data | None, at: When | None) -> list[RunRecord]:
    # Compare the data as it is stored. For example, a tuple comes back as a list.
    wanted = unpack(pack(dict(data or {})))
    due = None if at is None else parse_argument(at, "at")
    return [
        run
        for run in runs
        if due in (None, run.scheduled_for) and wanted.items() <= (run.data or {}).items()
    ]


def _describe(run: RunRecord) -> str:
    notes = [run.reason, run.key and f"key={run.key!r}", run.data and short_repr(run.data, 200)]
    details = " ".join(str(each) for each in (*notes, run.error) if each)
    return f"  {run.scheduled_for.isoformat()} {run.state} {details}".rstrip()
