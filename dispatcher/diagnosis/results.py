"""What `why`, `doctor` and `backlog` answer with. Their text quotes users' names and errors."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal, Self

Level = Literal["ok", "warning", "problem"]


@dataclass(frozen=True, slots=True)
class Explanation:
    """The story of one due instant. `outcome` is a code for programs; the rest is for people."""

    outcome: str
    lines: tuple[str, ...]
    advice: str
    run_id: str | None = None
    trigger: str | None = None
    job: str | None = None
    # In the trigger's zone. None if nothing was due.
    instant: datetime | None = None

    def __str__(self) -> str:
        return "\n".join((*self.lines, self.advice))

    def led_by(self, *lines: str | None) -> Self:
        return replace(self, lines=(*filter(None, lines), *self.lines))

    def followed_by(self, *lines: str | None) -> Self:
        return replace(self, lines=(*self.lines, *filter(None, lines)))


def story(outcome: str, *lines: str | None, advice: str = "Nothing to do.") -> Explanation:
    return Explanation(outcome, tuple(filter(None, lines)), advice)


@dataclass(frozen=True, slots=True)
class Finding:
    check: str
    level: Level
    message: str
    advice: str | None = None


@dataclass(frozen=True, slots=True)
class QueueBacklog:
    queue: str
    # Runs that are due and that no worker has started, counted up to `BACKLOG_CAP`.
    unstarted: int
    # Since when the oldest of them has waited.
    oldest: datetime | None
    workers: int
    slots: int
    busy: int
