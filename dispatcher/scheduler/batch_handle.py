"""`Batch`, which lets a caller follow, cancel or retry the runs that were enqueued together."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Literal, overload

from typing_extensions import TypeVar

from dispatcher.common.chunks import chunks
from dispatcher.common.errors import NoResult, RunFailed
from dispatcher.common.times import (
    Timeout,
    format_duration,
    parse_timeout,
)
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.operations import batches, cancel_move_retry
from dispatcher.operations.awaited_runs import look_at
from dispatcher.operations.records import BatchProgress
from dispatcher.scheduler.run_handle import Run
from dispatcher.store import batches as batch_store

if TYPE_CHECKING:
    from dispatcher.scheduler.client import Client

R = TypeVar("R", default=Any)


class Batch(Generic[R]):
    """A handle on a batch, as `enqueue_batch` returns it.

    `then` is the run that follows it, if one was asked for.
    """

    __slots__ = ("_client", "_members", "id", "then")

    def __init__(
        self,
        batch_id: str,
        client: "Client",
        then: Run[Any] | None,
        members: list[Run[R]] | None = None,
    ) -> None:
        self.id, self.then = batch_id, then
        self._client, self._members = client, members

    def __repr__(self) -> str:
        return f"Batch({self.id!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Batch) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def progress(self) -> BatchProgress:
        """Count the members that have ended in each way."""
        with self._client.store.read() as tx:
            return batches.progress(tx, self.id)

    def runs(self) -> list[Run[R]]:
        """Return the members, in the order in which they were given."""
        if self._members is None:
            with self._client.store.read() as tx:
                found = batch_store.members(tx, self.id)
                batches.find(tx, self.id)
                self._members = typed_handles(self._client, ChangeSet(tx), found)
        return list(self._members)

    @overload
    def results(
        self, timeout: Timeout | None = None, *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    def results(
        self, timeout: Timeout | None = None, *, return_exceptions: bool
    ) -> list[R | RunFailed | NoResult]: ...
    def results(self, timeout: Timeout | None = None, *, return_exceptions: bool = False) -> Any:
        """Wait for every member to end, and return their results in the order given.

        Raises what `Run.result` would for the first member that has none. With
        `return_exceptions`, that error takes the result's place instead.
        """
        wait = _Wait(self, timeout)
        while isinstance(found := self._results_or_next(return_exceptions), Run):
            with wait.for_member() as left:
                found.result(left)
        return found

    def cancel(self, *, connection: object = None) -> cancel_move_retry.Cancelled:
        """Cancel the members that have not ended. `then` still runs, unless it is cancelled too.

        The answer is one of those that `Scheduler.cancel` gives.
        """
        return self._client.cancel(self, connection=connection)

    def retry_failed(self, *, connection: object = None) -> list[Run[R]]:
        """Run the failed members again. `then` waits for them, unless it has been let go."""
        return self._client.retry(self, connection=connection)

    async def aprogress(self) -> BatchProgress:
        """Like `progress`, without blocking the event loop."""
        return await self._client.store.in_thread(self.progress, writes=False)

    async def aruns(self) -> list[Run[R]]:
        """Like `runs`, without blocking the event loop."""
        return await self._client.store.in_thread(self.runs, writes=False)

    @overload
    async def aresults(
        self, timeout: Timeout | None = None, *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    async def aresults(
        self, timeout: Timeout | None = None, *, return_exceptions: bool
    ) -> list[R | RunFailed | NoResult]: ...
    async def aresults(
        self, timeout: Timeout | None = None, *, return_exceptions: bool = False
    ) -> Any:
        """Like `results`. It blocks no event loop, and holds no thread while it waits."""
        wait, in_thread = _Wait(self, timeout), self._client.store.in_thread
        while True:
            found = await in_thread(lambda: self._results_or_next(return_exceptions), writes=False)
            if not isinstance(found, Run):
                return found
            with wait.for_member() as left:
                await found.aresult(left)

    async def acancel(self, *, connection: object = None) -> cancel_move_retry.Cancelled:
        """Like `cancel`, without blocking the event loop. A `connection` must be async."""
        return await self._client.acancel(self, connection=connection)

    async def aretry_failed(self, *, connection: object = None) -> list[Run[R]]:
        """Like `retry_failed`, without blocking the event loop. A `connection` must be async."""
        return await self._client.aretry(self, connection=connection)

    def _results_or_next(self, return_exceptions: bool) -> list[Any] | Run[Any]:
        """Return the results, or else a member to wait for. The last is likely to end last."""
        store, results = self._client.store, list[Any]()
        with store.read() as tx:
            batches.find(tx, self.id)
            if last := batch_store.last_unfinished(tx, self.id):
                return self._client._handles([last])[0]
        for members in chunks(self.runs()):
            seen = look_at(store, [run.id for run in members])

            for run in members:
                if (found := seen.get(run.id)) and not found.ended:
                    # It has just been retried by hand.
                    return run
                try:
                    results.append(run._outcome(found))
                except (RunFailed, NoResult) as error:
                    if not return_exceptions:
                        raise
                    results.append(error)
        return results


class _Wait:
    """One timeout over the waits for several members. The test kit counts it on its own clock."""

    def __init__(self, batch: Batch[Any], timeout: Timeout | None) -> None:
        self._batch, self._now = batch, batch._client.store.monotonic
        self._timeout = None if timeout is None else parse_timeout(timeout)
        self._began = self._now()

    @contextmanager
    def for_member(self) -> Iterator[timedelta | None]:
        spent = timedelta(seconds=self._now() - self._began)
        try:
            yield None if self._timeout is None else max(self._timeout - spent, timedelta())
        except (RunFailed, NoResult):
            pass
        except TimeoutError as error:
            after = f" after {format_duration(self._timeout)}" if self._timeout else ""
            raise TimeoutError(f"batch {self._batch.id} has not ended{after}: {error}") from None


def typed_handles(
    client: "Client", changes: ChangeSet, ids_and_jobs: Sequence[tuple[str, str]]
) -> list[Run[Any]]:
    """Make handles that read their results by the annotations of their jobs' handlers."""
    changes.load_options(job for _, job in ids_and_jobs)
    handles = client._handles(run_id for run_id, _ in ids_and_jobs)
    for handle, (_, job) in zip(handles, ids_and_jobs, strict=True):
        handle.handler = options.handler if (options := changes.options(job)) else job
    return handles
