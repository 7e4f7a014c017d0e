"""The part of `Scheduler` for operators: listings and `why`, joined with the other parts."""

from datetime import datetime
from typing import TYPE_CHECKING

from dispatcher.common.instants import When, parse_optional_instant
from dispatcher.common.keys import parse_key, parse_name
from dispatcher.common.times import from_micros
from dispatcher.handlers.registry import (
    JobOrHandler,
    is_handler,
    job_key,
)
from dispatcher.operations import feeds, lookups, records, shared_limits
from dispatcher.operations.apply import plan
from dispatcher.operations.feeds import FeedRecord
from dispatcher.scheduler.client import RunOrId
from dispatcher.scheduler.controls import Controls
from dispatcher.scheduler.dead_letters import DeadLetters
from dispatcher.scheduler.defining import Defining
from dispatcher.store import nodes

if TYPE_CHECKING:
    from dispatcher.diagnosis import Explanation


class Admin(Defining, Controls, DeadLetters):
    """Lists what is defined and what is running, and explains it."""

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

    def feeds(self) -> list[FeedRecord]:
        """List the feeds and then the delays, and say whether each is taking messages in."""
        with self.store.read() as tx:
            return feeds.listed(tx)

    def upcoming(self, trigger: str, count: int = 5, after: When | None = None) -> list[datetime]:
        """List a trigger's next fires in its zone, ignoring pauses. `after` may be in the past."""
        with self.store.read() as tx:
            timeline = lookups.timeline(tx, trigger)
            moment = parse_optional_instant(after, "after", timeline.schedule.zone)
            moment = moment or from_micros(tx.now)
        return plan.next_fires(timeline, moment, lookups.checked_limit(count, "count"))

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

    def why(
        self, key: RunOrId | JobOrHandler, at: When | None = None, *, timezone: str | None = None
    ) -> "Explanation":
        """Explain a run or a feed, or a trigger's or job's latest due instant, or its instant `at`.

        A date sums up the whole day. A time with no zone is read in `timezone`, or the trigger's.
        """
        from dispatcher.diagnosis import explain

        return explain(self.store, job_key(key) if is_handler(key) else key, at, timezone=timezone)
