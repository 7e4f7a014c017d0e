"""The part of `Scheduler` for operators: definitions, pauses, backfills and listings."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dispatcher.common.instants import When, parse_optional_instant, parse_period
from dispatcher.common.keys import Kind, Selector, parse_key, parse_name
from dispatcher.common.times import Duration, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.common.values import readable
from dispatcher.definitions.calendar import CalendarDefinition
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.handlers.registry import JobOrHandler, handler_name
from dispatcher.operations import backfill, lookups, pause, records
from dispatcher.operations.apply import apply, plan
from dispatcher.operations.apply.write import Progress
from dispatcher.scheduler.client import Client, RunOrId
from dispatcher.scheduler.run_handle import Run
from dispatcher.schedules import Schedule
from dispatcher.store import nodes, pauses

if TYPE_CHECKING:
    from dispatcher.diagnosis import Explanation

ScheduleFile = str | os.PathLike[str] | Mapping[str, Any] | Definitions


class Admin(Client):
    """Defines, pauses and lists jobs, triggers and calendars.

    Defining something replaces any definition with the same key, and keeps its progress.
    """

    def add_job(self, key: str, handler: JobOrHandler | None = None, **options: Any) -> None:
        """Define a job, with a handler or `publish=`. Options are those of the schedule file."""
        name = handler_name(handler) if callable(handler) else handler
        self._define(Definitions(jobs=[JobDefinition.parse(key, {"handler": name, **options})]))

    def add_trigger(
        self, key: str, job: str | Sequence[str], schedule: Schedule | None = None, **options: Any
    ) -> None:
        """Define a trigger that fires one job or several. Options are the schedule file's."""
        trigger = TriggerDefinition.parse(key, {"job": job, **options}, schedule)
        self._define(Definitions(triggers=[trigger]))

    def add_calendar(self, name: str, **fields: Any) -> None:
        """Define a calendar. Its fields are those of the schedule file."""
        self._define(Definitions(calendars=[CalendarDefinition.parse(name, fields, Path())]))

    def schedule(
        self, handler: JobOrHandler, schedule: Schedule, *, key: str | None = None, **options: Any
    ) -> str:
        """Define a job and its trigger under one key, by default the handler's name. Return it."""
        name = handler_name(handler) if callable(handler) else handler
        both = apply.job_with_trigger(key or name, name, schedule, options)
        self._define(both)
        return both.jobs[0].key

    def apply(
        self, file: ScheduleFile, *, prune: bool = False, progress: Progress | None = None
    ) -> records.Applied:
        """Apply a schedule file, or its decoded content, in one transaction."""
        wanted = Definitions.given(file)
        with self._writing() as tx:
            return apply.apply(tx, wanted, prune, progress)

    def plan(self, file: ScheduleFile, *, prune: bool = False) -> records.Applied:
        """Return what `apply` would change, with triggers' next fires before and after."""
        wanted = Definitions.given(file)
        with self.store.read() as tx:
            return plan.plan(tx, wanted, prune)

    def remove_job(self, selector: str) -> records.Applied:
        """Remove jobs with their triggers, and cancel their unfinished runs. History stays."""
        return self._remove("job", selector)

    def remove_trigger(self, selector: str) -> records.Applied:
        """Remove the triggers that a selector matches. Their jobs and history stay."""
        return self._remove("trigger", selector)

    def remove_calendar(self, name: str) -> records.Applied:
        """Remove a calendar. This is refused while a trigger uses it."""
        return self._remove("calendar", name)

    def pause(
        self,
        selector: str,
        *,
        kind: Kind | None = None,
        reason: str | None = None,
        duration: Duration | None = None,
    ) -> list[records.Pause]:
        """Pause a key, "group/*" or "tag:name". `kind` limits that to jobs or to triggers."""
        chosen, why = Selector.parse(selector), reason and readable(str(reason), 500)
        micros = None if duration is None else to_micros(parse_duration(duration, "duration"))
        with self._writing() as tx:
            return pause.pause(tx, chosen, kind, why or None, micros)

    def resume(self, selector: str, *, kind: Kind | None = None) -> records.Resumed:
        """End a selector's pause, and the pauses of the single keys that it matches."""
        chosen = Selector.parse(selector)
        with self._writing() as tx:
            return pause.resume(tx, chosen, kind)

    def backfill_instants(self, trigger: str, start: When, end: When) -> list[datetime]:
        """List the trigger's past instants from `start` to `end`, both included, in its zone."""
        with self.store.read() as tx:
            timeline, now = lookups.timeline(tx, trigger), tx.now
        first, last = parse_period(start, end, timeline.schedule.zone, now, ("start", "end"))
        return backfill.instants(
            timeline, aware_instant(first, "start"), last or from_micros(now), now
        )

    def backfill(self, trigger: str, start: When, end: When) -> list[Run]:
        """Make a run of each of the trigger's jobs for each of `backfill_instants`."""
        instants = self.backfill_instants(trigger, start, end)
        with self._writing() as tx:
            return self._handles(backfill.make_runs(tx, lookups.trigger_row(tx, trigger), instants))

    def jobs(
        self, selector: str | None = None, *, after: str | None = None, limit: int | None = None
    ) -> list[records.JobRecord]:
        """List jobs in key order. `after` takes the last key of the previous page."""
        with self.store.read() as tx:
            return lookups.jobs(tx, selector, after, limit)

    def triggers(
        self,
        selector: str | None = None,
        *,
        job: str | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[records.TriggerRecord]:
        """List triggers as `jobs` lists jobs. `job` keeps only those that fire that job."""
        with self.store.read() as tx:
            return lookups.triggers(tx, selector, job, after, limit)

    def get_job(self, key: str) -> records.JobRecord:
        """Return the job with this key, or raise `NotFound`."""
        with self.store.read() as tx:
            return lookups.job(tx, parse_key(key))

    def get_trigger(self, key: str) -> records.TriggerRecord:
        """Return the trigger with this key, or raise `NotFound`."""
        with self.store.read() as tx:
            return lookups.trigger_records(tx, [lookups.trigger_row(tx, key)])[0]

    def calendars(self) -> list[records.CalendarRecord]:
        """List all calendars, in name order."""
        with self.store.read() as tx:
            return lookups.calendars(tx)

    def upcoming(self, trigger: str, count: int = 5, after: When | None = None) -> list[datetime]:
        """List a trigger's next fires in its zone, ignoring pauses. `after` may be in the past."""
        with self.store.read() as tx:
            timeline = lookups.timeline(tx, trigger)
            moment = parse_optional_instant(after, "after", timeline.schedule.zone)
            moment = moment or from_micros(tx.now)
        return plan.next_fires(timeline, moment, lookups.checked_limit(count, "count"))

    def pauses(self) -> list[records.Pause]:
        """List the pauses that have not ended."""
        with self.store.read() as tx:
            return [records.Pause.of(row) for row in pauses.active(tx)]

    def changes(
        self, key: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[records.LoggedChange]:
        """List when definitions were added, changed, removed, paused or resumed, newest first."""
        key, after = key and parse_name(key, "key"), after and parse_name(after, "after")
        with self.store.read() as tx:
            return lookups.changes(tx, key, after, lookups.checked_limit(limit))

    def workers(self) -> list[records.NodeRecord]:
        """List the schedulers and workers that are alive."""
        with self.store.read() as tx:
            live = sorted(nodes.live(tx), key=lambda node: (node.kind, node.id))
        return [records.NodeRecord.of(node) for node in live]

    def why(self, key: RunOrId, at: datetime | str | None = None) -> "Explanation":
        """Explain a run, or a trigger's or job's latest due instant, or its instant `at`."""
        from dispatcher.diagnosis import explain

        return explain(self.store, key, at)

    def _define(self, wanted: Definitions) -> None:
        with self._writing() as tx:
            apply.apply(tx, wanted)

    def _remove(self, kind: str, selector: str) -> records.Applied:
        with self._writing() as tx:
            return apply.remove(tx, kind, selector)
