"""Turns checked requests into stored runs."""

import time
from collections.abc import Sequence
from contextlib import suppress

from dispatcher.common.chunks import chunks
from dispatcher.common.errors import InvalidInput, StoreUnavailable
from dispatcher.definitions.job import JobDefinition
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.keys import Placed, place_calls
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import guessed_runs, keyed_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Origin, RunRow, State
from dispatcher.store.store import Store

MOST_REMEMBERED = 1000


class Enqueuer:
    """Remembers the jobs of plain calls, so that the next such call need not read its job.

    Its one statement checks that the job is unchanged. If it is not, the call starts again.
    """

    def __init__(self) -> None:
        self._jobs: dict[str, JobDefinition] = {}
        # The store's clock was at least this far ahead of our monotonic one.
        self._ahead = 0

    def make_runs(
        self, store: Store, requests: Sequence[PackedRequest], origin: Origin, connection: object
    ) -> list[Placed]:
        """Return, for each request, the run that it made or that stands for it."""
        may_guess = _may_guess(store, requests)
        job, doubtful_id = self._jobs.get(requests[0].job) if may_guess else None, None
        if job and connection is None and store.can_write_at_once():
            run = None
            try:
                with store.write_at_once() as tx:
                    tx.now = _monotonic() + self._ahead
                    run = _guessed_run(tx, requests[0], origin, job)
                    if run and guessed_runs.insert(tx, run, job):
                        return [Placed(run.id, True)]
            except StoreUnavailable:
                doubtful_id = run.id if run else None
            self._jobs.pop(job.key, None)
        with store.write(connection) as tx:
            if job and tx.is_borrowed:
                run = _guessed_run(tx, requests[0], origin, job)
                if run and guessed_runs.insert(tx, run, job):
                    return [Placed(run.id, True)]
                self._jobs.pop(job.key, None)
            if doubtful_id and runs_by_id(tx, [doubtful_id]):
                return [Placed(doubtful_id, True)]
            changes, began = ChangeSet(tx), _monotonic()
            # Every check comes before the first write, since the transaction may be the caller's.
            made = [run_for(changes, request, origin) for request in requests]
            if doubtful_id:
                # If the first statement is still committing, this one then inserts nothing.
                made[0].id = doubtful_id
            if may_guess and _is_plain(made[0]) and (job := changes.definition(made[0].job)):
                self._remember(job, tx.now - began)
            return store_runs(changes, made)

    def _remember(self, job: JobDefinition, ahead: int) -> None:
        if len(self._jobs) >= MOST_REMEMBERED:
            self._jobs.clear()
        self._jobs[job.key], self._ahead = job, ahead


def _may_guess(store: Store, requests: Sequence[PackedRequest]) -> bool:
    is_lone = len(requests) == 1 and requests[0].key is None and requests[0].at is None
    return is_lone and store.database.is_remote and store.clock is None


def _guessed_run(
    tx: Transaction, request: PackedRequest, origin: Origin, job: JobDefinition
) -> RunRow | None:
    """Make the run, if it is plain. A call that this job refuses may suit the stored one."""
    changes = ChangeSet(tx)
    changes.know_definition(job)
    with suppress(InvalidInput):
        if _is_plain(run := run_for(changes, request, origin)):
            return run
    return None


def _is_plain(run: RunRow) -> bool:
    """Whether its row is all that there is to write, as it joins no key's line and no lane's."""
    return run.key is None and (run.state == State.PENDING or run.next_action_at is not None)


def _monotonic() -> int:
    return time.monotonic_ns() // 1000


def store_runs(changes: ChangeSet, made: Sequence[RunRow]) -> list[Placed]:
    tx = changes.tx
    if not tx.is_borrowed:
        # All the locks are taken at once, in order, so that two large calls cannot deadlock.
        keyed_runs.lock(tx, {run.job_and_key for run in made if run.key}, wait=True)
    placed: dict[str, Placed] = {}
    for some in chunks(made):
        changes.new_runs = [run for run in some if run.key is None]
        if keyed := [run for run in some if run.key is not None]:
            placed |= place_calls(changes, keyed)
        else:
            changes.write()
    return [placed.get(run.id) or Placed(run.id, True) for run in made]
