"""Working on a claimed batch of runs so that one bad run blocks no other."""

from collections.abc import Callable, Sequence

from dispatcher.engine.service import OUTAGES, describe, isolating, log
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.ledger import Ledger
from dispatcher.store import lines, runs
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store
from dispatcher.store.transaction import Transaction


def work_on_runs(
    store: Store,
    claim: Callable[[Transaction], list[RunRow]],
    work: Callable[[Ledger, list[RunRow]], object],
) -> int:
    """Claim runs and work on them in one transaction. Return how many were claimed."""
    before: dict[str, tuple[str, int]] = {}

    def apply(tx: Transaction, rows: list[RunRow]) -> None:
        if rows:
            ledger = Ledger(tx)
            work(ledger, ledger.adopt(rows))
            ledger.write()

    def again(ids: Sequence[str]) -> None:
        with store.write() as tx:
            rows = lines.claim(tx, list(ids))
            apply(tx, [run for run in rows if (run.state, run.attempt) == before[run.id]])

    try:
        with store.write() as tx:
            claimed = claim(tx)
            before = {run.id: (run.state, run.attempt) for run in claimed}
            apply(tx, claimed)
    except OUTAGES:
        raise
    except Exception:
        if not before:
            raise
        isolating(list(before), again, lambda run_id, error: set_aside(store, run_id, error))
    return len(before)


def set_aside(store: Store, run_id: str, error: Exception) -> None:
    """Fail a run that we cannot work on, saying why. `dispatcher retry` brings it back."""
    problem = f"the scheduler could not work on this run: {describe(error)}"
    log.error("run %s is set aside: %s", run_id, problem)
    with store.write() as tx:
        ledger = Ledger(tx)
        for run in runs.lock(tx, [run_id]):
            if run.finished_at is None:
                ledger.disregard_job(run.job)
                ledger.lines_to_wake.add(run.job)
                run.reason, run.detail = Reason.SET_ASIDE, None
                transitions.record_attempt(ledger, run, "failed", problem)
                transitions.finish(ledger, run, State.FAILED)
        ledger.write()
