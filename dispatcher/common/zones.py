"""Time zones, and the mapping between instants and what a wall clock shows.

Both are whole microseconds since 1970-01-01 00:00: an *instant* on the UTC
clock, and a *wall* time on the zone's. A *day* is a wall time divided by `DAY`. A *gap* is the wall
times that a clock skips. Integers, unlike zoned datetimes, compare correctly in a repeated hour.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import SECOND, from_micros
from dispatcher.common.zone_names import find_zone, zone_hint

MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 366 * DAY

FIRST_YEAR = 1970
LAST_YEAR = 2199

_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()
_MICROSECOND = timedelta(microseconds=1)


def parse_zone(name: object) -> tzinfo:
    """The zone with this IANA or Windows name, in any letter case, or with this offset from UTC."""
    # The tzinfo of `astimezone()` is refused: it is named as the machine's zone, but never changes.
    is_offset = isinstance(name, timezone) and str(name).startswith("UTC")
    if not (is_offset or isinstance(name, str | ZoneInfo)):
        raise InvalidInput(f'timezone is {short_repr(name)}; give a name such as "Europe/Berlin"')
    text = " ".join(str(name).split())
    if isinstance(name, str):
        refuse_misleading_zone(text)
    if (zone := find_zone(text)) is None:
        raise InvalidInput(
            f"timezone {short_repr(str(name))} is unknown; "
            f'use an IANA name such as "America/New_York"{zone_hint(text)}'
        )
    return zone


def refuse_misleading_zone(name: str) -> None:
    """IANA keeps these two names, but those who type them mean a place with daylight saving."""
    if offset := {"EST": "UTC-05:00", "MST": "UTC-07:00"}.get(name.upper()):
        raise InvalidInput(
            f"timezone {name!r} has no daylight saving; "
            f'name a place, or write "{offset}" for that offset all year{zone_hint(name)}'
        )


def with_stored_zone(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Look up the zone of stored fields, which may have a name that is refused when typed."""
    zone = find_zone(str(fields["timezone"])) if "timezone" in fields else None
    return {**fields, "timezone": zone} if zone else dict(fields)


def parse_optional_zone(name: object) -> tzinfo | None:
    return None if name is None else parse_zone(name)


def to_wall(moment: datetime) -> int:
    """The clock reading of a datetime, whatever its zone."""
    return (moment.replace(tzinfo=None) - _EPOCH) // _MICROSECOND


def from_wall(wall: int) -> datetime:
    """A wall time as a naive datetime."""
    return _EPOCH + timedelta(0, 0, wall)


def to_day(value: date) -> int:
    return value.toordinal() - _EPOCH_ORDINAL


def from_day(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def weekday_of(day: int) -> int:
    """Monday is 0."""
    return (day + 3) % 7


END_OF_TIME = to_day(date(LAST_YEAR + 1, 1, 1)) * DAY
#: No fire lies outside these two, even one that was moved off an excluded day.
BEGINNING, END = -2 * YEAR, END_OF_TIME + 2 * YEAR


def offset_at(zone: tzinfo, instant: int) -> int:
    """How far the zone's clock is ahead of UTC at an instant."""
    if zone is UTC:
        return 0
    return _micros(from_micros(instant).astimezone(zone).utcoffset())


def offsets_for(zone: tzinfo, wall: int) -> tuple[int, int]:
    """The offsets before and after the clock change that skips or repeats a wall time.

    They are equal for an ordinary time. The first is smaller in a gap, and larger in a repeat.
    """
    if zone is UTC:
        return 0, 0
    naive = from_wall(wall)
    return _micros(zone.utcoffset(naive)), _micros(zone.utcoffset(naive.replace(fold=1)))


def _micros(offset: timedelta | None) -> int:
    return offset // _MICROSECOND if offset else 0


def change_between(zone: tzinfo, early: int, late: int) -> int:
    """The instant in (early, late] at which the offset changes. The two ends must differ."""
    before = offset_at(zone, early)
    seconds = range(early // SECOND, late // SECOND + 1)
    index = bisect_left(seconds, True, key=lambda at: offset_at(zone, at * SECOND) != before)
    return seconds[index] * SECOND


def change_around(zone: tzinfo, wall: int, before: int, after: int) -> int:
    """The instant of the change that skips or repeats `wall`, given its `offsets_for`."""
    return change_between(zone, wall - max(before, after), wall - min(before, after))


def changes(zone: tzinfo, early: int, late: int) -> Iterator[tuple[int, int, int]]:
    """Each clock change in (early, late], as its instant and the offsets before and after."""
    for start in range(early, late, DAY):
        stop = min(start + DAY, late)
        before, after = offset_at(zone, start), offset_at(zone, stop)
        if before != after:
            yield change_between(zone, start, stop), before, after


def instant_of(zone: tzinfo, wall: int) -> int:
    """When a wall time comes: the end of the gap if it is skipped, the first time if repeated."""
    before, after = offsets_for(zone, wall)
    return wall - before if before >= after else change_around(zone, wall, before, after)


def wall_reached(zone: tzinfo, instant: int) -> int:
    """The latest time that the clock has shown by `instant`. It stands still during a repeat."""
    if zone is UTC:
        return instant
    local = from_micros(instant).astimezone(zone)
    wall = instant + _micros(local.utcoffset())
    if not local.fold:
        return wall
    before, after = offsets_for(zone, wall)
    return change_around(zone, wall, before, after) + before - 1


def local_text(zone: tzinfo, instant: int) -> str:
    """Write an instant in RFC 3339 form, on the zone's clock."""
    return from_micros(instant).astimezone(zone).isoformat()
