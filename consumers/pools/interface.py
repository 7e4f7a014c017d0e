"""What a worker needs from a pool. One thread drives a pool, and others may only `wake` it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from dispatcher.handlers.context import ProgressValue, StopReason
from dispatcher.protocol.codec import encode_report
from dispatcher.protocol.messages import JobMessage, Packed, Report


@dataclass(slots=True, eq=False)
class Work:
    """One delivery of a job. `body` is `message` as it came from the broker."""

    message: JobMessage
    body: bytes
    delivery: str
    state: Packed | None = None
    # The pool sets this to the monotonic time at which the handler begins.
    began_at: float | None = None
    progress: ProgressValue | None = None
    on_progress: Callable[[], None] | None = None

    def note_progress(self, value: ProgressValue) -> None:
        """Any thread may call this."""
        self.progress = value
        if self.on_progress is not None:
            self.on_progress()


class Ending(NamedTuple):
    """How work ended: an outcome, "handed_back" or "unhandled", and the encoded report."""

    delivery: str
    outcome: str
    seconds: float
    encoded: bytes

    @classmethod
    def of(cls, report: Report, seconds: float = 0.0) -> "Ending":
        outcome = "handed_back" if report.handed_back else report.outcome or report.type
        return cls(report.delivery, outcome, seconds, encode_report(report))


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """How many jobs can run at once just now. Zero until the pool has started."""

    def start(self) -> None: ...

    def submit(self, batch: Sequence[Work]) -> None:
        """Run these, in order, as slots come free."""

    def recall(self) -> list[Work]:
        """Take back all that has not begun."""

    def stop(self, work: Work, reason: StopReason) -> None:
        """Ask work that has begun to end. It still ends through `poll`."""

    def note_stopping(self) -> None:
        """Make `context.stopping` true."""

    def poll(self, timeout: float | None) -> list[Ending]:
        """Wait for work to end, for `wake`, or for the timeout."""

    def wake(self) -> None: ...

    def abandon(self) -> list[Ending]:
        """Give up on all running work, and return endings for what is certainly dead."""

    def close(self) -> None: ...
