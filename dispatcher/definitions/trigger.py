"""A trigger: a schedule for one or more jobs, and what to do about calendars and late fires."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar, Self

from dispatcher.common.data import pack_data
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.keys import parse_key
from dispatcher.common.models import Option, Priority, about, without_none
from dispatcher.common.times import from_micros, to_micros
from dispatcher.common.values import EMPTY_MAP, pack, unpack
from dispatcher.common.zones import with_stored_zone
from dispatcher.definitions.job import Description, Keys, Names
from dispatcher.definitions.starting_now import (
    StartingNow,
    WithFirstFire,
    triggers_schedule,
)
from dispatcher.definitions.stored import (
    StoredOptions,
    TooNew,
    UnknownSchedule,
    reading_stored,
    unknown_calendar,
)
from dispatcher.schedules import (
    SCHEDULE_FIELDS,
    Calendar,
    Misfire,
    OnExcluded,
    Schedule,
    Timeline,
    calendar_from_fields,
)
from dispatcher.schedules.schedule import is_now

_JOBS = Option.of(Keys)


class TriggerOptions(StoredOptions):
    """Everything about a trigger except its key, jobs, schedule and data."""

    other_options: ClassVar[frozenset[str]] = SCHEDULE_FIELDS | {"job", "data", "first_defined"}

    description: Description | None = None
    calendars: Names = ()
    on_excluded: OnExcluded = "skip"
    misfire: Misfire = "fire_once"
    misfire_threshold: timedelta = timedelta(seconds=60)
    catch_up: Annotated[bool, lambda value, _: value or None] | None = None
    jitter: timedelta | None = None
    priority: Priority | None = None
    # Applying acts only on a change of this, so it undoes nobody's `pause` or `resume`.
    paused: Annotated[bool, lambda value, _: value or None] | None = None

    @cached_property
    def threshold_micros(self) -> int:
        return to_micros(self.misfire_threshold)

    def _check(self) -> None:
        if self.on_excluded != "skip" and not self.calendars:
            raise InvalidInput(
                f"on_excluded = {self.on_excluded!r} has no days to move from; add calendars"
            )
        if self.misfire_threshold < timedelta(seconds=1):
            raise InvalidInput(
                "misfire_threshold is under a second, so fires that are on time would "
                "count as missed; use 1s or more"
            )


@dataclass(frozen=True, slots=True)
class TriggerDefinition:
    key: str
    jobs: tuple[str, ...]
    schedule: Schedule
    options: TriggerOptions
    data: bytes
    # A declared trigger has this, which names its handler.
    source: str | None = None
    # An export has this, so that another store does not take the trigger for a new one.
    first_defined: int | None = None

    @classmethod
    def parse(cls, key: object, fields: Mapping[str, Any], schedule: object = None) -> Self:
        """Read a trigger. The Python API passes `schedule`; a file has it among the `fields`."""
        key = parse_key(key, "trigger key")
        with about(f"trigger {key!r}"):
            given = without_none(fields)
            data = pack_data(given.pop("data", None))
            timing = {name: given.pop(name) for name in list(given) if name in SCHEDULE_FIELDS}
            jobs = _JOBS.read(given.pop("job", ()), "job")
            first_defined = _read_instant(given.pop("first_defined", None))
            options = TriggerOptions.parse(given)
            if not jobs:
                raise InvalidInput('job is missing; add job = "KEY", or a list of keys')
            if schedule is None:
                return cls(key, jobs, triggers_schedule(timing), options, data, None, first_defined)
            if not isinstance(schedule, Schedule):
                raise InvalidInput(
                    f"the schedule is {short_repr(schedule)}; "
                    'give one such as Cron("0 9 * * *"), Every("30s") or At(instant)'
                )
            if schedule.starts_now:
                schedule = triggers_schedule(schedule.to_fields())
            elif is_now(timing.get("start")):
                del timing["start"]
                schedule = StartingNow(schedule)
            if timing:
                name = next(iter(timing))
                raise InvalidInput(
                    f"{name} belongs to the schedule; write {type(schedule).__name__}(..., {name}=)"
                )
            return cls(key, jobs, schedule, options, data, None, first_defined)

    @classmethod
    def parse_all(cls, entries: Iterable[tuple[str, Mapping[str, Any]]]) -> Iterator[Self]:
        """Read a file's triggers. Those that differ only in key and data are checked once."""
        by_shape: dict[str, Self] = {}
        for key, fields in entries:
            shape = repr([item for item in fields.items() if item[0] != "data"])
            if (alike := by_shape.get(shape)) is None:
                yield by_shape.setdefault(shape, cls.parse(key, fields))
                continue
            key, data = parse_key(key, "trigger key"), EMPTY_MAP
            if "data" in fields:
                with about(f"trigger {key!r}"):
                    data = pack_data(fields["data"])
            yield cls(
                key, alike.jobs, alike.schedule, alike.options, data, None, alike.first_defined
            )

    @property
    def packed_options(self) -> bytes:
        return self.options.packed


def _read_instant(value: object) -> int | None:
    if value is None:
        return None
    if isinstance(value, str):
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if not (isinstance(value, datetime) and value.tzinfo and 1970 <= value.year < 9000):
        raise InvalidInput(
            f"first_defined is {short_repr(value)}; write it as in 2027-01-31T09:00:00Z"
        )
    return to_micros(value)


@lru_cache(maxsize=4096)
def pack_schedule(schedule: Schedule) -> bytes:
    return pack(schedule.to_fields())


@lru_cache(maxsize=4096)
def stored_schedule(packed: bytes) -> Schedule:
    with reading_stored("the schedule"):
        return triggers_schedule(with_stored_zone(unpack(packed)))


def listed_schedule(packed: bytes) -> Schedule:
    """Return a stored schedule in a form that a file could state."""
    try:
        schedule = stored_schedule(packed)
    except TooNew:
        return UnknownSchedule(packed)
    return schedule.rest if isinstance(schedule, WithFirstFire) else schedule


@lru_cache(maxsize=4096)
def anchor(schedule: bytes, at: int) -> bytes:
    """Give a stored schedule the origin that it has if it is defined at this time."""
    return pack_schedule(stored_schedule(schedule).anchored(from_micros(at)))


@lru_cache(maxsize=4096)
def stored_options(packed: bytes) -> TriggerOptions:
    return TriggerOptions.from_stored(packed)


@lru_cache(maxsize=256)
def stored_calendar(packed: bytes) -> Calendar:
    with reading_stored("a calendar"):
        return calendar_from_fields(with_stored_zone(unpack(packed)))


def listed_calendar(packed: bytes) -> Calendar:
    try:
        return stored_calendar(packed)
    except TooNew:
        return unknown_calendar(packed)


def timeline_of(
    anchored: bytes, options: TriggerOptions, calendars: Mapping[str, bytes]
) -> Timeline:
    """The fires of a stored schedule, under the stored calendars that its trigger names."""
    if options.unknown:
        raise TooNew(f"this one cannot read the trigger's {', '.join(options.unknown)}")
    used = tuple((name, calendars[name]) for name in options.calendars)
    return _timeline(anchored, used, options.on_excluded)


@lru_cache(maxsize=4096)
def _timeline(
    anchored: bytes, calendars: tuple[tuple[str, bytes], ...], on_excluded: OnExcluded
) -> Timeline:
    by_name = {name: stored_calendar(packed) for name, packed in calendars}
    return Timeline(stored_schedule(anchored), by_name, on_excluded)
