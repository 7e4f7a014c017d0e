"""Cancels and retries any number of runs, in transactions too short to make another job late."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

from dispatcher.common.keys import EVERYTHING
from dispatcher.common.times import from_micros
from dispatcher.operations import batches, cancel_move_retry
from dispatcher.operations.cancel_move_retry import Retry
from dispatcher.operations.records import CancelCounts
from dispatcher.scheduler.run_handle import Run
from dispatcher.store import logged_changes
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.queries import matching_runs
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.run_row import State

if TYPE_CHECKING:
    from dispatcher.scheduler.client import Client

PART = 500
# SQLite has one write lock, which others poll for. This gap lets them have it.
GAP_SECONDS = 0.008

Item = TypeVar("Item")


class Retried(list[Run[Any]]):
    """The runs that were retried. `delayed` of them wait for a time that is still to come.

    `passed_over` counts those that matched and could not be retried, by the reason.
    """

    def __init__(self, runs: Iterable[Run[Any]], retry: Retry) -> None:
        super().__init__(runs)
        self.delayed: int = retry.delayed
        self.passed_over: Mapping[str, int] = dict(retry.passed_over.most_common())


class InBulk:
    """One call's work. Given the caller's connection, all of it is in that one transaction."""

    def __init__(
        self, client: "Client", call: str, connection: object = None, dry_run: bool = False
    ) -> None:
        self._client, self._call = client, call
        self._connection, self._dry_run = connection, dry_run

    def reading(self) -> AbstractContextManager[Transaction]:
        return self._client.store.read() if self._connection is None else self.writing()

    def writing(self) -> AbstractContextManager[Transaction]:
        if self._dry_run and self._connection is None:
            return self._client.store.read()
        return self._client._writing(self._connection, self._call)

    def in_parts(
        self,
        items: Sequence[Item],
        handle: Callable[[Transaction, Sequence[Item]], object],
        entries: Sequence[LogEntry] = (),
        size: int = PART,
    ) -> None:
        """Handle the items, a transaction for each part. `entries` are logged with the first."""
        keeps_others_out = False
        for start in range(0, len(items), size):
            if keeps_others_out:
                time.sleep(GAP_SECONDS)
            with self.writing() as tx:
                if entries and not start and not self._dry_run:
                    logged_changes.log(tx, entries)
                handle(tx, items[start : start + size])
                keeps_others_out = tx.excludes_writers and not (self._dry_run or tx.is_borrowed)

    def cancel(self, wanted: RunFilter) -> CancelCounts:
        """Go from newest to oldest, so that no cancel lets go a run that waited behind it."""
        ids = [each for part in wanted.cancellable() for each in self._ids(part)]
        frees_lanes = State.FAILED in wanted.states
        return self.cancel_ids(ids, frees_lanes, [_entry("cancelled", wanted, len(ids))])

    def cancel_ids(
        self, ids: Sequence[str], frees_lanes: bool, entries: Sequence[LogEntry]
    ) -> CancelCounts:
        counts = Counter[tuple[str, str]]()
        self.in_parts(
            ids,
            lambda tx, part: counts.update(
                cancel_move_retry.cancel_each(tx, part, self._dry_run, frees_lanes)
            ),
            entries,
        )
        jobs, outcomes = Counter[str](), Counter[str]()
        for (job, outcome), count in counts.items():
            jobs[job] += count
            outcomes[outcome] += count
        return CancelCounts(**outcomes, jobs=dict(jobs.most_common()))

    def retry(self, wanted: RunFilter, retry: Retry) -> None:
        """Go from oldest to newest, so that a lane's runs keep their order."""
        ids = self._ids(wanted)[::-1]
        self.in_parts(ids, retry.of, [_entry("retried", wanted, len(ids))])

    def _ids(self, wanted: RunFilter) -> list[str]:
        scan, found = matching_runs.Scan(wanted), list[str]()
        while scan.floor:
            with self.reading() as tx:
                if wanted.batch is not None:
                    batches.find(tx, wanted.batch)
                found += [each.id for each in scan.step(tx)]
        return found


def _entry(action: str, wanted: RunFilter, count: int) -> LogEntry:
    times = ("since", "until", "finished_since", "finished_until")
    given = {"state": ",".join(wanted.states), "trigger": wanted.trigger, **wanted.relations}
    given |= {n: from_micros(at).isoformat() for n in times if (at := getattr(wanted, n))}
    words = [f"{count:,} matched", *(f"{name} {value}" for name, value in given.items() if value)]
    return LogEntry(
        "runs", str(wanted.job or wanted.trigger or EVERYTHING), action, "; ".join(words)
    )
