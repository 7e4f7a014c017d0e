"""Finds out how far the runs that callers wait for have come."""

from collections.abc import Collection
from typing import NamedTuple

from dispatcher.common.errors import StoreUnavailable
from dispatcher.store import attempts, nodes, outcomes
from dispatcher.store.run_row import State
from dispatcher.store.store import Store


class Seen(NamedTuple):
    state: str
    # This is the run, once it has ended or been merged into another.
    ended: outcomes.Outcome | None = None
    traceback: str | None = None


def look_at(store: Store, ids: Collection[str]) -> dict[str, Seen]:
    """An id that no run has is left out."""
    found = {}
    with store.read() as tx:
        for run in outcomes.read(tx, ids):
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
