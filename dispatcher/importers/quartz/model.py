"""Quartz's jobs and triggers, in one form for every source that they are read from."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Literal

from dispatcher.importers.draft import Draft, Remarks

#: A group, or None for Quartz's default one, and a name.
Key = tuple[str | None, str]
Kind = Literal["cron", "simple", "calendar-interval", "daily-time-interval"]

FOR_EVER = -1


def key_of(group: str | None, name: str) -> Key:
    return None if group == "DEFAULT" else group, name


@dataclass(slots=True)
class Progress:
    """How far Quartz has got with a stored trigger."""

    next_fire: datetime
    last_fire: datetime | None
    times_fired: int


@dataclass(slots=True)
class Timing:
    kind: Kind
    start: datetime | None = None
    #: How long after its file is loaded the trigger starts. It replaces `start`.
    delay: timedelta | None = None
    end: datetime | None = None
    #: The instruction's name, as Java or .NET spells it, or its number.
    misfire: str = "SMART_POLICY"
    zone: str | None = None
    cron: str = ""
    is_dotnet: bool = False
    interval: int = 0
    unit: str = "MILLISECOND"
    #: How many fires follow the first.
    repeats: int = FOR_EVER
    window: list[str] | None = None
    weekdays: list[str] | None = None
    progress: Progress | None = None


@dataclass(slots=True, kw_only=True)
class Definition(Remarks):
    key: Key
    description: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    #: Whether a placeholder with a secret-looking name filled some of the data.
    has_secret: bool = False


@dataclass(slots=True, kw_only=True)
class Job(Definition):
    #: The class, or the class and method, that Quartz ran.
    code: str = ""
    recovers: bool = False
    is_durable: bool = False
    is_nonconcurrent: bool = False
    persists_data: bool = False


@dataclass(slots=True, kw_only=True)
class Trigger(Definition):
    job: Key = (None, "")
    timing: Timing | None = None
    calendar: str | None = None
    priority: int | None = None
    is_paused: bool = False
    misfire_threshold: timedelta | None = None


@dataclass(frozen=True, slots=True)
class Host:
    """The machine on which Quartz ran, whose zone it used for times that name none."""

    given_zone: tzinfo | None
    draft: Draft

    def zone(self) -> tzinfo:
        self.draft.note(
            f"Times with no zone are read in {self.given_zone}, from --timezone."
            if self.given_zone
            else "UTC was assumed for times with no zone. Quartz uses its host's zone; "
            "name that with --timezone."
        )
        return self.given_zone or UTC
