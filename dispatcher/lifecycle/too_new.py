"""Runs whose job has options from a newer release. They wait for a scheduler that knows those."""

from dispatcher.common.times import SECOND
from dispatcher.definitions.job import JobOptions
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import jobs, too_new_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow

# A scheduler that knows the options takes these runs by itself, so this is only a fallback.
RECHECK = 300 * SECOND


def hold_if_too_new(changes: ChangeSet, run: RunRow, job: JobOptions) -> bool:
    if job.unknown:
        unknown = ", ".join(job.unknown)
        transitions.hold(changes, run, Reason.TOO_NEW, unknown, changes.now + RECHECK)
        if job.is_limited:
            changes.lanes_to_wake.add((run.job, run.lane))
    return bool(job.unknown)


def claim_understood(tx: Transaction, limit: int) -> list[RunRow]:
    """Lock runs that another scheduler left as too new, and that this one can work on."""
    if not (waiting := too_new_runs.job_keys(tx)):
        return []
    known = [key for key, job in jobs.readable_options(tx, waiting).items() if not job.unknown]
    return too_new_runs.claim(tx, known, limit) if known else []
