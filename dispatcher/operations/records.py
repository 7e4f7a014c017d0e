"""The immutable records that the API returns. Their instants are aware, in UTC."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Literal, Self, cast, overload

from dispatcher.common.times import from_micros, to_micros
from dispatcher.common.values import unpack
from dispatcher.definitions.job import OptionOrigin
from dispatcher.schedules import Calendar, Schedule
from dispatcher.store.attempts import AttemptRow
from dispatcher.store.nodes import NodeRow
from dispatcher.store.pauses import PauseRow
from dispatcher.store.run_row import Reason, RunRow, State

RunState = Literal[
    "waiting",
    "pending",
    "queued",
    "running",
    "succeeded",
    "failed",
    "cancelled",
    "skipped",
    "delivered",
]
TriggerState = Literal["active", "paused", "finished", "unscheduled", "set_aside"]


@overload
def instant(micros: int) -> datetime: ...
@overload
def instant(micros: int | None) -> datetime | None: ...
def instant(micros: int | None) -> datetime | None:
    return None if micros is None else from_micros(micros)


@dataclass(frozen=True, slots=True)
class Attempt:
    """An attempt that ended as failed, timed_out, retry, lost or cancelled, or succeeded late."""

    attempt: int
    outcome: str
    worker: str | None
    started_at: datetime | None
    finished_at: datetime
    error: str | None
    traceback: str | None
    # Set if its worker reported success after the attempt had been given up, or the run had ended.
    succeeded_at: datetime | None

    @classmethod
    def of(cls, row: AttemptRow) -> Self:
        times = instant(row.started_at), instant(row.finished_at)
        text = row.error, row.traceback
        return cls(
            row.attempt, row.outcome, row.worker or None, *times, *text, instant(row.succeeded_at)
        )


@dataclass(frozen=True, slots=True)
class Progress:
    """What a handler last gave to `context.progress`. As a string, it is one short phrase."""

    done: float
    total: float | None = None
    text: str | None = None

    def __str__(self) -> str:
        amounts = " of ".join(f"{n:,.15g}" for n in (self.done, self.total) if n is not None)
        share = f" ({min(self.done, self.total) * 100 // self.total:.0f}%)" if self.total else ""
        return f"{amounts}{share}{f', {self.text}' if self.text else ''}"


@dataclass(frozen=True, slots=True)
class RunRecord:
    """A run or, if `until` is set, a range of skipped instants."""

    id: str
    job: str
    trigger: str | None
    scheduled_for: datetime
    until: datetime | None
    state: RunState
    attempt: int
    result: Any
    error: str | None
    reason: str | None
    detail: str | None
    origin: str
    key: str | None
    parent: str | None
    priority: int
    queue: str | None
    worker: str | None
    cancel_requested: bool
    created_at: datetime
    queued_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None
    # This is when a waiting run's wait ends, or a failed publish is tried again. It is None for a
    # run that waits for its turn: under its job's limit, for room in its queue, or for a batch.
    next_try_at: datetime | None
    # Only `get_run` and `Run.record` fill these in.
    data: Mapping[str, Any] | None = None
    attempts: Sequence[Attempt] = ()
    meta: Mapping[str, Any] | None = None
    # This many later calls with its key were merged into it.
    merged_calls: int = 0
    # This is the value of its job's `per` field.
    lane: str | None = None
    # It has failed in an ordered job, and its lane waits until it is retried or cancelled.
    holds_lane: bool = False
    # This is the batch that it is a member of. A batch's `then` has the batch as its `parent`.
    batch: str | None = None
    # Only a running run has this.
    progress: Progress | None = None

    @property
    def position(self) -> str:
        """Give this as `after` to list the runs that follow."""
        return f"{to_micros(self.scheduled_for)}_{self.id}"

    @classmethod
    def of(
        cls, run: RunRow, attempts: Sequence[Attempt] = (), progress: Progress | None = None
    ) -> Self:
        """Make the record of a stored run."""
        unsent = run.state in (State.WAITING, State.PENDING) and run.reason != Reason.BATCH
        # The store treats a handler that cannot take the data as one that is missing.
        is_refused = run.reason == Reason.NO_HANDLER and bool(run.refused_by)
        return cls(
            run.id,
            run.job,
            run.trigger,
            instant(run.scheduled_for),
            instant(run.until),
            cast(RunState, str(run.state)),
            run.attempt,
            None if run.result is None or run.finished_at is None else unpack(run.result),
            run.error,
            "other_release" if is_refused else run.reason,
            run.error if is_refused else run.detail,
            str(run.origin),
            run.key,
            run.parent,
            run.priority,
            run.queue,
            run.worker or None,
            run.cancel is not None,
            instant(run.created_at),
            instant(run.queued_at),
            instant(run.started_at),
            instant(run.finished_at),
            instant(run.next_action_at) if unsent else None,
            unpack(run.data) if run.data else None,
            attempts,
            unpack(run.meta) if run.meta else None,
            run.merged_calls or 0,
            run.lane or None,
            bool(run.holds_lane),
            run.batch,
            progress,
        )


@dataclass(frozen=True, slots=True)
class BatchProgress:
    """How many of a batch's members have ended in each way. `finished` is true when all have."""

    total: int
    succeeded: int
    failed: int
    cancelled: int
    skipped: int
    finished: bool

    @property
    def ended(self) -> int:
        """How many members have ended, in any way."""
        return self.succeeded + self.failed + self.cancelled + self.skipped


