"""Works on a batch of claimed runs in such a way that one bad run blocks no other."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TypeVar

from dispatcher.common.values import describe_error
from dispatcher.engine.service import OUTAGES, bisect_failures, log
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import jobs, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

Outcome = TypeVar("Outcome")

_standing = attrgetter("state", "next_action_at", "sent_at")


def work_on_runs(
    store: Store,
    claim: Callable[[Transaction], list[RunRow]],
    work: Callable[[ChangeSet, list[RunRow]], Outcome],
) -> list[Outcome]:
    """Claim runs and work on them, in one transaction unless one of them is at fault.

    Returns what `work` returned in each transaction that committed.
    """
    before: dict[str, object] = {}
    outcomes: list[Outcome] = []

    def commit(claim: Callable[[Transaction], list[RunRow]]) -> None:
        with store.work() as tx:
            if not (rows := claim(tx)):
                return
            before.update((run.id, _standing(run)) for run in rows)
            changes = ChangeSet(tx)
            outcome = work(changes, changes.track(rows))
            changes.write()
        outcomes.append(outcome)

    def again(ids: Sequence[str]) -> None:
        commit(lambda tx: [run for run in runs.claim(tx, ids) if _standing(run) == before[run.id]])

    try:
        commit(claim)
    except OUTAGES:
        raise
    except Exception:
        if not before:
            raise
        bisect_failures(list(before), again, lambda run_id, error: set_aside(store, run_id, error))
    return outcomes


def set_aside(store: Store, run_id: str, error: Exception) -> None:
    with store.work() as tx:
        set_aside_in(tx, run_id, error)


def set_aside_in(tx: Transaction, run_id: str, error: Exception) -> None:
    """Fail a run that we cannot work on, saying why. `dispatcher retry` brings it back."""
    problem = f"the scheduler could not work on this run: {describe_error(error)}"
    log.error("run %s is set aside: %s", run_id, problem)
    changes = ChangeSet(tx)
    for run in runs.lock(tx, [run_id]):
        changes.disregard_job(run.job)
        changes.lanes_to_wake.add((run.job, run.lane))
        run.reason, run.detail = Reason.SET_ASIDE, None
        transitions.record_attempt(changes, run, "failed", problem)
        transitions.finish(changes, run, State.FAILED)
        job = jobs.readable_options(tx, [run.job]).get(run.job)
        run.holds_lane = job is not None and job.ordered
    changes.write()
