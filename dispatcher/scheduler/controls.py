"""The part of `Scheduler` that pauses, resumes and backfills."""

from datetime import datetime
from typing import TYPE_CHECKING

from dispatcher.common.instants import When, parse_period
from dispatcher.common.keys import Kind, Selector
from dispatcher.common.times import Duration, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.common.values import readable
from dispatcher.handlers.registry import (
    JobOrHandler,
    job_key,
)
from dispatcher.operations import backfill, lookups, pause, records
from dispatcher.scheduler.client import Client
from dispatcher.scheduler.defining import add_jobs_of
from dispatcher.scheduler.run_handle import Run
from dispatcher.store import pauses
from dispatcher.store.database.transaction import Transaction

if TYPE_CHECKING:
    pass


class Controls(Client):
    """Pauses and resumes jobs and triggers, and backfills triggers."""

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
            add_jobs_of(tx, [selector])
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

    def pauses(self) -> list[records.Pause]:
        """List the pauses that have not ended."""
        with self.store.read() as tx:
            return [records.Pause.of(row) for row in pauses.active(tx)]


def _instants(tx: Transaction, trigger: str, start: When, end: When) -> list[datetime]:
    timeline, now = lookups.timeline(tx, trigger), tx.now
    first, last = parse_period(start, end, timeline.schedule.zone, now, ("start", "end"))
    return backfill.instants(timeline, aware_instant(first, "start"), last or from_micros(now), now)
