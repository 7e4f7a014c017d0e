"""Counts what became of everything that was due on one day, and finds the worst of it."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from dispatcher.definitions.trigger import stored_options
from dispatcher.diagnosis import explain_run
from dispatcher.diagnosis.explain_trigger import TriggerExplainer
from dispatcher.diagnosis.instants import Instants
from dispatcher.diagnosis.moment import Moment
from dispatcher.diagnosis.results import Explanation
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import counted
from dispatcher.store import retention
from dispatcher.store.queries.causes import OVERDUE_AFTER
from dispatcher.store.queries.fires_in_period import fires_in_period
from dispatcher.store.queries.instants import made_before
from dispatcher.store.run_row import Origin, Reason, RunRow, State

# This is more than a fire in every second of the longest day.
MOST_FIRES = 100_000
MOST_OTHER_RUNS = 1000

# What can become of a fire, from the worst to the best: a state, or the reason for a skip.
_WORDS = {
    "failed": "failed",
    "overdue": "overdue",
    "misfire": "missed",
    "expired": "expired",
    "overlap": "skipped for overlap",
    "vetoed": "vetoed",
    "cancelled": "cancelled",
    "paused": "paused",
    "unfinished": "not finished",
    "succeeded": "succeeded",
    "delivered": "delivered",
    "backfilled": "skipped and backfilled",
    "merged": "merged",
    "calendar": "left out by a calendar",
    "upcoming": "still to come",
}


class DaySummary:
    """Add triggers, and a job's other runs, and then `tell`."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._counts: Counter[str] = Counter()
        self._first: dict[str, tuple[int, Callable[[], Explanation]]] = {}
        self._due = 0
        self._is_short = False
        self._jobs: set[str] = set()

    def add_trigger(self, trigger: TriggerExplainer, day: Moment) -> None:
        """Count a trigger's instants. Each of its jobs has an outcome of its own."""
        self._jobs.update(trigger.instants.jobs)
        due = set()
        for source in (self._recorded, self._unfired):
            for instant, job, kind in source(trigger.instants, day):
                if self._counts.total() >= MOST_FIRES:
                    self._is_short = True
                    break
                due.add(instant)
                self._count(kind, instant, partial(trigger.tell_instant, instant, job))
        self._due += len(due)

    def add_other_runs(self, job: str, triggers: set[str], day: Moment) -> None:
        """Count the runs that were due on the day, and that none of `triggers` fired."""
        self._jobs.add(job)
        for state in State:
            found = made_before(self._snapshot.tx, job, state, day.latest + 1, MOST_OTHER_RUNS)
            is_cut = len(found) == MOST_OTHER_RUNS and found[-1].created_at >= day.earliest
            for run in found:
                is_counted = run.origin == Origin.TRIGGER and run.trigger in triggers
                if day.holds(run.scheduled_for) and not (
                    is_counted or run.origin == Origin.BACKFILL
                ):
                    self._due += 1
                    self._is_short |= is_cut
                    tell = partial(explain_run.tell, self._snapshot, run)
                    self._count(_kind(run), run.scheduled_for, tell)

    def tell(self, subject: str, day: Moment) -> Explanation | None:
        """Give the counts, and explain the first of the worst. Return None if nothing was due."""
        if not (kinds := [kind for kind in _WORDS if kind in self._counts]):
            return None
        snapshot, told = self._snapshot, self._first[kinds[0]][1]()
        if self._counts.total() == 1 and not self._is_short:
            return told
        tense = "was" if day.latest < snapshot.now else "is"
        times = f"{'at least ' * self._is_short}{counted(self._due, 'time')}"
        jobs = f", for {len(self._jobs):,} jobs" if len(self._jobs) > 1 else ""
        counts = ", ".join(f"{self._counts[kind]:,} {_WORDS[kind]}" for kind in kinds)
        pruned_before = retention.pruned_before(snapshot.tx, sorted(self._jobs))
        return told.led_by(
            f"On {day.day}, {subject!r} {tense} due {times}{jobs}: {counts}.",
            f"Runs that ended before {snapshot.time(pruned_before)} are deleted, and not counted."
            if day.earliest < pruned_before
            else None,
        )

    def _count(self, kind: str, instant: int, tell: Callable[[], Explanation]) -> None:
        self._counts[kind] += 1
        if kind not in self._first or instant < self._first[kind][0]:
            self._first[kind] = instant, tell

    def _recorded(self, instants: Instants, day: Moment) -> Iterator[tuple[int, str, str]]:
        rows = fires_in_period(
            self._snapshot.tx, instants.key, day.earliest, day.latest, MOST_FIRES
        )
        self._is_short |= len(rows) == MOST_FIRES
        # A skipped range may have begun on an earlier day.
        rows += [
            run for run in instants.records_at(day.earliest) if run.scheduled_for < day.earliest
        ]
        backfilled = {(row.job, row.scheduled_for) for row in rows if row.origin == Origin.BACKFILL}
        for row in rows:
            if row.origin == Origin.TRIGGER and instants.only in (None, row.job):
                for instant in self._within(instants, row, day):
                    is_made_up = row.state == State.SKIPPED and (row.job, instant) in backfilled
                    yield instant, row.job, "backfilled" if is_made_up else _kind(row)

    def _within(self, instants: Instants, row: Any, day: Moment) -> Iterator[int]:
        """Yield the day's instants of a run or a skipped range."""
        first, last = row.scheduled_for, row.until or row.scheduled_for
        if first < last and _is_of_present_schedule(instants, first, last):
            step = instants.defined_after if row.reason == Reason.CALENDAR else instants.next_fire
            yield from _steps(step, max(first, day.earliest), min(last, day.latest))
        else:
            # A range records only its ends, and the schedule that had the rest is gone.
            self._is_short |= first < last
            yield from filter(day.holds, {first, last})

    def _unfired(self, instants: Instants, day: Moment) -> Iterator[tuple[int, str, str]]:
        snapshot, row = self._snapshot, instants.row
        if row is None or row.wake_at is None or row.cursor_at >= day.latest:
            return
        first = max(day.earliest, row.cursor_at + 1)
        pauses = {
            job: [
                pause
                for at in (first, snapshot.now, day.latest)
                for pause in snapshot.pauses_over(row.key, job, at)
            ]
            for job in instants.jobs
        }
        has_calendars = instants.timeline and instants.timeline.calendars
        step = instants.defined_after if has_calendars else instants.next_fire
        for instant in _steps(step, first, day.latest):
            is_left_out = has_calendars and instants.next_fire(instant - 1) != instant
            for job in instants.jobs:
                if is_left_out:
                    yield instant, job, "calendar"
                elif any(pause.covers(instant) for pause in pauses[job]):
                    yield instant, job, "paused"
                else:
                    is_late = instant <= snapshot.now - OVERDUE_AFTER
                    yield instant, job, "overdue" if is_late else "upcoming"


def _is_of_present_schedule(instants: Instants, first: int, last: int) -> bool:
    if (row := instants.row) is None or row.anchored_at <= last:
        return row is not None
    # A trigger that catches up has instants from before it was defined.
    has_both_ends = all(instants.defined_after(at - 1) == at for at in (first, last))
    return bool(instants.timeline and stored_options(row.options).catch_up and has_both_ends)


def _steps(after: Callable[[int], int | None], first: int, last: int) -> Iterator[int]:
    instant = after(first - 1)
    while instant is not None and instant <= last:
        yield instant
        instant = after(instant)


def _kind(run: RunRow) -> str:
    if run.state == State.SKIPPED:
        return run.reason if run.reason in _WORDS else "misfire"
    return run.state if run.state in _WORDS else "unfinished"
