"""The part of `Scheduler` for operators: definitions, pauses, backfills and listings."""

import os
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from dispatcher.common.data import fingerprint
from dispatcher.common.errors import InvalidInput
from dispatcher.common.instants import When, parse_optional_instant, parse_period
from dispatcher.common.keys import Kind, Selector, parse_key, parse_name
from dispatcher.common.times import Duration, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.common.values import EMPTY_MAP, readable
from dispatcher.definitions.calendar import CalendarDefinition
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.keywords import (
    AnyJobKeywords,
    CalendarKeywords,
    ScheduleKeywords,
    TriggerKeywords,
)
from dispatcher.definitions.limit import LimitDefinition
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.handlers.announcing import announcement_here
from dispatcher.handlers.registry import (
    JobOrHandler,
    followers_in,
    handler_for,
    is_handler,
    job_key,
    with_job_keys,
)
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.job_for_request import job_for
from dispatcher.operations import backfill, lookups, pause, records, shared_limits
from dispatcher.operations.apply import apply, plan
from dispatcher.operations.apply.write import Progress
from dispatcher.protocol.messages import PackedRequest
from dispatcher.scheduler.client import Client, RunOrId
from dispatcher.scheduler.run_handle import Run
from dispatcher.schedules import Schedule
from dispatcher.schedules.at import At
from dispatcher.store import definition_index, nodes, pauses
from dispatcher.store.database.transaction import Transaction

if TYPE_CHECKING:
    from dispatcher.diagnosis import Explanation

ScheduleFile = str | os.PathLike[str] | Mapping[str, Any] | Definitions


