"""Turns checked requests into stored runs."""

from collections.abc import Sequence

from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.keys import Placed, place_calls
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.operations.chunks import chunks
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import keyed_runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin, RunRow


def make_runs(tx: Transaction, requests: Sequence[PackedRequest], origin: Origin) -> list[Placed]:
    """Return, for each request, the run that it made or that stands for it."""
    changes = ChangeSet(tx)
    # Every check comes before the first run is written, since the transaction may be the caller's.
    made = [run_for(changes, request, origin) for request in requests]
    return store_runs(changes, made)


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
