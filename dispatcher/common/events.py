"""The events that listeners receive, and the fires that veto hooks receive."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

_ACTIONS = {
    "run": "started succeeded failed retrying cancelled skipped delivered",
    "trigger": "fired misfired finished added changed removed paused resumed unscheduled",
    "job": "added changed removed paused resumed overdue",
    "calendar": "added changed removed",
    "queue": "added changed removed",
    "limit": "added changed removed",
    "feed": "added changed removed",
    "scheduler": "started standby shutdown error",
}
EVENT_KINDS = tuple(
    f"{subject}.{action}" for subject, actions in _ACTIONS.items() for action in actions.split()
)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that was committed. `kind`, such as "run.failed", says which fields are set."""

    kind: str
    at: datetime
    job: str | None = None
    trigger: str | None = None
    calendar: str | None = None
    run_id: str | None = None
    scheduled_for: datetime | None = None
    # For a skipped range, this is its last instant.
    until: datetime | None = None
    attempt: int | None = None
    queue: str | None = None
    # The run began this long after it was due.
    lateness: timedelta | None = None
    result: Any = None
    error: str | None = None
    reason: str | None = None
    detail: str | None = None
    limit: str | None = None
    feed: str | None = None


@dataclass(frozen=True, slots=True)
class Fire:
    """A trigger's run that is about to be published."""

    run_id: str
    job: str
    trigger: str
    scheduled_for: datetime
    data: Mapping[str, Any]