@dataclass(frozen=True, slots=True)
class BatchRecord(BatchProgress):
    """A batch, as the command line and HTTP show it. `then` and `parent` are runs' ids."""

    id: str
    then: str | None
    parent: str | None
    created_at: datetime


@dataclass(frozen=True, slots=True)
class Pause:
    """A pause of the jobs or triggers that a selector matches. `until` is None if it has no end."""

    kind: str
    selector: str
    reason: str | None
    paused_at: datetime
    until: datetime | None
    # `pause`, `resume` and `pauses` say how many jobs or triggers the selector matches now.
    matches: int | None = field(default=None, compare=False)
    # If it matches nothing of either kind, this says so, with any name that is near.
    warning: str | None = field(default=None, compare=False)

    @classmethod
    def of(cls, row: PauseRow) -> Self:
        """Make the record of a stored pause."""
        return cls(row.kind, row.selector, row.reason, instant(row.paused_at), instant(row.until))


@dataclass(frozen=True, slots=True)
class JobRecord:
    """A stored job, with its saved state and any pause that applies to it."""

    key: str
    handler: str | None
    # Options have the schedule file's names, and include the defaults.
    options: Mapping[str, Any]
    data: Mapping[str, Any]
    state: Any
    pause: Pause | None
    source: str | None
    # This says where each option came from. One that it lacks has its default.
    origins: Mapping[str, OptionOrigin] = field(default_factory=dict)
    # These are all the pauses that apply. `pause` is the one that ends last.
    pauses: Sequence[Pause] = ()


@dataclass(frozen=True, slots=True)
class TriggerRecord:
    """A stored trigger, with its next fire and any pause that applies to it."""

    key: str
    jobs: Sequence[str]
    schedule: Schedule
    options: Mapping[str, Any]
    data: Mapping[str, Any]
    # A handler makes it `unscheduled`. If it is `set_aside`, see `error`.
    state: TriggerState
    next_fire_at: datetime | None
    pause: Pause | None
    error: str | None
    source: str | None
    # These are all the pauses that apply to it, or to any of its jobs.
    pauses: Sequence[Pause] = ()


@dataclass(frozen=True, slots=True)
class CalendarRecord:
    """A stored calendar."""

    name: str
    calendar: Calendar
    source: str | None


@dataclass(frozen=True, slots=True)
class NodeRecord:
    """A worker or a scheduler."""

    id: str
    kind: str
    host: str
    pid: int
    started_at: datetime
    heartbeat_at: datetime
    # Its clock was this far ahead of the store's. A worker's is low by the heartbeat's travel time.
    clock_offset: timedelta
    queues: Sequence[str]
    handlers: Sequence[str]
    concurrency: int
    busy: int
    standby: bool
    embedded: bool
    problems: Sequence[str]
    # This is the first problem that holds up all runs. A blocked delay is not one.
    outage: str | None
    # A draining worker has been told to stop. It finishes its runs, and takes no more.
    draining: bool = False

    @classmethod
    def of(cls, row: NodeRow) -> Self:
        """Make the record of a stored node."""
        get = row.details.get
        return cls(
            row.id,
            row.kind,
            get("host", ""),
            get("pid", 0),
            instant(row.started_at),
            instant(row.heartbeat_at),
            timedelta(microseconds=get("clock_offset", 0)),
            get("queues", []),
            get("handlers", []),
            get("concurrency", 0),
            get("busy", 0),
            get("standby", False),
            get("embedded", False),
            get("problems", []),
            get("outage"),
            bool(get("draining")),
        )


@dataclass(frozen=True, slots=True)
class LoggedChange:
    """An entry in the log of changes to definitions and pauses."""

    kind: str
    key: str
    action: str
    detail: str | None
    changed_at: datetime
    id: str
    # This is a token's name, a proxy's user or the system's user. Older entries have none.
    who: str | None = None
    # This is the kind of program and its host, or the address of an HTTP client.
    origin: str | None = None
    # This is what the change replaced or removed.
    old: Any = None


@dataclass(frozen=True, slots=True)
class Resumed:
    """The result of `resume`. `lifted` has the pauses that it ended."""

    lifted: Sequence[Pause]
    # These pauses still apply to something that the selector matches.
    remaining: Sequence[Pause]
    # A handler had unscheduled these triggers, and they now fire again.
    revived: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class CancelCounts:
    """What became of the runs that `cancel_many` matched."""

    # These will not run.
    cancelled: int = 0
    # Workers may have these, and are asked to stop them.
    requested: int = 0
    # These ended by themselves meanwhile.
    finished: int = 0
    # These had failed, and their ordered lanes no longer wait for them.
    lanes_freed: int = 0
    # This is how many of all those each job has, largest first.
    jobs: Mapping[str, int] = field(default_factory=dict)
