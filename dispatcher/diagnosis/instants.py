"""Finds a trigger's instants: from its runs up to its cursor, and from its schedule after it."""

from collections.abc import Sequence
from contextlib import suppress

from dispatcher.definitions.trigger import stored_schedule
from dispatcher.diagnosis.moment import Moment
from dispatcher.lifecycle.firing import timeline_for
from dispatcher.schedules import SearchTooLong, Timeline
from dispatcher.store import triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import instants
from dispatcher.store.run_row import RunRow, State

_RANGES_TRIED = 50


class Instants:
    """A trigger's instants, for all its jobs or only `job`. `row` is None if it was removed."""

    def __init__(self, tx: Transaction, key: str, job: str | None = None) -> None:
        self.key = key
        self.row = next(iter(triggers.get(tx, [key])), None)
        self.jobs: Sequence[str] = [job] if job else self.row.job_keys if self.row else []
        self.timeline: Timeline | None = None
        self._tx = tx
        self.only = job
        self._width = len(self.row.job_keys) + 10 if self.row else 100
        # The definition may be unreadable, which is one reason that a trigger is set aside.
        with suppress(ValueError, KeyError):
            if self.row:
                self.timeline = Timeline(stored_schedule(self.row.anchored))
                self.timeline = timeline_for(tx, self.row)

    def defined_before(self, at: int) -> int | None:
        """The definition's last instant up to `at`, whether or not a calendar leaves it out."""
        if self.timeline is None:
            return None
        found = [self.timeline.schedule.last(at)]
        with suppress(SearchTooLong):
            found.append(self.timeline.last(at))
        return max((each for each in found if each is not None), default=None)

    def defined_after(self, at: int) -> int | None:
        if self.timeline is None:
            return None
        found = (self.timeline.schedule.first(at + 1), self.next_fire(at))
        return min((each for each in found if each is not None), default=None)

    def next_fire(self, after: int) -> int | None:
        with suppress(SearchTooLong):
            return self.timeline.first(after + 1) if self.timeline else None
        return None

    def before(self, at: int) -> int | None:
        """The last instant up to `at` that was or will be due."""
        defined = self.defined_before(at)
        if self.row and defined is not None and defined > self.row.cursor_at:
            return defined
        found = []
        for run in instants.fired_up_to(self._tx, self.key, at, self._width):
            end = run.until or run.scheduled_for
            found.append(end if end <= at else max(run.scheduled_for, defined or 0))
        return max(found, default=None)

    def after(self, at: int) -> int | None:
        found = [run.scheduled_for for run in instants.fired_after(self._tx, self.key, at, 1)]
        for run in instants.fired_up_to(self._tx, self.key, at, self._width):
            if run.until is not None and run.until > at:
                found.append(min(run.until, self.defined_after(at) or run.until))
        if not found and self.row and self.row.wake_at is not None:
            return self.defined_after(max(at, self.row.cursor_at))
        return min(found, default=None)

    def meant_by(self, moment: Moment) -> int | None:
        sides = (self.before(moment.at), self.after(moment.at))
        near = [each for each in sides if each is not None and moment.holds(each)]
        return min(near, key=lambda each: abs(each - moment.at), default=None)

    def records_at(self, instant: int) -> list[RunRow]:
        """For each job, its run at this instant, or the skipped range that holds it."""
        nearby = instants.fired_up_to(self._tx, self.key, instant, self._width)
        found = {run.job: run for run in nearby if self._holds(run, instant)}
        # If one job was skipped for long while the others ran, its range is not among `nearby`.
        for job in set(self.jobs) - found.keys():
            for run in instants.made_around(self._tx, job, State.SKIPPED, instant, _RANGES_TRIED):
                if self._holds(run, instant):
                    found[job] = run
        return [run for job, run in sorted(found.items()) if self.only in (None, job)]

    def _holds(self, run: RunRow, instant: int) -> bool:
        last = run.until or run.scheduled_for
        return run.trigger == self.key and run.scheduled_for <= instant <= last
