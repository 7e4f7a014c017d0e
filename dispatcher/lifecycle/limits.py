"""Admits runs from one job's limit queue, by its overlap policy and its rate limit."""

from operator import attrgetter

from dispatcher.common.times import SECOND
from dispatcher.definitions.job import JobOptions
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.late_runs import skip_late_runs
from dispatcher.lifecycle.too_new import hold_if_too_new
from dispatcher.store import runs, waiting_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin, Reason, RunRow, State

BATCH = 500
# Whatever frees a place wakes the limit queue at once, except a cancel in a caller's transaction.
RECHECK = 10 * SECOND
# A turn that is up to this late does not delay the next ones, so that fast rates are reached.
RATE_SLACK = SECOND // 20


class LimitQueue:
    def __init__(self, tx: Transaction, key: str, rate_next_at: int | None) -> None:
        self._changes = ChangeSet(tx)
        self._key = key
        self.rate_next_at = rate_next_at
        self._look_again_at = tx.now + RECHECK

    def serve(self) -> int | None:
        """Admit what may run now, and return when to look again; None if nothing is left."""
        changes, tx = self._changes, self._changes.tx
        job = changes.options(self._key)
        assert job is not None, "the caller holds the job's row"
        if job.unknown:
            for run in changes.track(waiting_runs.claim_head(tx, self._key, BATCH)):
                hold_if_too_new(changes, run, job)
        else:
            self._serve(job)
        progressed = changes.has_changes
        changes.write()
        if not waiting_runs.has_limit_queue(tx, self._key):
            return None
        return tx.now if progressed else self._look_again_at

    def _serve(self, job: JobOptions) -> None:
        changes = self._changes
        exclusive = job.overlap != "allow"
        holders = waiting_runs.holders(changes.tx, self._key, job.max_concurrent + 10 * BATCH)
        free = max(0, job.max_concurrent - len(holders)) if exclusive else BATCH
        # Someone else's consumer never says that it has started.
        unstarted = (State.PENDING,) if job.publish else (State.PENDING, State.QUEUED)
        turns = self._turns(job, sum(holder.state in unstarted for holder in holders))
        retries = sum(holder.state == State.WAITING for holder in holders)
        # If the limit was just set or lowered, more runs than it allows may hold places.
        room = job.max_concurrent - (len(holders) - retries) if exclusive else BATCH
        drops = job.overlap in ("skip", "replace")
        head = self._head(BATCH if drops else min(free + retries, turns, BATCH - 1) + 1)

        if drops:
            # Backfills and runs retried by hand were asked for explicitly, so they always wait.
            rivals = [
                run
                for run in head
                if not run.admitted and run.origin != Origin.BACKFILL and run.attempt == 1
            ]
            if job.overlap == "replace":
                self._replace(job, rivals, holders)
            elif len(rivals) > free:
                winner = holders[0].id if holders else rivals[0].id
                for run in rivals[free:]:
                    transitions.skip(changes, run, Reason.OVERLAP, winner)

        for run in head:
            if run.state != State.WAITING or room <= 0 or not (run.admitted or free):
                continue
            if not turns:
                self._look_again_at = self.rate_next_at or changes.now
                break
            free -= not run.admitted
            turns, room = turns - 1, room - 1
            transitions.admit(changes, run, job)
            if job.spacing_micros is not None:
                self.rate_next_at = (self.rate_next_at or changes.now) + job.spacing_micros

    def _head(self, limit: int) -> list[RunRow]:
        changes = self._changes
        head = changes.track(waiting_runs.claim_head(changes.tx, self._key, limit))
        if len(head) < limit:
            # The query may have passed over rows that another transaction has locked.
            self._look_again_at = changes.now + (RECHECK if head else SECOND)
        skip_late_runs(changes, head)
        pauses = ActivePauses.over_runs(changes, head)
        waiting = (run for run in head if run.state == State.WAITING)
        return [r for r in waiting if not (transitions.expire(changes, r) or pauses.hold_back(r))]

    def _turns(self, job: JobOptions, unstarted: int) -> int:
        """How many runs the rate limit allows now."""
        now, spacing = self._changes.now, job.spacing_micros
        if spacing is None:
            self.rate_next_at = None
            return BATCH
        most_unstarted = job.most_unstarted
        furthest = now + most_unstarted * spacing
        if self.rate_next_at is None or self.rate_next_at < now - RATE_SLACK:
            self.rate_next_at = now
        if unstarted >= most_unstarted and self.rate_next_at <= now:
            self.rate_next_at = furthest
        self.rate_next_at = min(self.rate_next_at, furthest)
        turns = (now - self.rate_next_at) // spacing + 1
        return max(0, min(turns, most_unstarted - unstarted))

    def _replace(self, job: JobOptions, rivals: list[RunRow], holders: list[RunRow]) -> None:
        if not rivals:
            return
        changes = self._changes
        rivals.sort(key=attrgetter("scheduled_for", "id"))
        newest = rivals[-1].id
        for run in rivals[: -job.max_concurrent]:
            transitions.skip(changes, run, Reason.OVERLAP, newest)
        staying = sorted((h for h in holders if h.cancel is None), key=attrgetter("scheduled_for"))
        excess = len(staying) + min(len(rivals), job.max_concurrent) - job.max_concurrent
        staying = [holder for holder in staying if holder.origin != Origin.BACKFILL]
        if excess > 0 and staying:
            self._look_again_at = changes.now + SECOND
            for run in changes.track(runs.claim(changes.tx, [h.id for h in staying[:excess]])):
                if run.finished_at is None:
                    transitions.cancel(changes, run, Reason.REPLACED, newest)
