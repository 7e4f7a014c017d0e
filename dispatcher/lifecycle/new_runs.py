"""Makes the rows of new runs from requests, and gives each run its first state."""

from itertools import count

from dispatcher.common.data import merge_data
from dispatcher.common.errors import NotFound, did_you_mean
from dispatcher.common.values import EMPTY_MAP
from dispatcher.definitions.job import JobDefinition, JobOptions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import definition_index, jobs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import LogEntry
from dispatcher.store.ids import new_id
from dispatcher.store.run_row import Origin, Reason, RunRow, State

# This keeps runs that become ready at the same time in order.
_turns = count()


def not_found(tx: Transaction, kind: str, key: str) -> NotFound:
    hint = did_you_mean(key, definition_index.some_keys(tx, kind))
    return NotFound(f"there is no {kind} {key!r}{hint or '; define it first, or check the key'}")


def set_first_state(
    run: RunRow, job: JobOptions, due_at: int, now: int, held: bool = False
) -> RunRow:
    """Make the run pending, or waiting if it is delayed, held back or limited."""
    run.reason = Reason.DELAYED if due_at > now else None
    if due_at > now or held or job.is_limited or job.unknown:
        run.state, run.admitted, run.next_action_at = State.WAITING, False, max(due_at, now)
    else:
        join_backlog(run, job, now)
    return run


def join_backlog(run: RunRow, job: JobOptions, now: int | None) -> None:
    """Make the run pending, at the back of its queue's backlog or, with no time, where it was."""
    run.state, run.admitted, run.queue = State.PENDING, True, job.job_queue
    run.next_action_at = run.sent_at = None
    if now is not None:
        run.ready_at, run.turn = now, next(_turns)


def run_for(
    changes: ChangeSet, request: PackedRequest, origin: Origin, parent: str | None = None
) -> RunRow:
    """Make the run that a request asks for. The caller adds it to `changes.new_runs`."""
    job, now = _job_for(changes, request), changes.now
    data = merge_data(job.data, request.data)
    if request.data != EMPTY_MAP:
        job.check_run_data(data)
    due_at = now + (request.after or 0) if request.at is None else request.at
    run = RunRow(
        new_id(now),
        job.key,
        None,
        origin,
        due_at,
        now,
        job.options.priority if request.priority is None else request.priority,
        request.key,
        parent,
        trace=request.trace,
        data=data,
    )
    return set_first_state(run, job.options, due_at, now)


def _job_for(changes: ChangeSet, request: PackedRequest) -> JobDefinition:
    job = changes.definition(request.job)
    if job is None and request.handler is not None:
        if jobs.add_if_missing(
            changes.tx, JobDefinition.parse(request.job, {"handler": request.handler})
        ):
            definition_index.log(changes.tx, [LogEntry("job", request.job, "added")])
        changes.forget_job(request.job)
        job = changes.definition(request.job)
    if job is None:
        raise not_found(changes.tx, "job", request.job)
    return job