class Admin(Client):
    """Defines, pauses and lists jobs, triggers, calendars and shared limits.

    Defining something replaces any definition with the same key, and keeps its progress.
    """

    def add_job(
        self,
        key: str,
        handler: JobOrHandler | None = None,
        *,
        connection: object = None,
        **options: Unpack[AnyJobKeywords],
    ) -> None:
        """Define a job, with a handler or `publish=`. Options are those of the schedule file."""
        name, fields, declared = _for_handler(handler, options)
        wanted = Definitions(jobs=[JobDefinition.parse(key, {"handler": name, **fields})])
        if is_handler(handler) and (per := wanted.jobs[0].options.per):
            handler_for(handler).parameters.check_per(per)
        with self._writing(connection, "add_job") as tx:
            _add_jobs_of(tx, *followers_in(options).values())
            apply.define_job(tx, wanted, declared, is_scheduled=False)

    def add_trigger(
        self,
        key: str,
        job: JobOrHandler | Sequence[JobOrHandler],
        schedule: Schedule | None = None,
        *,
        connection: object = None,
        **options: Unpack[TriggerKeywords],
    ) -> None:
        """Define a trigger that fires one job or several. Options are the schedule file's."""
        fired: Sequence[Any] = job if isinstance(job, list | tuple) else [job]
        keys = list(map(job_key, fired)) if any(map(is_handler, fired)) else job
        trigger = TriggerDefinition.parse(
            key, {"job": keys, **options}, schedule and self._placed(schedule)
        )
        with self._writing(connection, "add_trigger") as tx:
            _add_jobs_of(tx, fired)
            apply.apply(tx, Definitions(triggers=[trigger]))

    def add_calendar(
        self, name: str, *, connection: object = None, **fields: Unpack[CalendarKeywords]
    ) -> None:
        """Define a calendar. Its fields are those of the schedule file."""
        calendar = CalendarDefinition.parse(name, fields, Path())
        with self._writing(connection, "add_calendar") as tx:
            apply.apply(tx, Definitions(calendars=[calendar]))

    def add_limit(
        self,
        name: str,
        *,
        max_concurrent: int | None = None,
        rate_limit: str | None = None,
        connection: object = None,
    ) -> None:
        """Define a limit that is shared by every job with `limit=name`. An edit acts at once."""
        fields = {"max_concurrent": max_concurrent, "rate_limit": rate_limit}
        wanted = Definitions(limits=[LimitDefinition.parse(name, fields)])
        with self._writing(connection, "add_limit") as tx:
            apply.apply(tx, wanted)

    def schedule(
        self,
        handler: JobOrHandler,
        schedule: Schedule,
        *,
        key: str | None = None,
        connection: object = None,
        **options: Unpack[ScheduleKeywords],
    ) -> str:
        """Define a job and its trigger under one key, by default the handler's name. Return it.

        `data` is the trigger's. The job keeps any other options that `add_job` or a file gave it.
        """
        name, fields, declared = _for_handler(handler, options)
        both = apply.job_with_trigger(key or name, name, self._placed(schedule), fields)
        [trigger] = both.triggers
        fires = (trigger.schedule, fingerprint(trigger.data))
        if not key and self._scheduled.get(trigger.key, fires) != fires:
            raise InvalidInput(
                f"{name} is already scheduled with other times or data, which this would replace; "
                f"give each its own key=, or write key={trigger.key!r} to replace it"
            )
        with self._writing(connection, "schedule") as tx:
            _add_jobs_of(tx, *followers_in(options).values())
            apply.define_job(tx, both, declared, is_scheduled=True)
        if not key or trigger.key in self._scheduled:
            self._scheduled[trigger.key] = fires
        return trigger.key

    def _placed(self, schedule: Schedule) -> Schedule:
        if isinstance(schedule, At):
            given = to_micros(schedule.instant)
            if (placed := self.runtime.place_time(given)) != given:
                return At(from_micros(placed), timezone=schedule.zone)
        return schedule

    @cached_property
    def _scheduled(self) -> dict[str, object]:
        """The times and data that `schedule` was given here, for each call that gave no key."""
        return {}

    def apply(
        self,
        file: ScheduleFile,
        *,
        prune: bool = False,
        progress: Progress | None = None,
        connection: object = None,
    ) -> records.Applied:
        """Apply a schedule file, or its decoded content, in one transaction."""
        wanted = Definitions.given(file)
        with self._writing(connection, "apply") as tx:
            return apply.apply(tx, wanted, prune, progress)

    def plan(
        self, file: ScheduleFile | None = None, *, prune: bool = False, declared: bool = False
    ) -> records.Applied:
        """Return what `apply` would change, with triggers' next fires before and after.

        With `declared`, add what workers with this process's handlers would change.
        """
        wanted = Definitions() if file is None else Definitions.given(file)
        code = announcement_here() if declared else None
        with self.store.read() as tx:
            return plan.plan(tx, wanted, prune, code)

    def remove_job(self, selector: JobOrHandler, *, connection: object = None) -> records.Applied:
        """Remove jobs with their triggers, and cancel their unfinished runs. History stays.

        A job that running workers declare too goes back to what its decorator says.
        """
        return self._remove("job", job_key(selector), connection)

    def remove_trigger(self, selector: str, *, connection: object = None) -> records.Applied:
        """Remove the triggers that a selector matches. Their jobs and history stay."""
        return self._remove("trigger", selector, connection)

    def remove_calendar(self, name: str, *, connection: object = None) -> records.Applied:
        """Remove a calendar. This is refused while a trigger uses it."""
        return self._remove("calendar", name, connection)

    def remove_limit(self, name: str, *, connection: object = None) -> records.Applied:
        """Remove a shared limit. This is refused while a job names it."""
        return self._remove("limit", name, connection)

    def pause(
        self,
        selector: JobOrHandler,
        *,
        kind: Kind | None = None,
        reason: str | None = None,
        duration: Duration | None = None,
        connection: object = None,
    ) -> list[records.Pause]:
        """Pause a key, a handler, "group/*" or "tag:name". `kind` picks jobs or triggers."""
        chosen, why = Selector.parse(job_key(selector)), reason and readable(str(reason), 500)
        micros = None if duration is None else to_micros(parse_duration(duration, "duration"))
        with self._writing(connection, "pause") as tx:
            _add_jobs_of(tx, [selector])
            return pause.pause(tx, chosen, kind, why or None, micros)

    def resume(
        self, selector: JobOrHandler, *, kind: Kind | None = None, connection: object = None
    ) -> records.Resumed:
        """End a selector's pause, and the pauses of the single keys that it matches."""
        chosen = Selector.parse(job_key(selector))
        with self._writing(connection, "resume") as tx:
            return pause.resume(tx, chosen, kind)

    def backfill_instants(self, trigger: str, start: When, end: When) -> list[datetime]:
        """List the trigger's past instants from `start` to `end`, both included, in its zone."""
        with self.store.read() as tx:
            return _instants(tx, trigger, start, end)

    def backfill(
        self, trigger: str, start: When, end: When, *, connection: object = None
    ) -> list[Run]:
        """Make a run of each of the trigger's jobs for each of `backfill_instants`."""
        with self._writing(connection, "backfill") as tx:
            instants = _instants(tx, trigger, start, end)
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
        job: JobOrHandler | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[records.TriggerRecord]:
        """List triggers as `jobs` lists jobs. `job` keeps only those that fire that job."""
        with self.store.read() as tx:
            return lookups.triggers(
                tx, selector, None if job is None else job_key(job), after, limit
            )

    def get_job(self, key: JobOrHandler) -> records.JobRecord:
        """Return the job with this key, or a handler's own job, or raise `NotFound`."""
        with self.store.read() as tx:
            return lookups.job(tx, parse_key(job_key(key)))

    def get_trigger(self, key: str) -> records.TriggerRecord:
        """Return the trigger with this key, or raise `NotFound`."""
        with self.store.read() as tx:
            return lookups.trigger_records(tx, [lookups.trigger_row(tx, key)])[0]

    def calendars(self) -> list[records.CalendarRecord]:
        """List all calendars, in name order."""
        with self.store.read() as tx:
            return lookups.calendars(tx)

    def limits(self) -> list[shared_limits.LimitRecord]:
        """List the shared limits in name order, with the runs that have and await their places."""
        with self.store.read() as tx:
            return shared_limits.listed(tx)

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

    def why(self, key: RunOrId | JobOrHandler, at: datetime | str | None = None) -> "Explanation":
        """Explain a run, or a trigger's or job's latest due instant, or its instant `at`."""
        from dispatcher.diagnosis import explain

        return explain(self.store, job_key(key) if is_handler(key) else key, at)

    def _remove(self, kind: str, selector: str, connection: object) -> records.Applied:
        with self._writing(connection, f"remove_{kind}") as tx:
            removed = apply.remove(tx, kind, selector)
        for change in removed.changes:
            if change.kind in ("job", "trigger"):
                self._scheduled.pop(change.key, None)
        return removed


