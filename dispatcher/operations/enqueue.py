"""Turns checked requests into stored runs."""

from collections.abc import Sequence

from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.operations.chunks import chunks
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin


def make_runs(tx: Transaction, requests: Sequence[PackedRequest], origin: Origin) -> list[str]:
    """Return a run's id for each request: a new one, or the unfinished run that has its key."""
    changes = ChangeSet(tx)
    # Every check comes before the first run is written, since the transaction may be the caller's.
    made = [run_for(changes, request, origin) for request in requests]
    ids: dict[str, str] = {}
    for unstored in chunks(made):
        # The run that has a key may finish between the insert and the lookup, so we try again.
        while unstored:
            changes.new_runs = list(unstored)
            ids |= {run.id: run.id for run in changes.write()}
            if unstored := [run for run in unstored if run.id not in ids]:
                holders = runs.unfinished_by_key(tx, [run.key for run in unstored])
                ids |= {run.id: holders[run.key] for run in unstored if run.key in holders}
                unstored = [run for run in unstored if run.id not in ids]
    return [ids[run.id] for run in made]
