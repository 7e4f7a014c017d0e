"""Words for how a run stands, which several explanations share."""

from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import brief, span
from dispatcher.operations import lookups
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.run_row import Reason, RunRow, State


def describe_run(snapshot: Snapshot, run_id: str | None) -> str:
    """Name another run and its state, in words that end a sentence."""
    for run in runs_by_id(snapshot.tx, [run_id] if run_id else []):
        if run.finished_at is not None:
            return f"run {run.id}, which ended at {snapshot.time(run.finished_at)} ({run.state})."
        if run.state == State.RUNNING and run.started_at is not None:
            took = span(snapshot.now - run.started_at)
            return f"run {run.id}, which has been running on {run.worker} for {took}."
        if run.state == State.WAITING and (until := run.next_action_at):
            if run.reason == Reason.DELAYED:
                return f"run {run.id}, which is delayed until {snapshot.when(until)}."
            if run.reason in (Reason.RETRY, Reason.WORKER_LOST):
                return (
                    f"run {run.id}, whose attempt {run.attempt} is due at {snapshot.when(until)}."
                )
        return f"run {run.id}, which is still {run.state}."
    return f"run {run_id}." if run_id else "an earlier run."


def last_progress(snapshot: Snapshot, run: RunRow) -> str | None:
    progress = lookups.run_progress(snapshot.tx, [run]).get(run.id)
    return f"It last reported its progress as {brief(str(progress))}" if progress else None