def _instants(tx: Transaction, trigger: str, start: When, end: When) -> list[datetime]:
    timeline, now = lookups.timeline(tx, trigger), tx.now
    first, last = parse_period(start, end, timeline.schedule.zone, now, ("start", "end"))
    return backfill.instants(timeline, aware_instant(first, "start"), last or from_micros(now), now)


def _add_jobs_of(tx: Transaction, *lists: Sequence[JobOrHandler]) -> None:
    """Give each handler in these lists its own job, as enqueueing it would."""
    for each in (handler_for(item) for items in lists for item in items if is_handler(item)):
        if not definition_index.existing(tx, "job", [key := parse_key(each.name, "job")]):
            job_for(ChangeSet(tx), PackedRequest(key, handler=key, declared=each.packed_options))


def _for_handler(
    handler: JobOrHandler | None, options: Mapping[str, Any]
) -> tuple[Any, Mapping[str, Any], bytes | None]:
    """Return a handler's name, the options with plain data, and what its decorator declares."""
    options = with_job_keys(options)
    if not is_handler(handler):
        return handler, options, None
    found = handler_for(handler)
    if isinstance(data := options.get("data"), Mapping):
        options = {**options, "data": found.to_plain(data)}
    return found.name, options, found.declaration.packed_options or EMPTY_MAP
