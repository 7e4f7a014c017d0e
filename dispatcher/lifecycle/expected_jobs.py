"""When jobs last succeeded, and whether those with `expect_every` are overdue."""

from collections.abc import Sequence
from typing import NamedTuple

from dispatcher.common.times import to_micros
from dispatcher.store import definition_index, job_times, jobs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.job_times import SUCCESSES, JobTimes
from dispatcher.store.queries import instants


class Expected(NamedTuple):
    job: str
    every: int
    # These are the stored times, with what has been learned since from the runs and the change log.
    times: JobTimes
    is_stored: bool

    @property
    def since(self) -> int:
        return self.times.succeeded_at or self.times.expected_since

    @property
    def deadline(self) -> int:
        return self.since + self.every


def keys(tx: Transaction) -> list[str]:
    return sorted(job for _, job in definition_index.owners(tx, Relation.SETS, ["expect_every"]))


def expected(tx: Transaction, job_keys: Sequence[str]) -> list[Expected]:
    found, known = [], job_times.of(tx, job_keys)
    for key, job in jobs.readable_options(tx, job_keys).items():
        if job.expect_every is None:
            continue
        stored = known.get(key, JobTimes(key))
        each = Expected(key, to_micros(job.expect_every), stored, True)
        # Successes from before the option was set are only in the history.
        if not stored.expected_since or each.deadline < tx.now:
            times = stored._replace(
                succeeded_at=max(stored.succeeded_at, _newest_success(tx, key)),
                expected_since=stored.expected_since or _defined_at(tx, key),
            )
            each = each._replace(times=times, is_stored=times == stored)
        found.append(each)
    return found


def last_successes(tx: Transaction, job_keys: Sequence[str]) -> dict[str, int]:
    """Return when each job last succeeded, or zero if it never has."""
    remembered = {job: times.succeeded_at for job, times in job_times.of(tx, job_keys).items()}
    return {job: max(remembered.get(job, 0), _newest_success(tx, job)) for job in job_keys}


def _newest_success(tx: Transaction, job: str) -> int:
    newest = (run for s in SUCCESSES for run in instants.made_before(tx, job, s, tx.now + 1, 1))
    return max((run.finished_at or 0 for run in newest), default=0)


def _defined_at(tx: Transaction, job: str) -> int:
    changes, _ = instants.changes_around(tx, "job", job, tx.now)
    return next((c.changed_at for c in changes if c.action in ("added", "changed")), tx.now)
