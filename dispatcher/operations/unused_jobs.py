"""Finds the jobs that a handler left behind when it was renamed or deleted."""

from collections.abc import Collection

from dispatcher.definitions.layers import is_stated
from dispatcher.store import definition_index, jobs, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation


def unused_jobs(tx: Transaction, keys: Collection[str]) -> set[str]:
    """Return those that nobody stated, that nothing fires, and that have no unfinished run."""
    found = {key for key, row in jobs.stored(tx, keys).items() if not is_stated(row.layers)}
    found -= {job for job, _ in definition_index.owners(tx, Relation.FIRES, found)}
    found = {key for key in found if not runs.count_unfinished(tx, key, 1)}
    chains = definition_index.owners(tx, Relation.CHAINS_TO, found)
    return found - {job for job, owner in chains if owner not in found}
