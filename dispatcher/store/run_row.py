"""A run's row, and the values that its columns hold. docs/run-states.md explains each field."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"
    PENDING = "pending"
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    SKIPPED = "skipped"
    DELIVERED = "delivered"


class Origin(StrEnum):
    TRIGGER = "trigger"
    ENQUEUE = "enqueue"
    FIRE = "fire"
    BACKFILL = "backfill"
    CHAIN = "chain"


class Reason(StrEnum):
    """Why a run is in its state. The comments say what the run's `detail` then holds."""

    # A run is skipped for these reasons, and also waits for overlap and paused. The detail is the
    # id of the run in the way, or the calendar's name, or the reason given for a pause or veto.
    MISFIRE = "misfire"
    OVERLAP = "overlap"
    PAUSED = "paused"
    CALENDAR = "calendar"
    VETOED = "vetoed"
    # A run waits for these reasons.
    DELAYED = "delayed"
    RATE_LIMIT = "rate_limit"
    BEHIND = "behind"  # the id of the trigger's earlier run, which no worker has started
    RETRY = "retry"
    NO_HANDLER = "no_handler"  # the handler's name
    TOO_NEW = "too_new"  # the job's options that a scheduler did not know
    # A run is pending again for these. The first three have the broker's or the encoder's message.
    UNROUTABLE = "unroutable"
    REFUSED = "refused"
    UNCONFIRMED = "unconfirmed"
    MESSAGE_LOST = "message_lost"  # the evidence
    # A run ends, or begins another attempt, for these reasons.
    WORKER_LOST = "worker_lost"
    TIMEOUT = "timeout"
    REPLACED = "replaced"  # the id of the newer run
    JOB_REMOVED = "job_removed"
    REQUESTED = "requested"
    SET_ASIDE = "set_aside"


class Cancel(StrEnum):
    ASKED = "asked"
    ANNOUNCED = "announced"


@dataclass(slots=True, eq=False)
class RunRow:
    """A row of `runs` or `history`. The fields from `trace` on are loaded only for publishing."""

    id: str
    job: str
    trigger: str | None
    origin: str
    scheduled_for: int
    created_at: int
    priority: int = 0
    key: str | None = None
    parent: str | None = None
    misfire: str | None = None
    state: str = State.WAITING
    until: int | None = None
    reason: str | None = None
    detail: str | None = None
    next_action_at: int | None = None
    stale_at: int | None = None
    admitted: bool = False
    attempt: int = 1
    failures: int = 0
    losses: int = 0
    sends: int = 0
    setbacks: int = 0
    unhandled_since: int | None = None
    cancel: str | None = None
    recovering: bool = False
    queue: str | None = None
    lease: int | None = None
    needs_permit: bool = False
    delivery: str | None = None
    worker: str | None = None
    sent_at: int | None = None
    queued_at: int | None = None
    started_at: int | None = None
    finished_at: int | None = None
    error: str | None = None
    result: bytes | None = None
    ready_at: int | None = None
    turn: int = 0
    limited: bool = False
    alone: bool = False
    trace: bytes | None = None
    previous: bytes | None = None
    data: bytes = b""
