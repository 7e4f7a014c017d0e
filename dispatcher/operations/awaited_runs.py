"""Finds out how far the runs that callers wait for have come."""

from collections.abc import Collection
from typing import NamedTuple

from dispatcher.common.errors import StoreUnavailable
from dispatcher.store import attempts, nodes
from dispatcher.store.queries.runs_by_id import runs_by_id, unfinished_states
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.store import Store

# Up to this many runs are read whole at once. Of more, most will not have ended.
FEW = 20


class Seen(NamedTuple):
    state: str
    # This is the run, once it has ended or been merged into another.
    ended: RunRow | None = None
    traceback: str | None = None


def look_at(store: Store, ids: Collection[str]) -> dict[str, Seen]:
    """An id that no run has is left out."""
    with store.read() as tx:
        states = unfinished_states(tx, list(ids)) if len(ids) > FEW else {}
        found = {run_id: Seen(state) for run_id, state in states.items()}
        others = [run_id for run_id in ids if run_id not in found]
        for run in runs_by_id(tx, others) if others else ():
            tried = attempts.of_run(tx, run.id) if run.state == State.FAILED else []
            ended = None if run.finished_at is None else run
            found[run.id] = Seen(run.state, ended, tried[-1].traceback if tried else None)
    return found


def has_scheduler(store: Store) -> bool:
    """Return False only if it is certain that no scheduler is running."""
    try:
        with store.read() as tx:
            return any(node.kind == "scheduler" for node in nodes.live(tx))
    except StoreUnavailable:
        return True
