"""What is remembered of each job, however long ago its runs were pruned."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Text, select

from dispatcher.store.database.sql import BulkInsert, Greatest, among, any_row, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import State
from dispatcher.store.schema import job_times, jobs

SUCCESSES = (State.SUCCEEDED, State.DELIVERED)


class JobTimes(NamedTuple):
    """Each time is zero until it is known."""

    job: str
    # This is kept up to date for a job with `expect_every`. For others, it is noted at pruning.
    succeeded_at: int = 0
    # Runs that ended before this may have been pruned.
    pruned_before: int = 0
    # A job that has never succeeded has its `expect_every` counted from this.
    expected_since: int = 0
    # This is when it last became overdue, of the times that listeners have been told about.
    overdue_at: int = 0


_OF = select(*job_times.c[JobTimes._fields]).where(among(job_times.c.job, "jobs"))
_ADVANCE = BulkInsert(
    job_times,
    JobTimes._fields,
    lambda new: {name: Greatest(job_times.c[name], new[name]) for name in JobTimes._fields[1:]},
)
# This overwrites, so that a time from a clock that was ahead does not hide a job's silence.
_SUCCEED = BulkInsert(
    job_times,
    JobTimes._fields,
    lambda new: {"succeeded_at": new.succeeded_at, "overdue_at": new.overdue_at},
)
_MARK_OVERDUE = (
    job_times.update()
    .where(job_times.c.job == param("job", Text), job_times.c.overdue_at <= param("since"))
    .values(overdue_at=param("at"))
)
_IS_REMOVED = ~any_row(jobs.c.key == job_times.c.job)
_REMOVED = select(job_times.c.job).where(_IS_REMOVED)
_FORGET = job_times.delete().where(among(job_times.c.job, "jobs"), _IS_REMOVED)


def of(tx: Transaction, keys: Iterable[str]) -> dict[str, JobTimes]:
    return {row[0]: JobTimes(*row) for row in tx.tuples(_OF, jobs=list(keys))}


def advance(tx: Transaction, rows: Iterable[JobTimes]) -> None:
    """Store each time that is later than the stored one. No two rows may have the same job."""
    tx.change_each(_ADVANCE, sorted(rows))


def note_successes(tx: Transaction, ends: Mapping[str, int]) -> None:
    if ends:
        tx.change_each(_SUCCEED, [JobTimes(job, at) for job, at in sorted(ends.items())])


def mark_overdue(tx: Transaction, job: str, since: int, at: int) -> bool:
    """Return False if another scheduler has marked the job since that success."""
    return bool(tx.change(_MARK_OVERDUE, job=job, since=since, at=at))


def of_removed_jobs(tx: Transaction) -> list[str]:
    return tx.column(_REMOVED)


def forget(tx: Transaction, keys: list[str]) -> None:
    tx.change(_FORGET, jobs=keys)
