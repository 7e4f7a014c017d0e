"""The part of `Scheduler` that acts on many things at once: pauses, cancels, retries, backfills."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from dispatcher.common.chunks import chunks
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import When, parse_period
from dispatcher.common.keys import Kind, Selector
from dispatcher.common.times import Duration, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.common.values import readable
from dispatcher.handlers.registry import JobOrHandler, is_handler, job_key
from dispatcher.lifecycle.firing import timeline_for
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.operations import backfill, lookups, pause, records
from dispatcher.operations.cancel_move_retry import Retry
from dispatcher.scheduler.batch_handle import Batch
from dispatcher.scheduler.client import Client, RunOrId
from dispatcher.scheduler.defining import add_jobs_of
from dispatcher.scheduler.in_bulk import PART, InBulk, Retried
from dispatcher.scheduler.run_handle import Run
from dispatcher.schedules.schedule import Zone
from dispatcher.store import aliases, definition_index, pauses
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.run_row import State
from dispatcher.store.runs import UNFINISHED
from dispatcher.store.triggers import TriggerRow


class Controls(Client):
    """Pauses and resumes jobs and triggers, cancels and retries runs by filter, and backfills.

    With `dry_run`, a method changes nothing, and returns what it would have done.
    """

    def pause(
        self,
        selector: JobOrHandler,
        *,
        kind: Kind | None = None,
        reason: str | None = None,
        duration: Duration | None = None,
        dry_run: bool = False,
        connection: object = None,
    ) -> list[records.Pause]:
        """Pause a key, a handler, "group/*", "tag:name" or "*". `kind` picks jobs or triggers.

        With the same reason as an earlier one it is the same pause, which can only grow longer.
        """
        chosen = Selector.unless_everything(job_key(selector))
        micros = None if duration is None else to_micros(parse_duration(duration, "duration"))
        if micros == 0:
            raise InvalidInput(
                f"duration {short_repr(duration)} would pause nothing; "
                'give a length such as "2h", or leave it out to pause until resumed'
            )
        with self._writing(connection, "pause") as tx:
            if not dry_run:
                add_jobs_of(tx, [selector])
            return pause.pause(tx, chosen, kind, _reason(reason) or None, micros, dry_run)

    def resume(
        self,
        selector: JobOrHandler,
        *,
        kind: Kind | None = None,
        reason: str | None = None,
        all: bool = False,
        dry_run: bool = False,
        connection: object = None,
    ) -> records.Resumed:
        """Lift the pause that was made with this selector. Of several, give `reason` or `all`."""
        chosen = Selector.unless_everything(job_key(selector))
        with self._writing(connection, "resume") as tx:
            resumed = pause.resume(tx, chosen, kind, _reason(reason), all, dry_run)
            held = pauses.held_runs(tx) if resumed.lifted and not dry_run else []
            pauses.wake_runs(tx, held[:PART])
        InBulk(self, "resume", connection).in_parts(held[PART:], pauses.wake_runs)
        return resumed

    def pauses(self) -> list[records.Pause]:
        """List the pauses that have not ended, oldest first."""
        with self.store.read() as tx:
            return pause.described(tx, pauses.active(tx))

    def cancel_many(
        self,
        *,
        job: JobOrHandler | None = None,
        trigger: str | None = None,
        batch: Batch[Any] | str | None = None,
        parent: RunOrId | None = None,
        lane: str | int | UUID | None = None,
        state: records.RunState | Iterable[records.RunState] = (),
        since: When | None = None,
        until: When | None = None,
        timezone: Zone | None = None,
        dry_run: bool = False,
        connection: object = None,
    ) -> records.CancelCounts:
        """Cancel every unfinished run that `runs` would list with these filters.

        With the `state` "failed", it frees the ordered lanes that matching failed runs hold.
        """
        bulk = InBulk(self, "cancel_many", connection, dry_run)
        with bulk.reading() as tx:
            period = parse_period(since, until, timezone, tx.now)
            wanted = lookups.related_to(_filter(job, trigger, state, period), batch, parent, lane)
            if job is None and wanted == RunFilter(states=[]):
                raise InvalidInput('no filter is given; to cancel every run, give job="*"')
            if ended := [each for each in wanted.states if each not in (*UNFINISHED, "failed")]:
                raise InvalidInput(
                    f"state is '{ended[0]}', so those runs have ended; use {', '.join(UNFINISHED)}"
                )
            # A mistyped key must not look like one that has nothing to cancel.
            if wanted.trigger is not None:
                lookups.trigger_row(tx, wanted.trigger)
            key = None if is_handler(job) else wanted.job_key
            if key is not None and not definition_index.existing(tx, "job", [key]):
                raise not_found(tx, "job", key)
            _refuse_former_name(tx, wanted)
        return bulk.cancel(wanted)

    def retry_failed(
        self,
        *,
        job: JobOrHandler | None = None,
        trigger: str | None = None,
        batch: Batch[Any] | str | None = None,
        parent: RunOrId | None = None,
        lane: str | int | UUID | None = None,
        state: Literal["failed", "cancelled"] = "failed",
        since: When | None = None,
        until: When | None = None,
        finished_since: When | None = None,
        finished_until: When | None = None,
        timezone: Zone | None = None,
        now: bool = False,
        dry_run: bool = False,
    ) -> Retried:
        """Run again every failed run that `runs` would list with these filters.

        `since` and `until` are about when runs were due. With `state="cancelled"`, it brings back
        cancelled runs instead, each at its own time unless `now` is set.
        """
        with self.store.read() as tx:
            period = parse_period(since, until, timezone, tx.now)
            wanted = lookups.related_to(_filter(job, trigger, state, period), batch, parent, lane)
            _refuse_former_name(tx, wanted)
            names = ("finished_since", "finished_until")
            ends = parse_period(finished_since, finished_until, timezone, tx.now, names)
        first, last = (None if end is None else to_micros(end) for end in ends)
        if wanted.states not in ([State.FAILED], [State.CANCELLED]):
            raise InvalidInput(f'state is {state!r}; use "failed" or "cancelled"')
        wanted, retry = (
            replace(wanted, finished_since=first, finished_until=last),
            Retry(now, dry_run),
        )
        InBulk(self, "retry_failed", dry_run=dry_run).retry(wanted, retry)
        return Retried(self._handles(retry.ids), retry)

    def backfill_instants(
        self, trigger: str, start: When, end: When, *, missing: bool = False
    ) -> list[datetime]:
        """List the trigger's past instants from `start` to `end`, both included, in its zone.

        With `missing`, list only those for which one of its jobs has no run.
        """
        return _instants(InBulk(self, "backfill_instants"), trigger, start, end, missing)[1]

    def backfill(
        self,
        trigger: str,
        start: When,
        end: When,
        *,
        missing: bool = False,
        connection: object = None,
    ) -> list[Run]:
        """Make a run of each of the trigger's jobs for each of `backfill_instants`.

        With `missing`, a job that has a run for an instant gets no other.
        """
        bulk, ids = InBulk(self, "backfill", connection), list[str]()
        row, instants = _instants(bulk, trigger, start, end, missing)

        def make_runs(tx: Transaction, part: Sequence[datetime]) -> None:
            ids.extend(backfill.make_runs(tx, lookups.trigger_row(tx, row.key), part, missing))

        if instants:
            detail = f"{len(instants):,} matched; since {instants[0].isoformat()}; until "
            entry = LogEntry("runs", row.key, "backfilled", detail + instants[-1].isoformat())
            bulk.in_parts(instants, make_runs, [entry], max(1, PART // len(row.job_keys)))
        return self._handles(ids)


def _reason(given: object) -> str | None:
    return None if given is None else readable(str(given).strip(), 500)


def _filter(
    job: JobOrHandler | None,
    trigger: str | None,
    state: str | Iterable[str],
    period: tuple[datetime | None, datetime | None],
) -> RunFilter:
    return lookups.run_filter(None if job is None else job_key(job), trigger, state, *period)


def _refuse_former_name(tx: Transaction, wanted: RunFilter) -> None:
    """A renamed job's runs have its new key, so the old one would match nothing."""
    if wanted.job_key and aliases.jobs_named(tx, [wanted.job_key]):
        raise not_found(tx, "job", wanted.job_key)


def _instants(
    bulk: InBulk, trigger: str, start: When, end: When, missing: bool
) -> tuple[TriggerRow, list[datetime]]:
    with bulk.reading() as tx:
        row, now = lookups.trigger_row(tx, trigger), tx.now
        timeline = timeline_for(tx, row)
    first, last = parse_period(start, end, timeline.schedule.zone, now, ("start", "end"))
    due = backfill.instants(timeline, aware_instant(first, "start"), last or from_micros(now), now)
    if not missing:
        return row, due
    lacking: list[datetime] = []
    for part in chunks(due):
        with bulk.reading() as tx:
            found = {
                to_micros(at) for each in backfill.missing(tx, row, part).values() for at in each
            }
        lacking += [at for at in part if to_micros(at) in found]
    return row, lacking
