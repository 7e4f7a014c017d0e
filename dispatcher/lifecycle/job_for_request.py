"""Finds the job that a request is for, and creates a handler's job if it is missing."""

from contextlib import nullcontext

from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean
from dispatcher.common.values import EMPTY_MAP, unpack
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.layers import job_from_layers, with_declared
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import aliases, declarations, definition_index, jobs, logged_changes, nodes
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.logged_changes import LogEntry

_MOST_NAMED = 5


def not_found(tx: Transaction, kind: str, key: str) -> NotFound:
    if kind == "job" and (job := aliases.resolve(tx, key)) != key:
        return NotFound(f"job {key!r} is now named {job!r}; use that key")
    handlers = workers_handlers(tx) if kind == "job" else set()
    if key in handlers:
        return NotFound(f"there is no job {key!r} yet; workers have that handler, so enqueue it")
    hint = did_you_mean(key, [*definition_index.some_keys(tx, kind), *handlers])
    return NotFound(f"there is no {kind} {key!r}{hint or '; define it first, or check the key'}")


def workers_handlers(tx: Transaction) -> set[str]:
    """The handlers that live workers have, and those whose declarations stand."""
    found = {name for node in nodes.live(tx) for name in node.details.get("handlers", ())}
    rows = declarations.every(tx).values()
    return found | {row.key for row in rows if row.declared and not row.declared.is_retired}


def job_for(changes: ChangeSet, request: PackedRequest, has_caller: bool = False) -> JobDefinition:
    """A caller is told that the job's limit is undefined. Any other run waits for the limit."""
    tx, job = changes.tx, changes.definition(request.job)
    if request.handler == request.job or (
        job is None and request.handler is None and request.job in workers_handlers(tx)
    ):
        if not request.job_is_chosen and (job is None or job.has_rivals):
            _refuse_if_ambiguous(tx, request.job)
        if job is None:
            job = _declared_job(tx, request)
            # A mistyped limit must not be stored, or the mended code would be refused too.
            if has_caller:
                _require_limit(changes, job)
            # Other enqueuers would wait for a row that a caller's open transaction had made.
            with tx.begin_apart() if tx.begin_apart else nullcontext(tx) as apart:
                job = _create(apart, job)
            changes.know_definition(job)
    if job is None:
        raise not_found(tx, "job", request.job)
    if request.job_is_chosen and not _runs_handler(tx, job, request):
        does = f"runs {job.options.handler}" if job.options.handler else "publishes a message"
        raise InvalidInput(f"job {job.key!r} {does}, not {request.handler}; choose another job")
    if has_caller:
        _require_limit(changes, job)
    return job


def _runs_handler(tx: Transaction, job: JobDefinition, request: PackedRequest) -> bool:
    """In a deploy, the caller and the job may know a renamed handler by different names."""
    if request.handler is None or request.handler == job.options.handler:
        return True
    former = unpack(request.declared or EMPTY_MAP).get("renamed_from", ())
    known = definition_index.owners(tx, Relation.ALSO_RUN_BY, [request.handler])
    return job.options.handler in former or (request.handler, job.key) in known


def _require_limit(changes: ChangeSet, job: JobDefinition) -> None:
    if (name := job.options.limit) and changes.limit(name) is None:
        hint = did_you_mean(name, definition_index.some_keys(changes.tx, "limit"))
        fix = f"; define it with scheduler.add_limit({name!r}, ...) or in a file's [limits]"
        raise NotFound(
            f"job {job.key!r} names the limit {name!r}, which does not exist{hint or fix}"
        )


def _refuse_if_ambiguous(tx: Transaction, handler: str) -> None:
    if rivals := jobs.keys_with_own_options(tx, handler, _MOST_NAMED + 1):
        names = ", ".join(map(repr, rivals[:_MOST_NAMED])) + ", ..." * (len(rivals) > _MOST_NAMED)
        raise InvalidInput(
            f"{handler} is run by {names}, whose options this call would not get; "
            f"choose with job={rivals[0]!r}, or with job={handler!r} to do without them"
        )


def _declared_job(tx: Transaction, request: PackedRequest) -> JobDefinition:
    # What workers have declared outranks this caller's release of the decorator.
    row = declarations.get(tx, [request.job]).get(request.job)
    is_announced = row and row.declared and not row.declared.is_retired
    declared = row.options if row and is_announced else request.declared or EMPTY_MAP
    return with_declared(job_from_layers(request.job, {}), declared)


def _create(tx: Transaction, job: JobDefinition) -> JobDefinition:
    former = job.options.renamed_from or ()
    if former:
        # Until workers declare the rename, the new name stands for the job that exists.
        found = jobs.definitions(tx, [job.key, *former])
        if existing := found.get(job.key) or next(iter(found.values()), None):
            aliases.put(tx, {} if job.key in found else {job.key: existing.key})
            return existing
    if not jobs.add_if_missing(tx, job):
        return jobs.definitions(tx, [job.key]).get(job.key, job)
    aliases.put(tx, dict.fromkeys(former, job.key))
    definition_index.set_references(tx, Relation.ALSO_RUN_BY, (), [(job.key, n) for n in former])
    definition_index.index_jobs(tx, [job])
    logged_changes.log(tx, [LogEntry("job", job.key, "added")])
    return job
