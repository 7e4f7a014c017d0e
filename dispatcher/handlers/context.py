"""What a handler knows about its run, and what it can ask for."""

import threading
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, Literal, Unpack

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import Timeout, parse_timeout
from dispatcher.common.values import MAX_VALUE_BYTES, unpack
from dispatcher.handlers.batch_request import pack_batch
from dispatcher.handlers.registry import JobOrHandler, handler_for, is_handler
from dispatcher.handlers.request import RunOptions, RunRequest, pack_request, request_for
from dispatcher.handlers.tracing import current_trace
from dispatcher.protocol.codec import encode_follow_up
from dispatcher.protocol.fields import (
    MAX_AMOUNT,
    MAX_FOLLOW_UP_MEMBERS,
    MAX_FOLLOW_UPS,
    MAX_PROGRESS_TEXT,
)
from dispatcher.protocol.messages import MAX_BATCHES_BYTES, FollowUp, PackedBatch
from dispatcher.protocol.requests import refuse_nesting

StopReason = Literal["cancelled", "timed_out", "handed_back"]
# The amount done, the total, and a text.
ProgressValue = tuple[float, float | None, str | None]
OnProgress = Callable[[ProgressValue], object]

MAX_FOLLOW_UP_BYTES = 2 * MAX_VALUE_BYTES


class StopRequest:
    """Set from another thread when a run should end early. The first reason stands."""

    __slots__ = ("_callbacks", "reason", "was_noticed")

    def __init__(self) -> None:
        self.reason: StopReason | None = None
        self.was_noticed = False
        self._callbacks: list[Callable[[], object]] = []

    def set(self, reason: StopReason) -> None:
        if self.reason is None:
            self.reason = reason
            for callback in self._callbacks.copy():
                callback()

    def subscribe(self, callback: Callable[[], object]) -> None:
        """Call `callback` when the request is set, or now if it is. A race may call it twice."""
        self._callbacks.append(callback)
        if self.reason:
            callback()

    def unsubscribe(self, callback: Callable[[], object]) -> None:
        self._callbacks.remove(callback)


