"""What travels between schedulers and workers. docs/protocol.md describes the same for people.

Instants are microseconds since the Unix epoch, and durations are microseconds. A field typed
`Packed` holds one msgpack value, which stands inline on the wire.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, NewType

from dispatcher.common.values import EMPTY_MAP

Packed = NewType("Packed", bytes)
_NO_DATA = Packed(EMPTY_MAP)

Outcome = Literal["succeeded", "failed", "timed_out", "retry", "cancelled", "crashed"]


@dataclass(slots=True)
class JobMessage:
    """One attempt of one run. Reports on it go to the AMQP property `reply_to`."""

    run_id: str
    attempt: int
    job: str
    handler: str
    scheduled_for: int
    data: Packed
    lease: int
    trigger: str | None = None
    timeout: int | None = None
    needs_permit: bool = False
    recovering: bool = False
    # For a chained run: a map with the earlier run's run_id, job, result and error.
    previous: Packed | None = None
    # W3C trace context, as a map of text.
    trace: Packed | None = None


@dataclass(slots=True)
class PackedRequest:
    """A request for one run, as the store takes it and as a follow-up travels in a report."""

    job: str
    data: Packed = _NO_DATA
    # Set when the caller gave a handler. `job` is then its name, and the job is made if missing.
    handler: str | None = None
    after: int | None = None
    at: int | None = None
    key: str | None = None
    priority: int | None = None
    trace: Packed | None = None


@dataclass(slots=True)
class Report:
    """A worker's word on one delivery of one attempt.

    - `started`: the worker holds it under a lease. With `needs_permit`, it asks for an answer.
    - `result`: it ended with `outcome`.
    - `released`: it was acked but never began, so the scheduler must publish it again.
    - `unhandled`: the same, because this worker lacks the handler.
    - `returned`: it was given back to its queue, so it is not lost although others overtook it.
    - `parked`: the worker keeps it, and has yet to ask for its permit.
    """

    type: Literal["started", "result", "released", "unhandled", "returned", "parked"]
    run_id: str
    attempt: int
    # Unique to this worker's receipt of the message.
    delivery: str
    started_at: int | None = None
    finished_at: int | None = None
    needs_permit: bool = False
    outcome: Outcome | None = None
    result: Packed | None = None
    error: str | None = None
    traceback: str | None = None
    # A failure that no retry could mend.
    final: bool = False
    unschedule: Literal["trigger", "job"] | None = None
    retry_after: int | None = None
    state: Packed | None = None
    follow_ups: list[PackedRequest] | None = None


@dataclass(slots=True)
class Reports:
    worker: str
    reports: list[Report]
    # Set by the decoder: why each entry that it left out could not be read.
    problems: list[str] = field(default_factory=list)


class Held(NamedTuple):
    run_id: str
    attempt: int
    delivery: str


@dataclass(slots=True)
class Heartbeat:
    """A live worker and every delivery that it holds, started or not."""

    worker: str
    sent_at: int
    host: str = ""
    pid: int = 0
    queues: list[str] = field(default_factory=list)
    handlers: list[str] = field(default_factory=list)
    concurrency: int = 0
    busy: int = 0
    held: list[Held] = field(default_factory=list)
    # Asks for the outstanding cancel requests, followed by `welcome`.
    hello: bool = False
    leaving: bool = False


@dataclass(slots=True)
class Marker:
    """A scheduler's note to the collector: all that was queued before this has been read."""

    sent_at: int


@dataclass(slots=True)
class Command:
    """A scheduler's word to a worker.

    - `grant`, `deny`: the answer to one delivery's request for a permit. A grant may repeat.
    - `stop`: end this attempt, or never begin it. With no `delivery`, it means any delivery.
    - `welcome`: the answer to `hello` is complete.
    """

    type: Literal["grant", "deny", "stop", "welcome"]
    run_id: str = ""
    attempt: int = 0
    delivery: str | None = None
    # With a grant, for a job that keeps state.
    state: Packed | None = None
