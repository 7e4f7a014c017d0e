"""Finds the job that a request is for, and creates a handler's job if it is missing."""

from dispatcher.common.errors import NotFound, did_you_mean
from dispatcher.definitions.job import JobDefinition
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import definition_index, jobs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import LogEntry


def not_found(tx: Transaction, kind: str, key: str) -> NotFound:
    hint = did_you_mean(key, definition_index.some_keys(tx, kind))
    return NotFound(f"there is no {kind} {key!r}{hint or '; define it first, or check the key'}")


def job_for(changes: ChangeSet, request: PackedRequest) -> JobDefinition:
    job = changes.definition(request.job)
    if job is None and request.handler == request.job:
        if jobs.add_if_missing(
            changes.tx, JobDefinition.parse(request.job, {"handler": request.handler})
        ):
            definition_index.log(changes.tx, [LogEntry("job", request.job, "added")])
        changes.forget_job(request.job)
        job = changes.definition(request.job)
    if job is None:
        raise not_found(changes.tx, "job", request.job)
    return job
