"""Makes the rows of new runs from requests, and gives each run its first state."""

from itertools import count

from dispatcher.common.data import fingerprint, merge_data, without_paths
from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import to_micros
from dispatcher.common.values import EMPTY_MAP, pack, unpack
from dispatcher.definitions.job import JobOptions, stored_options
from dispatcher.formats.placeholders import filling_for_call
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.job_for_request import job_for
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store.ids import new_id
from dispatcher.store.run_row import OnDuplicate, Origin, Reason, RunRow, State

# This keeps runs that become ready at the same time in order.
_turns = count()


def set_first_state(
    run: RunRow, job: JobOptions, due_at: int, now: int, held: bool = False
) -> RunRow:
    """Make the run pending, or waiting if it is delayed, held back or limited."""
    run.reason = Reason.DELAYED if due_at > now else None
    run.limited = job.is_limited
    if job.per and run.data:
        run.lane = job.lane_of(run.data) or run.lane
    if run.key is not None and not run.holds_key:
        # `AdmitRuns` gives it its place in the key's line first.
        run.state, run.admitted, run.next_action_at = State.WAITING, False, now
    elif due_at > now or held or job.is_limited or job.limit or job.unknown:
        run.state, run.admitted, run.next_action_at = State.WAITING, False, max(due_at, now)
    else:
        join_backlog(run, job, now)
    return run


def reason_for_limit(job: JobOptions) -> Reason:
    """Why a run of this job waits in its lane's queue."""
    if job.is_exclusive:
        return Reason.OVERLAP
    return Reason.RATE_LIMIT if job.rate_limit else Reason.LIMIT


def join_backlog(run: RunRow, job: JobOptions, now: int | None) -> None:
    """Make the run pending, at the back of its queue's backlog or, with no time, where it was."""
    run.state, run.admitted, run.queue = State.PENDING, True, job.queue_for(run.own_queue)
    run.next_action_at = run.sent_at = None
    if now is not None:
        take_turn(run, now)


def take_turn(run: RunRow, now: int) -> None:
    run.ready_at, run.turn = now, next(_turns)


def run_for(
    changes: ChangeSet, request: PackedRequest, origin: Origin, parent: str | None = None
) -> RunRow:
    """Make the run that a request asks for. The caller adds it to `changes.new_runs`."""
    has_caller = origin == Origin.BATCH or (parent is None and origin != Origin.FEED)
    job, now = job_for(changes, request, has_caller), changes.now
    data = merge_data(job.data, request.data)
    if request.data != EMPTY_MAP:
        job.check_run_data(data)
    if request.queue is not None and job.options.publish is not None:
        raise InvalidInput(f"queue is for handlers, and job {job.key!r} publishes; remove it")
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
        own_queue=request.queue,
        expires=request.expires,
        checked=request.checked,
        trace=request.trace,
        meta=request.meta,
        filling=filling_for_call(request.data),
        data=data,
    )
    if origin in (Origin.ENQUEUE, Origin.BATCH, Origin.FEED):
        _make_keyed(run, request, _rules_for_keys(job.options, request.declared), job.data)
    set_first_state(run, job.options, run.scheduled_for, now)
    if job.options.per and not run.lane and origin != Origin.CHAIN:
        raise job.lacks_lane()
    if run.next_action_at == now and run.key is None and not job.options.unknown:
        # It joins its lane's queue at once. On a timer, it would wait behind other lanes' new runs.
        run.next_action_at, run.limited = None, job.options.is_exclusive
        run.reason = reason_for_limit(job.options)
    return run


def _rules_for_keys(job: JobOptions, declared: bytes | None) -> JobOptions:
    """In a deploy, a caller's decorator may have rules that the stored job has yet to get."""
    has_rules = job.on_duplicate or job.unique_for or job.debounce
    return job if has_rules or declared is None else stored_options(declared)


def _make_keyed(call: RunRow, request: PackedRequest, job: JobOptions, job_data: bytes) -> None:
    """Say what the call does to a run with its key. Its own options come before its job's."""
    if request.on_duplicate in (None, "keep"):
        call.unique_for = (
            request.unique_for or (job.unique_for and to_micros(job.unique_for)) or None
        )
    if call.key is None and not (call.unique_for or job.debounce):
        if request.on_duplicate is not None:
            raise InvalidInput("on_duplicate needs a key to find duplicates by; add key")
        return
    rule: str | None = "keep" if call.unique_for else request.on_duplicate or job.on_duplicate
    if job.debounce and request.after is None and request.at is None:
        call.scheduled_for += to_micros(job.debounce)
        rule = OnDuplicate.DEBOUNCE if rule in (None, "replace") else rule
    rule = rule or ("replace" if job.debounce else "merge")
    call.on_duplicate = OnDuplicate.MERGE_AT if rule == "merge" and request.at else rule
    call.fingerprint = fingerprint(_compared(call.data, request, job_data))
    call.key = call.key or f"data:{call.fingerprint}"


def _compared(data: bytes, request: PackedRequest, job_data: bytes) -> bytes:
    """Giving a default equals leaving it out, unless the job's data would then take its place."""
    if not (at_default := list(request.at_default or ())):
        return data
    of_job = unpack(job_data)
    paths = (path for path in at_default if len(path) > 1 or path[0] not in of_job)
    return pack(without_paths(data, paths))


def has_expired(run: RunRow, job: JobOptions | None, by: int) -> bool:
    return (deadline := expires_at(run, job)) is not None and deadline < by


def expires_at(run: RunRow, job: JobOptions | None) -> int | None:
    """Return the time after which no attempt of the run may begin, if there is one."""
    if (limit := run.expires or (job.expires_micros if job else None)) is None:
        return None
    return limit + (run.created_at if run.origin == Origin.BACKFILL else run.scheduled_for)
