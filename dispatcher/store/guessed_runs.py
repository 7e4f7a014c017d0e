"""Inserts a run that was made from a remembered job and an estimate of the store's time."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

from sqlalchemy import Boolean, LargeBinary, literal_column, select

from dispatcher.common.times import SECOND
from dispatcher.definitions.job import JobDefinition
from dispatcher.store.database.sql import Bulk, DatabaseClock, any_row, columns_of
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.jobs import HAS_RIVALS
from dispatcher.store.run_row import RunRow
from dispatcher.store.schema import history, jobs, runs

# Only a run's id keeps the estimate. The bound also stops a statement that was held up for long
# from making a run after its caller has given up.
MOST_BEHIND = SECOND

_NAMES = tuple(runs.c.keys())
_TIMES = ("scheduled_for", "created_at", "ready_at", "next_action_at")
_JOB = {"job_options": LargeBinary(), "job_data": LargeBinary(), "has_rivals": Boolean()}
_CLOCK = select(DatabaseClock().label("now")).subquery("clock")
_values = attrgetter(*_NAMES)


@lru_cache(maxsize=64)
def _insert_if_right(names: tuple[str, ...]) -> Bulk:
    """Name only these columns. With all, the text is too long for psycopg's cache of statements."""

    def build(row: Any) -> Any:
        behind = _CLOCK.c.now - row.created_at
        is_recent = behind.between(literal_column("0"), literal_column(str(MOST_BEHIND)))
        is_same_job = any_row(
            jobs.c.key == row.job,
            jobs.c.options == row.job_options,
            jobs.c.data == row.job_data,
            HAS_RIVALS.is_(True) == row.has_rivals,
        )
        # A caller that lost its connection stores the run again, and that may already have ended.
        is_new = ~any_row(history.c.id == row.id)
        corrected = select(*(row[name] + behind if name in _TIMES else row[name] for name in names))
        return runs.insert().from_select(names, corrected.where(is_same_job, is_recent, is_new))

    return Bulk(columns_of(runs, *names) | _JOB, build)


def insert(tx: Transaction, run: RunRow, job: JobDefinition) -> bool:
    """Move the run's times to the store's clock. Insert nothing if either guess was wrong."""
    given = {
        name: each for name, each in zip(_NAMES, _values(run), strict=True) if each is not None
    }
    row = (*given.values(), job.packed_options, job.data, job.has_rivals)
    return tx.change_each(_insert_if_right(tuple(given)), [row]) == 1
