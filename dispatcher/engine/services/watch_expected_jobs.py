"""Tells listeners, once, of each job that has gone without a success for its `expect_every`."""

from datetime import timedelta

from dispatcher.common.chunks import chunks
from dispatcher.common.events import Event
from dispatcher.common.times import format_duration, from_micros
from dispatcher.engine.service import Service, log
from dispatcher.lifecycle import expected_jobs
from dispatcher.lifecycle.expected_jobs import Expected
from dispatcher.store import job_times
from dispatcher.store.store import Store

BATCH = 200
PAUSE = timedelta(seconds=5)
# With many jobs, each adds this to the pause, so that watching them takes a bounded share of time.
PAUSE_PER_JOB = timedelta(milliseconds=2)


class WatchExpectedJobs(Service):
    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store

    def step(self) -> timedelta:
        with self._store.read() as tx:
            keys = expected_jobs.keys(tx)
        for some in chunks(keys, BATCH):
            with self._store.read() as tx:
                found, now = expected_jobs.expected(tx, some), tx.now
            learned = [each for each in found if not each.is_stored]
            overdue = [e for e in found if e.deadline < now and e.times.overdue_at <= e.since]
            if learned or overdue:
                self._record(learned, overdue)
        return PAUSE + PAUSE_PER_JOB * len(keys)

    def _record(self, learned: list[Expected], overdue: list[Expected]) -> None:
        events = []
        with self._store.work() as tx:
            job_times.advance(tx, (each.times for each in learned))
            for each in overdue:
                if job_times.mark_overdue(tx, each.job, each.since, each.deadline):
                    every = format_duration(timedelta(microseconds=each.every))
                    detail = f"it has not succeeded for {every}"
                    events.append(
                        Event("job.overdue", from_micros(tx.now), each.job, detail=detail)
                    )
            if tx.events is not None:
                tx.events += events
        for event in events:
            log.warning("job %r is overdue: %s", event.job, event.detail)
