"""Queries on the runs that wait for a scheduler of a newer release."""

from sqlalchemy import select

from dispatcher.store.database.sql import among, constant, unindexed
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.runs import LIMIT, SELECT_RUNS, claiming, in_state, load
from dispatcher.store.schema import runs

# The others come up when their recheck is due.
MOST_EXAMINED = 10_000

_TOO_NEW = in_state(State.WAITING) & (runs.c.reason == constant(Reason.TOO_NEW))
_FIRST = select(runs.c.job).where(_TOO_NEW).order_by(runs.c.next_action_at).limit(LIMIT)
_JOBS = select(_FIRST.subquery()).distinct()
_OF_JOBS = SELECT_RUNS.where(_TOO_NEW, among(unindexed(runs.c.job), "jobs"))
_CLAIM = claiming(_OF_JOBS.order_by(runs.c.next_action_at).limit(LIMIT))


def job_keys(tx: Transaction) -> list[str]:
    return tx.column(_JOBS, limit=MOST_EXAMINED)


def claim(tx: Transaction, jobs: list[str], limit: int) -> list[RunRow]:
    return load(tx, _CLAIM, jobs=jobs, limit=limit)
