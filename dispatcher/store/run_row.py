"""A run as the engine works on it, and the words that its columns hold."""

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
    """Why a run is where it is. `detail` says more, as noted here."""

    # Skipped. For misfire and overlap, the id of the run in the way, if there was one; for
    # calendar, its name; for paused and vetoed, the reason given. Overlap and paused also wait.
    MISFIRE = "misfire"
    OVERLAP = "overlap"
    PAUSED = "paused"
    CALENDAR = "calendar"
    VETOED = "vetoed"
    # Waiting.
    DELAYED = "delayed"
    RATE_LIMIT = "rate_limit"
    BEHIND = "behind"  # the id of the trigger's earlier run, which no worker has started
    RETRY = "retry"
    NO_HANDLER = "no_handler"  # the handler's name
    # Pending. For the first three, what the broker or the encoder said.
    UNROUTABLE = "unroutable"
    REFUSED = "refused"
    UNCONFIRMED = "unconfirmed"
    MESSAGE_LOST = "message_lost"
    # Finished, or about to be tried again.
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
    """The columns of `runs`, in order. Those from `trace` on are loaded only for publishing."""

    id: str
    job: str
    trigger: str | None
    origin: str
    scheduled_for: int
    created_at: int
    priority: int = 0
    key: str | None = None
    parent: str | None = None
    # The trigger's policy, for a run that may be thinned.
    misfire: str | None = None
    state: str = State.WAITING
    # A skipped range's last instant.
    until: int | None = None
    reason: str | None = None
    detail: str | None = None
    # Waiting: its delay ends, or None while in its job's line. Pending: it may be published, or
    # the relay's lease ends. Queued: it counts as lost or unanswered. Running: its lease ends.
    next_action_at: int | None = None
    # From when it has sat unstarted for too long; None once it starts, or if it is never thinned.
    stale_at: int | None = None
    # Whether it holds one of its job's places. It keeps that through retries.
    admitted: bool = False
    attempt: int = 1
    failures: int = 0
    losses: int = 0
    # Copies of this attempt that the broker may hold, and tries that came to nothing.
    sends: int = 0
    setbacks: int = 0
    unhandled_since: int | None = None
    cancel: str | None = None
    recovering: bool = False
    # What the message was sent with. A publish job has no queue of ours, and no lease.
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
    trace: bytes | None = None
    previous: bytes | None = None
    data: bytes = b""
