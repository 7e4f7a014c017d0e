"""Passes runs that were just fired or admitted to `PublishRuns` in memory, to save a claim."""

import threading
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dispatcher.definitions.job import JobOptions
from dispatcher.engine.windows import Room, Windows
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store.backlog import MESSAGE_OVERHEAD
from dispatcher.store.run_row import RunRow, State

_MOST_BATCHES = 3
_PATIENCE_SECONDS = 0.5


@dataclass(slots=True)
class Batch:
    """Committed runs that are leased to this scheduler. If it dies, another takes them over."""

    runs: Sequence[RunRow]
    options: Mapping[str, JobOptions]
    sent_at: int
    made: float = field(default_factory=time.monotonic)


def lease_what_fits(
    changes: ChangeSet, runs: Sequence[RunRow], windows: Windows
) -> dict[str, JobOptions]:
    """Lease the pending runs whose queues have room and no backlog. Return their jobs' options."""
    options = {}
    rooms: dict[str | None, Room] = {}
    for run in runs:
        if run.state == State.PENDING and (job := changes.options(run.job)) and not job.unknown:
            if (room := rooms.get(run.queue)) is None:
                room = rooms[run.queue] = windows.room(changes.tx, run.queue)
            if not room.has_backlog and room.take(len(run.data) + MESSAGE_OVERHEAD):
                transitions.lease_for_publishing(run, job, changes.now)
                options[run.job] = job
    return options


class Handoff:
    """It is open only while `PublishRuns` is connected and keeps up."""

    def __init__(self, wakeup: threading.Event) -> None:
        self._wakeup = wakeup
        self._batches: deque[Batch] = deque()
        self._changed = threading.Condition()
        self._is_open = False

    @property
    def is_free(self) -> bool:
        """Like `has_room`, without waiting."""
        return self._is_open and len(self._batches) < _MOST_BATCHES

    @property
    def is_empty(self) -> bool:
        return not self._batches

    def has_room(self) -> bool:
        """Wait briefly for room. A slow broker closes the handoff, so it never holds up firing."""
        with self._changed:
            if not self._changed.wait_for(
                lambda: not self._is_open or len(self._batches) < _MOST_BATCHES, _PATIENCE_SECONDS
            ):
                self._is_open = False
            return self._is_open

    def put(self, batch: Batch) -> None:
        self._batches.append(batch)
        self._wakeup.set()

    def take(self) -> list[Batch]:
        """Return the oldest batch in a list, or an empty list."""
        with self._changed:
            self._changed.notify()
            return [self._batches.popleft()] if self._batches else []

    def set_open(self, is_open: bool) -> None:
        with self._changed:
            self._is_open = is_open
            self._changed.notify()
