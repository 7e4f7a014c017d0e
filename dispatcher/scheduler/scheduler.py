"""The one object that users hold. It checks arguments, opens a transaction, and delegates."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self

from dispatcher.broker import Broker
from dispatcher.common.clock import Clock
from dispatcher.common.errors import InvalidInput
from dispatcher.common.events import Event, Fire
from dispatcher.common.keys import Kind, Selector, parse_key, parse_name
from dispatcher.common.times import Duration, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.common.values import readable
from dispatcher.definitions.calendar import CalendarDefinition
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.diagnosis import Explanation, Finding, examine, explain
from dispatcher.handlers.registry import handler_name
from dispatcher.handlers.tracing import current_trace
from dispatcher.operations import cancel_move_retry, enqueue, lookups, pause, records
from dispatcher.operations.apply import apply, plan
from dispatcher.operations.apply.write import Progress
from dispatcher.operations.enqueue import JobOrHandler, RunRequest
from dispatcher.protocol.topology import Namespace
from dispatcher.runtime.listeners import Listener, checked_callback
from dispatcher.runtime.runtime import Runtime
from dispatcher.scheduler.run_handle import Run
from dispatcher.schedules import Schedule
from dispatcher.store import nodes, pauses
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin
from dispatcher.store.store import Store

ScheduleFile = str | os.PathLike[str] | Mapping[str, Any] | Definitions
RunOrId = Run | records.RunRecord | str


class Scheduler:
    """Defines jobs and triggers in a store, enqueues runs and, once started, fires them.

    Defining and enqueueing need only `db`. Leaving a `with` block shuts it down.
    """

    def __init__(
        self,
        db: str | os.PathLike[str] | None = None,
        broker: str | Broker | None = None,
        *,
        namespace: str | None = None,
        retention: Duration | None = None,
        concurrency: int | None = None,
        create: bool = True,
        clock: Clock | None = None,
    ) -> None:
        if not (db := db or os.environ.get("DISPATCHER_DB")):
            raise InvalidInput(
                "no store is set; give db= or DISPATCHER_DB a postgresql:// URL, "
                'the path of a SQLite file, or "memory" for a throwaway one'
            )
        if retention is None:
            retention = os.environ.get("DISPATCHER_RETENTION") or "30d"
        if (keep := parse_duration(retention, "retention")) < timedelta(seconds=1):
            raise InvalidInput("retention is under a second; give a longer one, such as 30d")
        # These two serve the command line, the dashboard and the test kit; they are not API.
        self.store = Store(db, create=create, clock=clock)
        broker = broker or os.environ.get("DISPATCHER_BROKER") or None
        self.runtime = Runtime(
            self.store, broker, Namespace.configured(namespace), keep, concurrency
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()

    # Running

    def start(self) -> None:
        """Begin firing, on background threads. Any number of schedulers may share a store."""
        self.runtime.start()

    def standby(self) -> None:
        """Stop firing and publishing until the next `start`. Results are still collected."""
        self.runtime.standby()

    def shutdown(self, wait: bool = True) -> None:
        """Stop, and close all connections. With `wait`, an embedded worker finishes its jobs."""
        self.runtime.shutdown(wait)
        self.store.close()

    def wait(self, timeout: Duration | None = None) -> bool:
        """Block until it has stopped, and say whether it has. Raises `EngineFailed` if it died."""
        patience = None if timeout is None else parse_duration(timeout, "timeout").total_seconds()
        return self.runtime.wait(patience)

    def listen(
        self,
        callback: Callable[[Event], object],
        kinds: str | Iterable[str] = (),
        *,
        match: str | None = None,
    ) -> Listener:
        """Hear of what this process commits. `match` is a key, "group/*" or "tag:name"."""
        return self.runtime.listen(callback, kinds, match)

    def veto(self, hook: Callable[[Fire], object]) -> Callable[[Fire], object]:
        """Ask `hook` before each trigger's run is published. Returning a reason stops the run."""
        checked_callback(hook, "the veto hook")
        self.runtime.vetoes.append(hook)
        return hook

    # Defining. Each of these adds, or replaces what has that key, keeping its progress.

    def add_job(self, key: str, handler: JobOrHandler | None = None, **options: Any) -> None:
        """Options are those of the schedule file. Give a handler, or `publish=`."""
        name = handler_name(handler) if callable(handler) else handler
        self._define(Definitions(jobs=[JobDefinition.parse(key, {"handler": name, **options})]))

    def add_trigger(
        self, key: str, job: str | Sequence[str], schedule: Schedule | None = None, **options: Any
    ) -> None:
        trigger = TriggerDefinition.parse(key, {"job": job, **options}, schedule)
        self._define(Definitions(triggers=[trigger]))

    def add_calendar(self, name: str, **fields: Any) -> None:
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
        """What `apply` would do, with triggers' next fires before and after. Changes nothing."""
        wanted = Definitions.given(file)
        with self.store.read() as tx:
            return plan.plan(tx, wanted, prune)

    def remove_job(self, selector: str) -> records.Applied:
        """Remove jobs with their triggers, and cancel their unfinished runs. History stays."""
        return self._remove("job", selector)

    def remove_trigger(self, selector: str) -> records.Applied:
        return self._remove("trigger", selector)

    def remove_calendar(self, name: str) -> records.Applied:
        return self._remove("calendar", name)

    def pause(
        self,
        selector: str,
        *,
        kind: Kind | None = None,
        reason: str | None = None,
        duration: Duration | None = None,
    ) -> list[records.Pause]:
        """Pause a key, "group/*" or "tag:name": jobs and triggers alike, unless `kind` says."""
        chosen, why = Selector.parse(selector), reason and readable(str(reason), 500)
        micros = None if duration is None else to_micros(parse_duration(duration, "duration"))
        with self._writing() as tx:
            return pause.pause(tx, chosen, kind, why or None, micros)

    def resume(self, selector: str, *, kind: Kind | None = None) -> records.Resumed:
        chosen = Selector.parse(selector)
        with self._writing() as tx:
            return pause.resume(tx, chosen, kind)

    # Runs

    def enqueue(
        self,
        job: JobOrHandler,
        data: Mapping[str, Any] | None = None,
        *,
        after: Duration | None = None,
        at: datetime | None = None,
        key: str | None = None,
        priority: int | None = None,
        connection: object = None,
    ) -> Run:
        """Run a job once. If an unfinished run has this `key`, that run is returned instead.

        With `connection`, the run commits or rolls back with the caller's transaction.
        """
        request = RunRequest(data, after, at, key, priority)
        return self.enqueue_many(job, [request], connection=connection)[0]

    def enqueue_many(
        self,
        job: JobOrHandler,
        items: Iterable[Mapping[str, Any] | RunRequest],
        *,
        connection: object = None,
    ) -> list[Run]:
        """Enqueue a run for each item, its data or a `RunRequest`, in one transaction."""
        calls = enqueue.checked_calls(job, items, current_trace())
        with self._writing(connection) as tx:
            return self._handles(enqueue.enqueue(tx, calls, Origin.ENQUEUE))

    def fire(self, job: str, data: Mapping[str, Any] | None = None) -> Run:
        """Run a stored job now, beside its triggers."""
        calls = enqueue.checked_calls(job, [RunRequest(data)], current_trace())
        with self._writing() as tx:
            return self._handles(enqueue.enqueue(tx, calls, Origin.FIRE))[0]

    def backfill_instants(self, trigger: str, start: datetime, end: datetime) -> list[datetime]:
        """The trigger's past fires from `start` to `end`, both included."""
        with self.store.read() as tx:
            timeline, now = lookups.timeline(tx, trigger), tx.now
        return enqueue.backfill_instants(timeline, start, end, now)

    def backfill(self, trigger: str, start: datetime, end: datetime) -> list[Run]:
        """Make a run of each of the trigger's jobs for each of `backfill_instants`."""
        instants = self.backfill_instants(trigger, start, end)
        with self._writing() as tx:
            return self._handles(enqueue.backfill(tx, lookups.trigger_row(tx, trigger), instants))

    def cancel(
        self, run: RunOrId | None = None, *, key: str | None = None, connection: object = None
    ) -> cancel_move_retry.Cancelled:
        """Return "cancelled" if that is final, or "requested" if a worker may have the run.

        Otherwise it had already "finished", or "not_found": no unfinished run has the key.
        """
        target = cancel_move_retry.Target.parse(run, key)
        with self._writing(connection) as tx:
            return cancel_move_retry.cancel(tx, target)

    def move(
        self,
        run: RunOrId | None = None,
        *,
        key: str | None = None,
        after: Duration | None = None,
        at: datetime | None = None,
        connection: object = None,
    ) -> Run:
        """Give a new time to an enqueued run that has not been published."""
        target, timing = cancel_move_retry.Target.parse(run, key), enqueue.checked_timing(after, at)
        with self._writing(connection) as tx:
            return self._handles([cancel_move_retry.move(tx, target, *timing)])[0]

    def retry(self, *runs: RunOrId) -> list[Run]:
        """Run failed or cancelled runs again, under the same ids."""
        ids = [cancel_move_retry.checked_run_id(run) for run in runs]
        with self._writing() as tx:
            return self._handles(cancel_move_retry.retry(tx, ids, strict=True))

    def retry_failed(
        self,
        *,
        job: str | None = None,
        trigger: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> list[Run]:
        """Run again every failed run that `runs` would list with these filters."""
        retried, after = [], None
        while page := self.runs(
            job=job, trigger=trigger, state="failed", since=since, until=until, after=after
        ):
            with self._writing() as tx:
                retried += cancel_move_retry.retry(tx, [run.id for run in page], strict=False)
            after = page[-1].position
        return self._handles(retried)

    # Looking

    def runs(
        self,
        *,
        job: str | None = None,
        trigger: str | None = None,
        state: str | Iterable[str] = (),
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[records.RunRecord]:
        """Runs and skipped ranges, newest first. `after` takes the `position` of a listed run."""
        wanted = lookups.run_filter(job, trigger, state, since, until)
        with self.store.read() as tx:
            return lookups.runs(tx, wanted, after, lookups.checked_limit(limit))

    def get_run(self, run: RunOrId | None = None, *, key: str | None = None) -> records.RunRecord:
        """One run, with its data and failed attempts; by `key`, the unfinished one."""
        target = cancel_move_retry.Target.parse(run, key)
        with self.store.read() as tx:
            return lookups.run(tx, target.require(tx))

    def jobs(
        self, selector: str | None = None, *, after: str | None = None, limit: int | None = None
    ) -> list[records.JobRecord]:
        """In key order. `after` takes the last key of the previous page."""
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
        with self.store.read() as tx:
            return lookups.triggers(tx, selector, job, after, limit)

    def get_job(self, key: str) -> records.JobRecord:
        with self.store.read() as tx:
            return lookups.job(tx, parse_key(key))

    def get_trigger(self, key: str) -> records.TriggerRecord:
        with self.store.read() as tx:
            return lookups.trigger_records(tx, [lookups.trigger_row(tx, key)])[0]

    def calendars(self) -> list[records.CalendarRecord]:
        with self.store.read() as tx:
            return lookups.calendars(tx)

    def upcoming(
        self, trigger: str, count: int = 5, after: datetime | None = None
    ) -> list[datetime]:
        """The next fires by the definition, in the trigger's zone. `after` may be in the past."""
        with self.store.read() as tx:
            timeline = lookups.timeline(tx, trigger)
            moment = from_micros(tx.now) if after is None else aware_instant(after, "after")
        return plan.next_fires(timeline, moment, lookups.checked_limit(count, "count"))

    def pauses(self) -> list[records.Pause]:
        with self.store.read() as tx:
            return [records.Pause.of(row) for row in pauses.active(tx)]

    def changes(
        self, key: str | None = None, *, after: str | None = None, limit: int = 100
    ) -> list[records.LoggedChange]:
        """When definitions were added, changed, removed, paused and resumed, newest first."""
        key, after = key and parse_name(key, "key"), after and parse_name(after, "after")
        with self.store.read() as tx:
            return lookups.changes(tx, key, after, lookups.checked_limit(limit))

    def workers(self) -> list[records.NodeRecord]:
        """Live schedulers and workers."""
        with self.store.read() as tx:
            live = sorted(nodes.live(tx), key=lambda node: (node.kind, node.id))
        return [records.NodeRecord.of(node) for node in live]

    def why(self, key: RunOrId, at: datetime | str | None = None) -> Explanation:
        """What became of a run, or of a trigger's or job's latest due instant, or the one `at`."""
        return explain(self.store, key, at)

    def doctor(self) -> list[Finding]:
        """Check the store, the broker, schedulers, workers and all that waits on them."""
        runtime = self.runtime
        open_broker = runtime.open_broker if runtime.has_broker else None
        return examine(self.store, open_broker, runtime.namespace)

    @contextmanager
    def _writing(self, connection: object = None) -> Iterator[Transaction]:
        with self.store.write(connection) as tx:
            yield tx
        self.runtime.poke()

    def _define(self, wanted: Definitions) -> None:
        with self._writing() as tx:
            apply.apply(tx, wanted)

    def _remove(self, kind: str, selector: str) -> records.Applied:
        with self._writing() as tx:
            return apply.remove(tx, kind, selector)

    def _handles(self, ids: Iterable[str]) -> list[Run]:
        before_poll = self.runtime.before_poll
        return [Run(run_id, self.store, before_poll) for run_id in ids]
