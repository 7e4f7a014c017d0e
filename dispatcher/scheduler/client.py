"""The part of `Scheduler` for applications: enqueueing runs and following them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar, Unpack, overload
from uuid import UUID

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import When, parse_period
from dispatcher.common.keys import RunKey
from dispatcher.common.times import Duration
from dispatcher.handlers.batch_request import pack_batch
from dispatcher.handlers.context import current_run
from dispatcher.handlers.registry import JobOrHandler, is_handler, job_key
from dispatcher.handlers.request import (
    RunOptions,
    RunRequest,
    pack_request,
    pack_timing,
    request_for,
)
from dispatcher.handlers.tracing import current_trace, enqueue_span
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.operations import batches, cancel_move_retry, enqueue, lookups, records
from dispatcher.operations.run_targets import Target, checked_run_id
from dispatcher.protocol.messages import PackedRequest
from dispatcher.protocol.requests import MAX_MEMBERS, refuse_nesting
from dispatcher.runtime import Runtime
from dispatcher.scheduler.awaiting import awaitable, awaited
from dispatcher.scheduler.batch_handle import Batch, typed_handles
from dispatcher.scheduler.in_bulk import InBulk, Retried
from dispatcher.scheduler.run_handle import Run
from dispatcher.schedules.schedule import Zone
from dispatcher.store.database.callers_connection import refuse_async
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Origin, State
from dispatcher.store.runs import UNFINISHED
from dispatcher.store.store import Store

R = TypeVar("R")
RunOrId = Run[Any] | records.RunRecord | str


class Client:
    """Enqueues, cancels, moves, retries and lists runs.

    A time is an aware datetime, or text. Text with no offset is read in the method's `timezone`.
    """

    def __init__(self, store: Store, runtime: Runtime) -> None:
        # These two serve the command line, the dashboard and the test kit. They are not API.
        self.store = store
        self.runtime = runtime
        self._enqueuer = enqueue.Enqueuer()

    @overload
    def enqueue(
        self, job: RunRequest[R], *, connection: object = None, **options: Unpack[RunOptions]
    ) -> Run[R]: ...
    @overload
    def enqueue(
        self,
        job: JobOrHandler,
        data: Mapping[str, Any] | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run[Any]: ...
    def enqueue(
        self,
        job: JobOrHandler | RunRequest[Any],
        data: Mapping[str, Any] | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run[Any]:
        """Run a job once. Give its key or its handler and the data, or a handler's `request(...)`.

        With `connection`, the run commits or rolls back with the caller's transaction.
        """
        target, request = request_for(job, data, options)
        return self._enqueue(
            target, [request], Origin.ENQUEUE, refuse_async(connection, "enqueue")
        )[0]

    @overload
    def enqueue_many(
        self, job: Iterable[RunRequest[R]], *, connection: object = None
    ) -> list[Run[R]]: ...
    @overload
    def enqueue_many(
        self,
        job: JobOrHandler,
        items: Iterable[Mapping[str, Any] | RunRequest[Any]],
        *,
        connection: object = None,
    ) -> list[Run[Any]]: ...
    def enqueue_many(
        self, job: Any, items: Any = None, *, connection: object = None
    ) -> list[Run[Any]]:
        """Enqueue many runs in one transaction.

        Give handlers' requests alone, or a job and, for each run, its data or a `RunRequest`.
        """
        if items is None and not (isinstance(job, str) or is_handler(job)):
            job, items = None, job
        if isinstance(items, Mapping | str) or not isinstance(items, Iterable):
            raise InvalidInput(
                f"items is {short_repr(items)}; give a list, with the data of each run"
            )
        requests = (item if isinstance(item, RunRequest) else RunRequest(item) for item in items)
        return self._enqueue(
            job, requests, Origin.ENQUEUE, refuse_async(connection, "enqueue_many")
        )

    def enqueue_batch(
        self,
        requests: Iterable[RunRequest[R]],
        *,
        then: RunRequest[Any] | None = None,
        connection: object = None,
    ) -> Batch[R]:
        """Enqueue runs as one batch, in one transaction. `then` runs once, when all have ended."""
        connection = refuse_async(connection, "enqueue_batch")
        if (context := current_run.get()) and context._member_of:
            raise refuse_nesting(context._member_of)
        packed = pack_batch(requests, then, None, MAX_MEMBERS)
        every = [*packed.members, *filter(None, [packed.then])]
        with self._enqueueing(every) as run_ids:
            with self._writing(connection) as tx:
                batch, member_ids = batches.store_batch(tx, packed)
            run_ids += [*member_ids, *filter(None, [batch.then_run])]
        handles = self._handles(run_ids)
        for handle, request in zip(handles, every, strict=True):
            handle.created, handle.handler = True, request.handler
        return Batch(batch.id, self, handles.pop() if packed.then else None, handles)

    def get_batch(self, batch_id: str) -> Batch[Any]:
        """Return the batch that has this id."""
        with self.store.read() as tx:
            batch = batches.find(tx, batches.checked_batch_id(batch_id))
            then = self._typed_handles(tx, [batch.then_run] if batch.then_run else [])
        return Batch(batch.id, self, next(iter(then), None))

    def fire(
        self, job: JobOrHandler, data: Mapping[str, Any] | None = None, *, connection: object = None
    ) -> Run[Any]:
        """Run a job now, whatever its `debounce` or `unique_for`. Its triggers are not affected."""
        return self._enqueue(
            job, [RunRequest(data)], Origin.FIRE, refuse_async(connection, "fire")
        )[0]

    def cancel(
        self,
        run: RunOrId | Batch[Any] | None = None,
        *,
        key: RunKey | None = None,
        job: JobOrHandler | None = None,
        connection: object = None,
    ) -> cancel_move_retry.Cancelled:
        """Cancel a run, given itself, or its key and job. A key's successor is cancelled too.

        Return "cancelled" if that is final, "requested" if a worker may have the run, "finished" if
        it had already ended, or "not_found" if no unfinished run has the key. Given a batch, it
        cancels the members.
        """
        target = _target(run, key, job)
        if isinstance(run, Batch):
            # Giving up a whole batch gives up its failed members too, which frees their lanes.
            members = RunFilter(states=[*UNFINISHED, State.FAILED], batch=run.id)
            counts = InBulk(self, "cancel", connection).cancel(members)
            ended = counts.cancelled or counts.lanes_freed
            return "requested" if counts.requested else "cancelled" if ended else "finished"
        with self._writing(connection, "cancel") as tx:
            return cancel_move_retry.cancel(tx, target)

    def move(
        self,
        run: RunOrId | None = None,
        *,
        key: RunKey | None = None,
        job: JobOrHandler | None = None,
        after: Duration | None = None,
        at: When | None = None,
        timezone: Zone | None = None,
        connection: object = None,
    ) -> Run[Any]:
        """Give a new time to an enqueued run that has not been published."""
        target, (delay, due) = _target(run, key, job), pack_timing(after, at, timezone)
        due = due and self.runtime.place_time(due)
        with self._writing(connection, "move") as tx:
            return self._handles([cancel_move_retry.move(tx, target, delay, due)])[0]

    def retry(
        self,
        *runs: RunOrId | Batch[Any],
        now: bool = False,
        dry_run: bool = False,
        connection: object = None,
    ) -> Retried:
        """Run failed or cancelled runs again, under the same ids: all of them, or none.

        One that was cancelled before its time waits for that time, unless `now` is set. A batch
        stands for those of its failed members that can be retried.
        """
        ids = [checked_run_id(run) for run in runs if not isinstance(run, Batch)]
        bulk = InBulk(self, "retry", connection, dry_run)
        retry = cancel_move_retry.Retry(now, dry_run)
        with bulk.writing() as tx:
            retry.of(tx, ids, strict=True)
        handles = self._handles(retry.ids)
        for batch in (each for each in runs if isinstance(each, Batch)):
            bulk.retry(RunFilter(states=[State.FAILED], batch=batch.id), retry)
            with bulk.reading() as tx:
                handles += self._typed_handles(tx, retry.ids[len(handles) :])
        return Retried(handles, retry)

    def runs(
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
        after: str | None = None,
        limit: int = 100,
    ) -> list[records.RunRecord]:
        """List runs and skipped ranges, newest first. `after` takes a listed run's `position`."""
        with self.store.read() as tx:
            key = None if job is None else job_key(job)
            wanted = lookups.run_filter(
                key, trigger, state, *parse_period(since, until, timezone, tx.now)
            )
            wanted = lookups.related_to(wanted, batch, parent, lane)
            return lookups.runs(tx, wanted, after, lookups.checked_limit(limit))

    def get_run(
        self,
        run: RunOrId | None = None,
        *,
        key: RunKey | None = None,
        job: JobOrHandler | None = None,
    ) -> records.RunRecord:
        """Return a run, with its data and failed attempts. A `key` finds its job's newest run."""
        target = _target(run, key, job)
        with self.store.read() as tx:
            return lookups.run(tx, target.newest(tx))

    @overload
    async def aenqueue(
        self, job: RunRequest[R], *, connection: object = None, **options: Unpack[RunOptions]
    ) -> Run[R]: ...
    @overload
    async def aenqueue(
        self,
        job: JobOrHandler,
        data: Mapping[str, Any] | None = None,
        *,
        connection: object = None,
        **options: Unpack[RunOptions],
    ) -> Run[Any]: ...
    async def aenqueue(self, *arguments: Any, **options: Any) -> Any:
        """Like `enqueue`, without blocking the event loop. A `connection` must be async."""
        return await awaited(self, "enqueue", arguments, options)

    @overload
    async def aenqueue_many(
        self, job: Iterable[RunRequest[R]], *, connection: object = None
    ) -> list[Run[R]]: ...
    @overload
    async def aenqueue_many(
        self,
        job: JobOrHandler,
        items: Iterable[Mapping[str, Any] | RunRequest[Any]],
        *,
        connection: object = None,
    ) -> list[Run[Any]]: ...
    async def aenqueue_many(self, *arguments: Any, **options: Any) -> Any:
        """Like `enqueue_many`, without blocking the event loop."""
        return await awaited(self, "enqueue_many", arguments, options)

    async def aenqueue_batch(
        self,
        requests: Iterable[RunRequest[R]],
        *,
        then: RunRequest[Any] | None = None,
        connection: object = None,
    ) -> Batch[R]:
        """Like `enqueue_batch`, without blocking the event loop."""
        options = {"then": then, "connection": connection}
        batch: Batch[R] = await awaited(self, "enqueue_batch", (requests,), options)
        return batch

    aget_batch = awaitable(get_batch, writes=False)
    afire = awaitable(fire)
    acancel = awaitable(cancel)
    amove = awaitable(move)
    aretry = awaitable(retry)
    aruns = awaitable(runs, writes=False)
    aget_run = awaitable(get_run, writes=False)

    def _enqueue(
        self,
        target: JobOrHandler | None,
        requests: Iterable[RunRequest[Any]],
        origin: Origin,
        connection: object = None,
    ) -> list[Run[Any]]:
        packed = [pack_request(request, target, None, travels=False) for request in requests]
        with self._enqueueing(packed) as run_ids:
            placed = self._enqueuer.make_runs(self.store, packed, origin, connection)
            self.runtime.poke()
            run_ids += [each.run_id for each in placed]
        handles = self._handles(run_ids)
        for handle, each, request in zip(handles, placed, packed, strict=True):
            handle.created, handle.handler = each.created, request.handler
        return handles

    @contextmanager
    def _enqueueing(self, packed: list[PackedRequest]) -> Iterator[list[str]]:
        """Trace a call, and put its times on the store's clock. Add the runs' ids to the list."""
        with enqueue_span([request.job for request in packed]) as run_ids:
            trace = current_trace()
            for request in packed:
                request.trace = trace
                request.at = request.at and self.runtime.place_time(request.at)
            yield run_ids

    def _typed_handles(self, tx: Transaction, ids: list[str]) -> list[Run[Any]]:
        found = sorted((run.id, run.job) for run in runs_by_id(tx, ids))
        return typed_handles(self, ChangeSet(tx), found)

    @contextmanager
    def _writing(self, connection: object = None, call: str | None = None) -> Iterator[Transaction]:
        """Begin or join a transaction. `call` names the method, for the error of a missed await."""
        with self.store.write(refuse_async(connection, call)) as tx:
            yield tx
        self.runtime.poke()

    def _handles(self, ids: Iterable[str]) -> list[Run[Any]]:
        before_poll = self.runtime.before_poll
        return [Run(run_id, self.store, before_poll) for run_id in ids]


def _target(run: object, key: object, job: JobOrHandler | None) -> Target:
    return Target.parse(run, key, None if job is None else job_key(job), is_handler(job))
