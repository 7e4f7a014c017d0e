"""What `why`, `doctor` and `backlog` answer with. Their text quotes users' names and errors."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

Level = Literal["ok", "warning", "problem"]

BY_ITSELF = "Nothing to do: it goes on by itself."


@dataclass(frozen=True, slots=True)
class Explanation:
    """What `why` found. `outcome` is a code for programs; `lines` and `advice` are for people."""

    outcome: str
    lines: tuple[str, ...]
    advice: str
    run_id: str | None = None
    trigger: str | None = None
    job: str | None = None
    # This is in the trigger's zone, or None if nothing was due.
    instant: datetime | None = None

    def __str__(self) -> str:
        return "\n".join((*self.lines, self.advice))

    def led_by(self, *lines: str | None) -> Self:
        """Return a copy with these lines first. Any that is None is left out."""
        return replace(self, lines=(*filter(None, lines), *self.lines))

    def followed_by(self, *lines: str | None) -> Self:
        """Return a copy with these lines last. Any that is None is left out."""
        return replace(self, lines=(*self.lines, *filter(None, lines)))


def story(outcome: str, *lines: str | None, advice: str = "Nothing to do.") -> Explanation:
    return Explanation(outcome, tuple(filter(None, lines)), advice)


@dataclass(frozen=True, slots=True)
class Finding:
    """One result of a `doctor` check, with advice unless its level is "ok"."""

    check: str
    level: Level
    message: str
    advice: str | None = None


@dataclass(frozen=True, slots=True)
class QueueBacklog:
    """A job queue's runs, and the workers that take from it with their slots."""

    queue: str
    # Runs that are due and that no worker has started, counted up to `BACKLOG_CAP`.
    unstarted: int
    # The time at which the oldest of those runs began to wait.
    oldest: datetime | None
    workers: int
    slots: int
    busy: int
    # Of the unstarted runs, these are in the store until the queue has room for them.
    waiting_for_room: int = 0
    running: int = 0
