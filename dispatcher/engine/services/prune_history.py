"""Deletes finished runs, and other records, once they are older than the retention time."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from dispatcher.common.chunks import chunks
from dispatcher.common.times import SECOND, to_micros
from dispatcher.common.zones import HOUR
from dispatcher.definitions.job import JobOptions
from dispatcher.engine.service import AT_ONCE, Service
from dispatcher.store import definition_index, job_times, jobs, retention
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.ids import id_floor
from dispatcher.store.retention import Cutoff
from dispatcher.store.run_row import State
from dispatcher.store.runs import UNFINISHED
from dispatcher.store.store import Store

BATCH = 500
SCANNED_AT_ONCE = 5000
JOBS_AT_ONCE = 200
LONGEST_PAUSE = timedelta(seconds=30)
# The wall clock may run fast by this fraction of elapsed time before that counts as a jump.
DRIFT = 0.01


@dataclass
class _Scan:
    """How far the history has been scanned, by the time at which runs ended.

    Runs that are kept for longer pile up at its start. The more there are, the less often the scan
    goes back over them.
    """

    position: int = -1
    restart_at: int = 0
    is_under_way: bool = False


class PruneHistory(Service):
    def __init__(self, store: Store, keep: timedelta, keep_failed: timedelta | None = None) -> None:
        super().__init__()
        self._store = store
        self._keep, self._keep_failed = keep, keep_failed
        self._scans = {each: _Scan() for each in (keep, keep_failed or keep)}
        # These jobs have a retention of their own, and are yet to be looked at in this round.
        self._jobs: list[str] = []
        self._cutoffs: list[Cutoff] = []
        self._shortest = min(self._scans)
        self._forget_at = 0
        self._monotonic = store.monotonic
        self._began: tuple[int, float] | None = None

    def step(self) -> timedelta:
        with self._store.work() as tx:
            now = self._trusted(tx.now)
            has_more = any([self._scan(tx, now, keep) for keep in self._scans])  # noqa: C419
            if not has_more:
                before = now - to_micros(self._keep)
                has_more = retention.prune_the_rest(tx, before, BATCH) == BATCH
        if self._prune_by_job(now) or has_more:
            return AT_ONCE
        self._forget_removed_jobs(now)
        return min(LONGEST_PAUSE, self._shortest / 10)

    def _scan(self, tx: Transaction, now: int, keep: timedelta) -> bool:
        """Prune some of the runs that the scheduler's settings apply to. Say if there are more."""
        scan, until = self._scans[keep], now - to_micros(keep)
        if not scan.is_under_way and now >= scan.restart_at:
            scan.position, scan.restart_at = -1, now
        end = retention.period_end(tx, scan.position, until, SCANNED_AT_ONCE)
        before, failed = (now - to_micros(each or self._keep) for each in (None, self._keep_failed))
        scan.is_under_way = True
        if retention.prune_runs(tx, scan.position, end, before, failed, BATCH) < BATCH:
            scan.position, scan.is_under_way = end, end < until
            scan.restart_at += 10 * SECOND * scan.is_under_way
        return scan.is_under_way

    def _prune_by_job(self, now: int) -> bool:
        """Prune some runs of the jobs that have their own retention. Say if there are more."""
        if not self._cutoffs:
            with self._store.read() as tx:
                self._cutoffs = self._next_cutoffs(tx, now)
        if not self._cutoffs:
            return bool(self._jobs)
        room = BATCH
        with self._store.work() as tx:
            while self._cutoffs and room:
                # A job that still has more goes on in the next step.
                if room := room - retention.prune_job(tx, self._cutoffs[-1], room):
                    self._cutoffs.pop()
        return bool(self._cutoffs or self._jobs)

    def _next_cutoffs(self, tx: Transaction, now: int) -> list[Cutoff]:
        if not self._jobs:
            setting = definition_index.owners(tx, Relation.SETS, ["retention", "failed_retention"])
            self._jobs = sorted({job for _, job in setting})
            self._shortest = min(self._scans)
        keys, self._jobs = self._jobs[:JOBS_AT_ONCE], self._jobs[JOBS_AT_ONCE:]
        cutoffs = []
        for key, job in (jobs.readable_options(tx, keys) if keys else {}).items():
            for state, keep in self._retention_of(job):
                before = now - to_micros(keep)
                cutoffs.append(Cutoff(key, state.value, before, id_floor(before)))
                self._shortest = min(self._shortest, max(keep, timedelta(seconds=10)))
        return retention.with_old_runs(tx, cutoffs) if cutoffs else []

    def _retention_of(self, job: JobOptions) -> Iterator[tuple[State, timedelta]]:
        if job.failed_retention:
            yield State.FAILED, job.failed_retention
        elif job.retention:
            yield State.FAILED, max(job.retention, self._keep_failed or self._keep)
        if job.retention:
            others = (state for state in State if state not in (*UNFINISHED, State.FAILED))
            yield from ((state, job.retention) for state in others)

    def _forget_removed_jobs(self, now: int) -> None:
        if now < self._forget_at:
            return
        with self._store.read() as tx:
            removed = job_times.of_removed_jobs(tx)
        for some in chunks(removed, BATCH):
            with self._store.work() as tx:
                job_times.forget(tx, list(some))
        self._forget_at = now + HOUR

    def _trusted(self, now: int) -> int:
        """Return the time without any forward jump of the clock, which must not erase history."""
        wall, monotonic = self._began = self._began or (now, self._monotonic())
        return min(now, wall + int((self._monotonic() - monotonic) * (1 + DRIFT) * SECOND) + SECOND)