@dataclass(frozen=True, slots=True)
class Previous:
    """The run whose `on_success` or `on_failure` made this one."""

    run_id: str
    job: str
    result: Any = None
    error: str | None = None
    data: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class EndedBatch:
    """The batch that this run is the `then` of, as it was when its last member ended."""

    id: str = ""
    total: int = 0
    succeeded: int = 0
    failed: int = 0
    cancelled: int = 0
    skipped: int = 0
    # These are in the order in which the members were given. It has the first 10,000.
    failed_ids: list[str] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class Context:
    """One attempt of one run. Every field has a default, so a unit test can make its own."""

    run_id: str = ""
    job: str = ""
    trigger: str | None = None
    scheduled_for: datetime = field(default_factory=lambda: datetime.now(UTC))
    attempt: int = 1
    data: dict[str, Any] = field(default_factory=dict)
    # For a job with `persist_state`, this is what its last successful run left here.
    state: dict[str, Any] = field(default_factory=dict)
    # An earlier attempt was lost with its worker, and may have done some of the work.
    recovering: bool = False
    previous: Previous | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    worker: str = ""
    # The job has no retries left, so a failure now is final.
    is_last_attempt: bool = False
    batch: EndedBatch | None = None
    # What `enqueue` and `enqueue_batch` have been asked for so far, for a unit test to read.
    follow_ups: list[RunRequest[Any]] = field(default_factory=list, init=False, repr=False)
    _stop: StopRequest = field(default_factory=StopRequest, repr=False)
    _stopping: threading.Event | None = field(default=None, repr=False)
    _follow_ups: list[FollowUp] = field(default_factory=list, repr=False)
    _follow_up_bytes: int = field(default=0, repr=False)
    _batch_bytes: int = field(default=0, repr=False)
    _member_of: str | None = field(default=None, repr=False)
    _on_progress: OnProgress | None = field(default=None, repr=False)

    @property
    def cancelled(self) -> bool:
        """True once the run is cancelled, timed out or handed back. The handler should return."""
        if self._stop.reason is None:
            return False
        self._stop.was_noticed = True
        return True

    @property
    def stopping(self) -> bool:
        """True once the worker was told to stop. A long job can save its place and `Retry`."""
        return self._stopping is not None and self._stopping.is_set()

    def wait(self, duration: Timeout) -> bool:
        """Sleep, waking early if the run is cancelled. Returns `cancelled`."""
        seconds = parse_timeout(duration, "duration").total_seconds()
        woken = threading.Event()
        self._stop.subscribe(woken.set)
        try:
            woken.wait(seconds)
        finally:
            self._stop.unsubscribe(woken.set)
        return self.cancelled

    def progress(self, done: float, total: float | None = None, text: str | None = None) -> None:
        """Say how far this attempt has come. It is cheap enough for a tight loop.

        The latest go out with the worker's heartbeats. `text` is cut to 200 characters.
        """
        if type(done) is not int or not 0 <= done < MAX_AMOUNT:
            done = _amount(done, "done")
        if total is not None and (type(total) is not int or not 0 <= total < MAX_AMOUNT):
            total = _amount(total, "total")
        if text is not None:
            text = str(text)[:MAX_PROGRESS_TEXT]
        if on_progress := self._on_progress:
            on_progress((done, total, text))

    def enqueue(
        self,
        job: JobOrHandler | RunRequest[Any],
        data: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Awaitable[None]:
        """Ask for a follow-up: a run that is made if and when this one succeeds.

        Give a handler's `request(...)`, or else a job's key or a handler, and the data.
        It never blocks, so an async handler may await it or not.
        """
        target, request = request_for(job, data, options)
        follow_up = pack_request(request, target, current_trace())
        self._add_follow_up(follow_up, len(encode_follow_up(follow_up)))
        if is_handler(target):
            request = replace(request, handler=handler_for(target), data=unpack(follow_up.data))
        self.follow_ups.append(replace(request, job=target) if isinstance(target, str) else request)
        return _Done()

    def enqueue_batch(
        self, requests: Iterable[RunRequest[Any]], *, then: RunRequest[Any] | None = None
    ) -> Awaitable[None]:
        """Ask for a batch that is made if and when this run succeeds. `then` follows its end."""
        if self._member_of is not None:
            raise refuse_nesting(self._member_of)
        requests = list(requests) if isinstance(requests, Iterator) else requests
        batch = pack_batch(requests, then, current_trace(), MAX_FOLLOW_UP_MEMBERS)
        size = self._batch_bytes + len(encode_follow_up(batch))
        batches = (each for each in (*self._follow_ups, batch) if isinstance(each, PackedBatch))
        members = sum(len(each.members) for each in batches)
        if members > MAX_FOLLOW_UP_MEMBERS or size > MAX_BATCHES_BYTES:
            raise InvalidInput(
                f"a run's batches can have up to {MAX_FOLLOW_UP_MEMBERS:,} members and 8 MiB in "
                f"all, not {members:,} and {size / 2**20:.1f} MiB; let `then` make the next batch"
            )
        self._add_follow_up(batch, 0)
        self._batch_bytes = size
        self.follow_ups += [*requests, then] if then else requests
        return _Done()

    def _add_follow_up(self, follow_up: FollowUp, size: int) -> None:
        size += self._follow_up_bytes
        if len(self._follow_ups) >= MAX_FOLLOW_UPS or size > MAX_FOLLOW_UP_BYTES:
            raise InvalidInput(
                f"a run can enqueue up to {MAX_FOLLOW_UPS} follow-ups, with 2 MiB of data in all; "
                "let each of them enqueue a share of the rest"
            )
        self._follow_ups.append(follow_up)
        self._follow_up_bytes = size


class _Done:
    def __await__(self) -> Generator[None, None, None]:
        yield from ()


def _amount(value: Any, name: str) -> float:
    """Take any kind of number, such as a Decimal or one of numpy's."""
    with suppress(TypeError, ValueError, ArithmeticError):
        if 0 <= value < MAX_AMOUNT:
            return int(value) if hasattr(value, "__index__") else float(value)
    raise InvalidInput(f"{name} is {short_repr(value)}; give a number, 0 or more")


current_run: ContextVar[Context | None] = ContextVar("current_run", default=None)
