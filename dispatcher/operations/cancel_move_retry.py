"""Cancels runs, moves them to another time, and retries those that failed or were cancelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.common.keys import parse_name
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import set_first_state
from dispatcher.store import finished_runs, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Origin, Reason, RunRow, State

Cancelled = Literal["cancelled", "requested", "finished", "not_found"]


def checked_run_id(value: object) -> str:
    run_id = getattr(value, "id", value)
    if not isinstance(run_id, str) or not run_id.isprintable() or len(run_id) > 200:
        raise InvalidInput(
            f"{short_repr(value)} is not a run's id; take one from `dispatcher runs`"
        )
    return run_id.strip().lower()


def no_such_run(run_id: str) -> NotFound:
    return NotFound(
        f"there is no run {short_repr(run_id)}: the id is wrong, "
        "its transaction has not committed, "
        "or it is older than the retention time"
    )


@dataclass(frozen=True, slots=True)
class Target:
    """A run, named by its id or by the key that it has while it is unfinished."""

    run_id: str | None = None
    key: str = ""

    @classmethod
    def parse(cls, run: object, key: object) -> Self:
        if (run is None) == (key is None):
            raise InvalidInput("give either a run, or its key")
        return cls(checked_run_id(run)) if key is None else cls(key=parse_name(key, "key"))

    def find(self, tx: Transaction) -> str | None:
        return runs.unfinished_by_key(tx, [self.key]).get(self.key) if self.key else self.run_id

    def require(self, tx: Transaction) -> str:
        if (run_id := self.find(tx)) is None:
            raise NotFound(f"no unfinished run has the key {self.key!r}; check the key")
        return run_id


def _lock(tx: Transaction, run_id: str) -> RunRow:
    for run in runs.lock(tx, [run_id]) or finished_runs.read(tx, [run_id]):
        return run
    raise no_such_run(run_id)


def cancel(tx: Transaction, target: Target) -> Cancelled:
    if (run_id := target.find(tx)) is None:
        return "not_found"
    run = _lock(tx, run_id)
    if run.finished_at is not None:
        return "finished"
    changes = ChangeSet(tx)
    transitions.cancel(changes, run, Reason.REQUESTED)
    changes.write()
    return "requested" if run.finished_at is None else "cancelled"


def move(tx: Transaction, target: Target, after: int | None, at: int | None) -> str:
    if after is None and at is None:
        raise InvalidInput("give the new time, as after or at")
    run, due_at = _lock(tx, target.require(tx)), tx.now + (after or 0) if at is None else at
    if run.origin in (Origin.TRIGGER, Origin.BACKFILL):
        raise InvalidInput(f"run {run.id} stands for an instant of a trigger; edit the trigger")
    changes = ChangeSet(tx)
    job = changes.options(run.job)
    if job is None or run.finished_at is not None or run.sends or run.state == State.RUNNING:
        raise InvalidInput(
            f"run {run.id} is {run.state}, so it is too late to move it; "
            "cancel it and enqueue another"
        )
    if run.admitted and job.is_limited:
        changes.limit_queues_to_wake.add(run.job)
    run.scheduled_for, run.detail = due_at, None
    changes.update(set_first_state(run, job, due_at, tx.now))
    runs.reschedule(tx, run)
    changes.write()
    return run.id


def retry(tx: Transaction, ids: Sequence[str], strict: bool) -> list[str]:
    """Give failed or cancelled runs a new attempt, and all their retries.

    With `strict`, a run that cannot be retried is an error; otherwise it is passed over.
    """
    changes = ChangeSet(tx)
    found = changes.track(finished_runs.lock(tx, ids) + runs.read(tx, ids))
    if strict and (missing := set(ids) - {run.id for run in found}):
        raise no_such_run(min(missing))
    taken = runs.unfinished_by_key(tx, [run.key for run in found if run.key])
    retried = []
    for run in found:
        job = changes.options(run.job)
        if run.state not in (State.FAILED, State.CANCELLED):
            problem = f"it is {run.state}; only a failed or cancelled run can be"
        elif job is None:
            problem = f"its job {run.job!r} has been removed; define it again first"
        elif run.key and taken.setdefault(run.key, run.id) != run.id:
            problem = f"the unfinished run {taken[run.key]} has its key; cancel that one first"
        else:
            transitions.begin_attempt(run)
            run.failures = run.losses = 0
            run.finished_at = run.error = run.detail = None
            run.recovering = False
            retried.append(set_first_state(run, job, tx.now, tx.now))
            continue
        if strict:
            raise InvalidInput(f"cannot retry run {run.id}: {problem}")
    finished_runs.reopen(tx, retried)
    return [run.id for run in retried]
