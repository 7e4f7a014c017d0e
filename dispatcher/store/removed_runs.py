"""Counts and finds the unfinished runs of jobs that are to be removed, or have been."""

from collections import Counter
from collections.abc import Collection

from sqlalchemy import Text, func, select

from dispatcher.store.database.sql import among, constant, param, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin, RunRow
from dispatcher.store.runs import BY_JOB_INDEX, LIMIT, SELECT_RUNS, SENT, claiming, load, locking
from dispatcher.store.schema import runs

_ANY_TIME = 2**62
_UNCANCELLED = runs.c.cancel.is_(None)
_UNSENT = (among(runs.c.job, "jobs"), BY_JOB_INDEX, _UNCANCELLED)
_SENT = (among(unindexed(runs.c.job), "jobs"), SENT, _UNCANCELLED)

_ENQUEUED = select(runs.c.job, func.count()).where(runs.c.origin != constant(Origin.TRIGGER))
_COUNTS = [_ENQUEUED.where(*each).group_by(runs.c.job) for each in (_UNSENT, _SENT)]
_WITH_UNSENT = select(runs.c.job).where(among(runs.c.job, "jobs"), BY_JOB_INDEX).distinct()
_LOCK_SENT = locking(SELECT_RUNS.where(*_SENT).limit(LIMIT))
_OLD_UNSENT = SELECT_RUNS.where(
    runs.c.job == param("job", Text), BY_JOB_INDEX, _UNCANCELLED, runs.c.created_at <= param("by")
).limit(LIMIT)
_CLAIM_UNSENT = claiming(_OLD_UNSENT)


def count_enqueued(tx: Transaction, jobs: Collection[str]) -> Counter[str]:
    """Count each job's unfinished runs, other than its triggers' fires."""
    counts: Counter[str] = Counter()
    for statement in _COUNTS if jobs else ():
        counts.update(dict(tx.tuples(statement, jobs=list(jobs))))
    return counts


def with_unsent(tx: Transaction, jobs: Collection[str]) -> list[str]:
    return tx.column(_WITH_UNSENT, jobs=list(jobs)) if jobs else []


def lock_sent(tx: Transaction, jobs: Collection[str], limit: int) -> list[RunRow]:
    return load(tx, _LOCK_SENT, jobs=list(jobs), limit=limit)


def claim_unsent(tx: Transaction, job: str, made_by: int | None, limit: int) -> list[RunRow]:
    return load(tx, _CLAIM_UNSENT, job=job, by=made_by or _ANY_TIME, limit=limit)


def has_unsent(tx: Transaction, job: str, made_by: int) -> bool:
    return bool(tx.tuples(_OLD_UNSENT, job=job, by=made_by, limit=1))
