"""The part of `Scheduler` that adds, changes and removes definitions."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Unpack

from dispatcher.common.data import fingerprint
from dispatcher.common.errors import InvalidInput
from dispatcher.common.keys import parse_key
from dispatcher.common.times import from_micros, to_micros
from dispatcher.common.values import EMPTY_MAP
from dispatcher.definitions.calendar import CalendarDefinition
from dispatcher.definitions.feed import FeedDefinition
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
from dispatcher.operations import export, leftover_runs
from dispatcher.operations.apply import apply, plan
from dispatcher.operations.apply.outcome import Applied
from dispatcher.operations.apply.write import Progress
from dispatcher.protocol.messages import PackedRequest
from dispatcher.scheduler.client import Client
from dispatcher.schedules import Schedule
from dispatcher.schedules.at import At
from dispatcher.store import definition_index
from dispatcher.store.database.transaction import Transaction

ScheduleFile = str | os.PathLike[str] | Mapping[str, Any] | Definitions


class Defining(Client):
    """Defines jobs, triggers, calendars, shared limits and feeds.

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
            add_jobs_of(tx, *followers_in(options).values())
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
            add_jobs_of(tx, fired)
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

    def add_feed(
        self,
        queue: str,
        job: JobOrHandler,
        *,
        max_backlog: int | None = None,
        description: str | None = None,
        connection: object = None,
    ) -> None:
        """Have each message in a queue of yours become a run of this job."""
        fields = {"job": job_key(job), "max_backlog": max_backlog, "description": description}
        wanted = Definitions(feeds=[FeedDefinition.parse(queue, fields)])
        with self._writing(connection, "add_feed") as tx:
            add_jobs_of(tx, [job])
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
            add_jobs_of(tx, *followers_in(options).values())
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
        take_over: bool = False,
        cancel_runs: bool = False,
        progress: Progress | None = None,
        connection: object = None,
    ) -> Applied:
        """Apply a schedule file, or its decoded content, in one transaction.

        It is refused if it would change another named source's keys, without `take_over`, or if it
        would prune a job that has enqueued runs, without `cancel_runs`.
        """
        wanted = Definitions.given(file)
        with self._writing(connection, "apply") as tx:
            applied = apply.apply(
                tx, wanted, prune, progress, take_over=take_over, cancel_runs=cancel_runs
            )
        return self._finished(applied, connection)

    def _finished(self, applied: Applied, connection: object) -> Applied:
        if connection is None and any(
            (each.kind, each.action) == ("job", "removed")
            or each.differences.keys() & {"key", "paused"}
            for each in applied.changes
        ):
            leftover_runs.finish(self.store)
        return applied

    def plan(
        self,
        file: ScheduleFile | None = None,
        *,
        prune: bool = False,
        declared: bool = False,
        take_over: bool = False,
    ) -> Applied:
        """Return what `apply` would change, with triggers' next fires before and after.

        With `declared`, add what workers with this process's handlers would change.
        """
        wanted = Definitions() if file is None else Definitions.given(file)
        code = announcement_here() if declared else None
        with self.store.read() as tx:
            return plan.plan(tx, wanted, prune, code, take_over)

    def export(self, source: str | None = None) -> str:
        """Return a schedule file with every definition, or one source's. No secret is hidden."""
        with self.store.read() as tx:
            return export.export(tx, source)

    def remove_job(
        self,
        selector: JobOrHandler,
        *,
        cancel_runs: bool = False,
        take_over: bool = False,
        dry_run: bool = False,
        connection: object = None,
    ) -> Applied:
        """Remove jobs with their triggers. One that has enqueued runs needs `cancel_runs`.

        History stays. A job that running workers declare too goes back to what its decorator says.
        Another source's triggers need `take_over`. With `dry_run`, return what would be removed.
        """
        return self._remove("job", job_key(selector), connection, dry_run, cancel_runs, take_over)

    def remove_trigger(
        self, selector: str, *, dry_run: bool = False, connection: object = None
    ) -> Applied:
        """Remove the triggers that a selector matches. Their jobs and history stay."""
        return self._remove("trigger", selector, connection, dry_run)

    def remove_calendar(
        self, name: str, *, dry_run: bool = False, connection: object = None
    ) -> Applied:
        """Remove a calendar. This is refused while a trigger uses it."""
        return self._remove("calendar", name, connection, dry_run)

    def remove_limit(
        self, name: str, *, dry_run: bool = False, connection: object = None
    ) -> Applied:
        """Remove a shared limit. This is refused while a job names it."""
        return self._remove("limit", name, connection, dry_run)

    def remove_feed(
        self, queue: str, *, dry_run: bool = False, connection: object = None
    ) -> Applied:
        """Stop reading a queue. Its messages stay there, and the runs that it has made go on."""
        return self._remove("feed", queue, connection, dry_run)

    def _remove(
        self,
        kind: str,
        selector: str,
        connection: object,
        dry_run: bool,
        cancel_runs: bool = False,
        take_over: bool = False,
    ) -> Applied:
        if dry_run and connection is None:
            with self.store.read() as tx:
                return apply.remove(tx, kind, selector, dry_run=True, take_over=take_over)
        with self._writing(connection, f"remove_{kind}") as tx:
            removed = apply.remove(tx, kind, selector, cancel_runs, dry_run, take_over)
        for change in () if dry_run else removed.changes:
            if change.kind in ("job", "trigger"):
                self._scheduled.pop(change.key, None)
        return self._finished(removed, connection)


def add_jobs_of(tx: Transaction, *lists: Sequence[JobOrHandler]) -> None:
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
