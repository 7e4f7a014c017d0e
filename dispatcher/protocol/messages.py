"""The messages between schedulers and workers. docs/protocol.md describes them for people.

A field's annotation is all that the codec needs to write, read and check it.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from dispatcher.common.values import EMPTY_MAP, MAX_VALUE_BYTES
from dispatcher.protocol import fields as rules
from dispatcher.protocol.fields import Count, Duration, Flag, Id, Instant, Name, Names
from dispatcher.protocol.fields import Packed as Packed
from dispatcher.protocol.scanning import MalformedMessage

NO_DATA = Packed(EMPTY_MAP)

Outcome = Literal["succeeded", "failed", "timed_out", "retry", "cancelled", "crashed"]
ReportType = Literal["started", "result", "released", "unhandled", "returned", "parked"]
OnDuplicate = Literal["merge", "replace", "keep"]
CommandType = Literal["grant", "deny", "stop", "welcome", "announce"]

MAX_ANNOUNCEMENT_BYTES = MAX_BATCHES_BYTES = 8 * MAX_VALUE_BYTES


@dataclass(slots=True)
class JobMessage:
    """One attempt of one run. Reports on it go to the queue in the AMQP property `reply_to`."""

    run_id: Id
    attempt: Count
    job: Name
    handler: Name
    scheduled_for: Instant
    # The job's, the trigger's and the request's data are merged, and each may reach the limit.
    data: Annotated[Packed, rules.packed(3 * MAX_VALUE_BYTES)]
    lease: Duration
    trigger: Name | None = None
    timeout: Duration | None = None
    needs_permit: Flag = False
    recovering: Flag = False
    # For a chained run: a map with the earlier run's run_id, job, data, result and error.
    # For a batch's `then`: a map with `batch`.
    previous: Annotated[Packed, rules.packed(3 * MAX_VALUE_BYTES)] | None = None
    trace: rules.Trace | None = None
    # Its worker has died under it before, so it must not share one with any other run.
    alone: Flag = False
    meta: rules.Meta | None = None
    # A worker that has not begun it by then releases it.
    expires_at: Instant | None = None
    # With these a worker can tell that a failure is final. The first counts further attempts.
    retries_left: Count | None = None
    # The run fails when this many more attempts are lost. It is 0 if the job doesn't recover.
    losses_left: Count | None = None
    # The batch that it is a member of.
    batch: Id | None = None
    # Its data came to a feed, from a producer that knows nothing of the handler.
    foreign: Flag = False


@dataclass(slots=True)
class PackedRequest:
    """A request for one run, as the store takes it and as a follow-up travels in a report."""

    job: Name
    data: rules.StoredMap = NO_DATA
    # Set when the caller gave a handler. Unless a job was chosen too, `job` is the handler's name.
    handler: Name | None = None
    after: Duration | None = None
    at: Instant | None = None
    key: Name | None = None
    priority: rules.Priority | None = None
    trace: rules.Trace | None = None
    on_duplicate: OnDuplicate | None = None
    unique_for: Duration | None = None
    queue: Name | None = None
    expires: Duration | None = None
    meta: rules.Meta | None = None
    # The options on the handler's decorator, which a job that is missing is made with.
    declared: rules.StoredMap | None = None
    # The arguments and fields in `data` that are at their defaults, and so make no call differ.
    at_default: rules.Paths | None = None
    # The caller's release of the handler takes this data, so some worker should in time.
    checked: Flag = False
    # On the wire, this is whether the follow-up has `job`.
    job_is_chosen: Flag = False


@dataclass(slots=True)
class PackedBatch:
    """Requests that are stored together, and the one that runs when they have all ended."""

    members: Annotated[list[PackedRequest], rules.entries(rules.MAX_FOLLOW_UP_MEMBERS)]
    then: Annotated[PackedRequest, rules.packed(MAX_BATCHES_BYTES)] | None = None


FollowUp = PackedRequest | PackedBatch


@dataclass(slots=True)
class Report:
    """What a worker tells the scheduler about one delivery of one attempt.

    - `started`: the worker holds it under a lease. With `needs_permit`, it asks for a permit.
    - `result`: it ended with `outcome`.
    - `released`: it was acked but never began, so the scheduler must publish it again.
    - `unhandled`: the same, because this worker lacks the handler, or one that takes the data.
    - `returned`: it was given back to its queue, so it is not lost although others overtook it.
    - `parked`: the worker keeps it, and has yet to ask for its permit or to be free to run it.
    """

    type: ReportType
    run_id: Id
    attempt: Count
    # Unique to this worker's receipt of the message.
    delivery: Id
    started_at: Instant | None = None
    finished_at: Instant | None = None
    needs_permit: Flag = False
    outcome: Outcome | None = None
    result: Annotated[Packed, rules.packed(is_map=False, is_stored=True)] | None = None
    # With `succeeded`, this says why the handler's result is missing.
    error: Annotated[str, rules.prose(rules.MAX_ERROR_LENGTH)] | None = None
    traceback: Annotated[str, rules.prose(rules.MAX_TRACEBACK_LENGTH)] | None = None
    # True for a failure that must not be retried.
    final: Flag = False
    unschedule: Literal["trigger", "job"] | None = None
    retry_after: Duration | None = None
    # With `retry`: hold back the other runs of its shared limit or its lane for as long.
    hold: Flag = False
    state: rules.StoredMap | None = None
    follow_ups: Annotated[list[FollowUp], rules.entries(rules.MAX_FOLLOW_UPS)] | None = None
    # With `released`: a scheduler took the message back, so sending it again needs no pause.
    recalled: Flag = False
    # With `unhandled`: the signature of the handler that could not take the data.
    signature: Id | None = None
    # With `crashed`: the worker ended the attempt because it was stopping, so no loss is counted.
    handed_back: Flag = False


@dataclass(slots=True)
class Reports:
    """The reports that one worker sent in one message."""

    worker: str
    reports: list[Report]
    # Set by the decoder: why each entry that it left out could not be read.
    problems: list[str] = field(default_factory=list)


class Held(NamedTuple):
    """A delivery that a worker holds."""

    run_id: str
    attempt: int
    delivery: str


def _read_held(entry: object, name: str) -> Held:
    if type(entry) is not list or len(entry) < 3:
        raise rules.unexpected(entry, f"an entry of {name}", "[run_id, attempt, delivery]")
    return Held(
        rules.identifier(entry[0], "run_id"),
        rules.read_count(entry[1], "attempt"),
        rules.identifier(entry[2], "delivery"),
    )


_HeldList = Annotated[list[Held], rules.list_of(_read_held, rules.MAX_ENTRIES)]


class RunProgress(NamedTuple):
    """What a running attempt last gave to `context.progress`."""

    run_id: str
    attempt: int
    done: float
    total: float | None
    text: str | None


_read_progress_text = rules.prose(rules.MAX_PROGRESS_TEXT).read


def _read_progress(entries: object, name: str) -> list[RunProgress]:
    """Leave out what cannot be read. A heartbeat that was refused for it would cost its leases."""
    found = []
    for entry in entries[: rules.MAX_PROGRESS_ENTRIES] if type(entries) is list else ():
        fields = entry if type(entry) is list else []
        run_id, attempt, done, total, text = (fields + [None] * 5)[:5]
        with suppress(MalformedMessage):
            found.append(
                RunProgress(
                    rules.identifier(run_id, "run_id"),
                    rules.read_count(attempt, "attempt"),
                    rules.read_amount(done, "done"),
                    None if total is None else rules.read_amount(total, "total"),
                    None if text is None else _read_progress_text(text, "text"),
                )
            )
    return found


@dataclass(slots=True)
class Heartbeat:
    """Says that a worker is alive, and lists every delivery that it holds, started or not."""

    worker: Id
    sent_at: Instant
    host: Annotated[str, rules.prose(255)] = ""
    pid: Count = 0
    queues: Names = field(default_factory=list)
    handlers: Names = field(default_factory=list)
    concurrency: Count = 0
    busy: Count = 0
    held: _HeldList = field(default_factory=list)
    # Asks for the outstanding `stop` commands, followed by `welcome`.
    hello: Flag = False
    leaving: Flag = False
    # It has been told to stop, and is only finishing what it has begun.
    draining: Flag = False
    # For each of `handlers`, a short text that differs between releases that take other data.
    signatures: Names = field(default_factory=list)
    # A digest of its announcement, which says what its handlers declare.
    announces: Id | None = None
    # The announcement itself is sent when it has changed, and when a scheduler asks for it.
    announcement: Annotated[Packed, rules.packed(MAX_ANNOUNCEMENT_BYTES, is_stored=True)] | None = (
        None
    )
    progress: Annotated[list[RunProgress], rules.Rule(_read_progress)] | None = None


@dataclass(slots=True)
class Marker:
    """A timestamp sent through the reports queue. When it arrives, all before it has been read."""

    sent_at: Instant


@dataclass(slots=True)
class Command:
    """What a scheduler tells a worker to do.

    - `grant`, `deny`: the answer to one delivery's request for a permit. A grant may repeat.
    - `stop`: end this attempt, or never begin it. With no `delivery`, it means any delivery.
    - `welcome`: the answer to `hello` is complete.
    - `announce`: send the announcement with a heartbeat now, as the store lacks it.
    """

    type: CommandType
    run_id: Id = ""
    attempt: Count = 0
    delivery: Id | None = None
    # Sent with a grant, for a job that keeps state.
    state: Annotated[Packed, rules.packed()] | None = None
