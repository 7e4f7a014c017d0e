"""A run's row, and the values that its columns hold. docs/run-states.md explains each field."""

from dataclasses import dataclass
from enum import StrEnum

JobAndKey = tuple[str, str]
# A job's key, and the name of one of its lanes.
Lane = tuple[str, str]
# In `refused_by`, this says that a message with older data may be out, whose refusal doesn't count.
DATA_RENEWED = ""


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
    FEED = "feed"
    BATCH = "batch"  # The `then` of the batch that is its parent.


class Reason(StrEnum):
    """Why a run is in its state. The comments say what the run's `detail` then holds."""

    # A run is skipped for these reasons, and also waits for overlap and paused. The detail is the
    # id of the run in the way, or the calendar's name, or the reason given for a pause or veto.
    MISFIRE = "misfire"
    OVERLAP = "overlap"
    PAUSED = "paused"
    CALENDAR = "calendar"
    VETOED = "vetoed"
    EXPIRED = "expired"
    MERGED = "merged"  # the id of the run that stands for this call
    # A run waits for these reasons.
    SUCCESSOR = "successor"  # the id of the run ahead of it, which has the same key
    OPEN_CALL = "open_call"
    DELAYED = "delayed"
    RATE_LIMIT = "rate_limit"
    LIMIT = "limit"  # the shared limit's name
    HELD = "held"  # the shared limit's name, if the hold is on that and not on its lane
    BATCH = "batch"  # the id of the batch that it follows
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
    NO_RESULT = "no_result"  # why the result of a run that succeeded could not be stored
    BAD_REPLY = "bad_reply"  # what could not be used of a consumer's reply


class OnDuplicate(StrEnum):
    """What a call does to the run that its key has. Two of these are variants that users imply."""

    MERGE = "merge"
    MERGE_AT = "merge_at"
    REPLACE = "replace"
    DEBOUNCE = "debounce"
    KEEP = "keep"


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
    own_queue: str | None = None
    expires: int | None = None
    unique_for: int | None = None
    checked: bool = False
    fingerprint: str | None = None
    on_duplicate: str | None = None
    holds_key: bool = False
    merged_calls: int = 0
    refused_by: str | None = None
    lane: str = ""
    shared_limit: str | None = None
    holds_lane: bool = False
    batch: str | None = None
    progress: bytes | None = None
    trace: bytes | None = None
    previous: bytes | None = None
    meta: bytes | None = None
    filling: bytes | None = None
    data: bytes = b""

    @property
    def job_and_key(self) -> JobAndKey:
        return self.job, self.key or ""

    @property
    def merged_into(self) -> str | None:
        """The id of the run that stands for this call, if it was merged into one."""
        return self.detail if self.reason == Reason.MERGED else None

    @property
    def was_published(self) -> bool:
        """Whether a worker may have seen its data, now or in an earlier attempt."""
        return bool(self.sends or self.attempt > 1 or self.queued_at or self.delivery)
