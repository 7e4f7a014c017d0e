"""Working on a claimed batch of runs so that one bad run blocks no other."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from dispatcher.engine.service import OUTAGES, describe, isolating, log
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.ledger import Ledger
from dispatcher.store import runs
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store
from dispatcher.store.transaction import Transaction

Outcome = TypeVar("Outcome")


def work_on_runs(
    store: Store,
    claim: Callable[[Transaction], list[RunRow]],
    work: Callable[[Ledger, list[RunRow]], Outcome],
) -> list[Outcome]:
    """Claim runs and work on them, in one transaction unless one of them is at fault.

    Returns what `work` returned in each transaction that committed.
    """
    before: dict[str, tuple[str, int | None]] = {}
    outcomes: list[Outcome] = []

    def commit(claim: Callable[[Transaction], list[RunRow]]) -> None:
        with store.work() as tx:
            if not (rows := claim(tx)):
                return
            before.update((run.id, (run.state, run.next_action_at)) for run in rows)
            ledger = Ledger(tx)
            outcome = work(ledger, ledger.adopt(rows))
            ledger.write()
        outcomes.append(outcome)

    def again(ids: Sequence[str]) -> None:
        commit(
            lambda tx: [
                run
                for run in runs.claim(tx, ids)
                if (run.state, run.next_action_at) == before[run.id]
            ]
        )

    try:
        commit(claim)
    except OUTAGES:
        raise
    except Exception:
        if not before:
            raise
        isolating(list(before), again, lambda run_id, error: set_aside(store, run_id, error))
    return outcomes


def set_aside(store: Store, run_id: str, error: Exception) -> None:
    """Fail a run that we cannot work on, saying why. `dispatcher retry` brings it back."""
    problem = f"the scheduler could not work on this run: {describe(error)}"
    log.error("run %s is set aside: %s", run_id, problem)
    with store.work() as tx:
        ledger = Ledger(tx)
        for run in runs.lock(tx, [run_id]):
            if run.finished_at is None:
                ledger.disregard_job(run.job)
                ledger.lines_to_wake.add(run.job)
                run.reason, run.detail = Reason.SET_ASIDE, None
                transitions.record_attempt(ledger, run, "failed", problem)
                transitions.finish(ledger, run, State.FAILED)
        ledger.write()
