"""New runs. One with nothing to wait for is born pending; any other waits for `admit`."""

from dataclasses import dataclass

from consumers.errors import did_you_mean
from consumers.protocol.values import EMPTY_MAP
from dispatcher.definitions.data import merge_data
from dispatcher.definitions.job import JobDefinition, JobOptions
from dispatcher.errors import NotFound
from dispatcher.lifecycle.ledger import Ledger
from dispatcher.store import catalog, jobs
from dispatcher.store.catalog import LogEntry
from dispatcher.store.ids import new_id
from dispatcher.store.run_row import Origin, Reason, RunRow, State
from dispatcher.store.transaction import Transaction


@dataclass(slots=True)
class Call:
    """A request for one run, already checked. `handler` makes the job if there is none."""

    job: str
    data: bytes = EMPTY_MAP
    handler: str | None = None
    after: int | None = None
    at: int | None = None
    key: str | None = None
    priority: int | None = None
    trace: bytes | None = None


def not_found(tx: Transaction, kind: str, key: str) -> NotFound:
    hint = did_you_mean(key, catalog.some_keys(tx, kind))
    return NotFound(f"there is no {kind} {key!r}{hint or '; define it first, or check the key'}")


def place(run: RunRow, job: JobOptions, due_at: int, now: int, held: bool = False) -> RunRow:
    """Set a run's first state."""
    run.next_action_at = max(due_at, now)
    run.reason = Reason.DELAYED if due_at > now else None
    run.admitted = not (due_at > now or held or job.is_limited)
    run.state = State.PENDING if run.admitted else State.WAITING
    return run


def run_for(ledger: Ledger, call: Call, origin: Origin, parent: str | None = None) -> RunRow:
    """Make the run that a call asks for. The caller adds it to the ledger."""
    job, now = _job_for(ledger, call), ledger.now
    data = merge_data(job.data, call.data)
    if call.data != EMPTY_MAP:
        job.check_run_data(data)
    due_at = now + (call.after or 0) if call.at is None else call.at
    run = RunRow(
        new_id(now),
        job.key,
        None,
        origin,
        due_at,
        now,
        job.options.priority if call.priority is None else call.priority,
        call.key,
        parent,
        trace=call.trace,
        data=data,
    )
    return place(run, job.options, due_at, now)


def _job_for(ledger: Ledger, call: Call) -> JobDefinition:
    job = ledger.definition(call.job)
    if job is None and call.handler is not None:
        if jobs.add_if_missing(ledger.tx, JobDefinition.parse(call.job, {"handler": call.handler})):
            catalog.log(ledger.tx, [LogEntry("job", call.job, "added")])
        ledger.forget_job(call.job)
        job = ledger.definition(call.job)
    if job is None:
        raise not_found(ledger.tx, "job", call.job)
    return job
