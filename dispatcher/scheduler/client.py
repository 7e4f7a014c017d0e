"""The part of `Scheduler` for applications: enqueueing runs and following them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import When, parse_period
from dispatcher.common.times import Duration
from dispatcher.handlers.registry import JobOrHandler, job_and_handler
from dispatcher.handlers.request import RunRequest, pack_request, pack_timing
from dispatcher.handlers.tracing import current_trace
from dispatcher.operations import cancel_move_retry, enqueue, lookups, records
from dispatcher.runtime import Runtime
from dispatcher.scheduler.run_handle import Run
from dispatcher.schedules.schedule import Zone
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin
from dispatcher.store.store import Store

RunOrId = Run | records.RunRecord | str


class Client:
    """Enqueues, cancels, moves, retries and lists runs.

    A time is an aware datetime, or text. Text with no offset is read in the method's `timezone`.
    """

    def __init__(self, store: Store, runtime: Runtime) -> None:
        # These two serve the command line, the dashboard and the test kit. They are not API.
        self.store = store
        self.runtime = runtime

    def enqueue(
        self,
        job: JobOrHandler,
        data: Mapping[str, Any] | None = None,
        *,
        after: Duration | None = None,
        at: When | None = None,
        timezone: Zone | None = None,
        key: str | None = None,
        priority: int | None = None,
        connection: object = None,
    ) -> Run:
        """Run a job once. If an unfinished run has this `key`, that run is returned instead.

        With `connection`, the run commits or rolls back with the caller's transaction.
        """
        request = RunRequest(data, after, at, key, priority, timezone)
        return self._enqueue(job, [request], Origin.ENQUEUE, connection)[0]

    def enqueue_many(
        self,
        job: JobOrHandler,
        items: Iterable[Mapping[str, Any] | RunRequest],
        *,
        connection: object = None,
    ) -> list[Run]:
        """Enqueue a run for each item, its data or a `RunRequest`, in one transaction."""
        if isinstance(items, Mapping | str) or not isinstance(items, Iterable):
            raise InvalidInput(
                f"items is {short_repr(items)}; give a list, with the data of each run"
            )
        requests = (item if isinstance(item, RunRequest) else RunRequest(item) for item in items)
        return self._enqueue(job, requests, Origin.ENQUEUE, connection)

    def fire(self, job: str, data: Mapping[str, Any] | None = None) -> Run:
        """Run a stored job now. Its triggers are not affected."""
        return self._enqueue(job, [RunRequest(data)], Origin.FIRE)[0]

    def cancel(
        self, run: RunOrId | None = None, *, key: str | None = None, connection: object = None
    ) -> cancel_move_retry.Cancelled:
        """Cancel a run, given itself or its key.

        Return "cancelled" if that is final, "requested" if a worker may have the run, "finished" if
        it had already ended, or "not_found" if no unfinished run has the key.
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
        at: When | None = None,
        timezone: Zone | None = None,
        connection: object = None,
    ) -> Run:
        """Give a new time to an enqueued run that has not been published."""
        target, timing = cancel_move_retry.Target.parse(run, key), pack_timing(after, at, timezone)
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
        since: When | None = None,
        until: When | None = None,
        timezone: Zone | None = None,
    ) -> list[Run]:
        """Run again every failed run that `runs` would list with these filters."""
        # The period is read once, so that a relative time means the same for every page.
        with self.store.read() as tx:
            since, until = parse_period(since, until, timezone, tx.now)
        retried, after = [], None
        while page := self.runs(
            job=job, trigger=trigger, state="failed", since=since, until=until, after=after
        ):
            with self._writing() as tx:
                retried += cancel_move_retry.retry(tx, [run.id for run in page], strict=False)
            after = page[-1].position
        return self._handles(retried)

    def runs(
        self,
        *,
        job: str | None = None,
        trigger: str | None = None,
        state: str | Iterable[str] = (),
        since: When | None = None,
        until: When | None = None,
        timezone: Zone | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[records.RunRecord]:
        """List runs and skipped ranges, newest first. `after` takes a listed run's `position`."""
        with self.store.read() as tx:
            wanted = lookups.run_filter(
                job, trigger, state, *parse_period(since, until, timezone, tx.now)
            )
            return lookups.runs(tx, wanted, after, lookups.checked_limit(limit))

    def get_run(self, run: RunOrId | None = None, *, key: str | None = None) -> records.RunRecord:
        """Return a run, with its data and failed attempts. A `key` finds only an unfinished run."""
        target = cancel_move_retry.Target.parse(run, key)
        with self.store.read() as tx:
            return lookups.run(tx, target.require(tx))

    def _enqueue(
        self,
        target: JobOrHandler,
        requests: Iterable[RunRequest],
        origin: Origin,
        connection: object = None,
    ) -> list[Run]:
        (job, handler), trace = job_and_handler(target), current_trace()
        packed = [pack_request(request, job, handler, trace) for request in requests]
        with self._writing(connection) as tx:
            return self._handles(enqueue.make_runs(tx, packed, origin))

    @contextmanager
    def _writing(self, connection: object = None) -> Iterator[Transaction]:
        with self.store.write(connection) as tx:
            yield tx
        self.runtime.poke()

    def _handles(self, ids: Iterable[str]) -> list[Run]:
        before_poll = self.runtime.before_poll
        return [Run(run_id, self.store, before_poll) for run_id in ids]
