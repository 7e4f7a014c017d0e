"""The time that `why` is asked about, and the instants that it may mean."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, tzinfo

from dispatcher.common.errors import InvalidInput
from dispatcher.common.instants import parse_end, parse_instant, parse_moment, resolve_relative
from dispatcher.common.times import SECOND, to_micros

# People name the minute, and a fire may be at any second of it.
NEAR = 60 * SECOND - 1


@dataclass(frozen=True, slots=True)
class Moment:
    """Of the instants from `earliest` to `latest`, the one that is nearest to `at` is meant."""

    at: int
    earliest: int
    latest: int
    # If a whole day was asked about, this is its name.
    day: str | None = None

    @classmethod
    def near(cls, at: int) -> "Moment":
        return cls(at, at - NEAR, at + NEAR)

    def holds(self, instant: int) -> bool:
        return self.earliest <= instant <= self.latest


@dataclass(frozen=True, slots=True)
class InZone:
    """A time to be read in the zone of the person who asks, rather than the trigger's."""

    value: date | str
    zone: tzinfo


When = date | str | InZone | None


def read_moment(value: When, zone: tzinfo, now: int) -> Moment:
    """Read the `at` of `why`. A date stands for its whole day, and None for the present."""
    if value is None:
        return Moment.near(now)
    if isinstance(value, InZone):
        with suppress(InvalidInput):
            return read_moment(value.value, value.zone, now)
        # An abbreviation such as CST may be the trigger's, as the pages print its fires.
        value = value.value
    written = resolve_relative(value, "at", zone, now)
    at = to_micros(parse_instant(written, "at", zone))
    if isinstance(day := parse_moment(written, "at"), datetime):
        return Moment.near(at)
    day_end = parse_end(written, "at", zone)
    name = f"{day:%a} {day.day} {day:%b %Y} ({zone})"
    return Moment(at, at, to_micros(day_end) if day_end else at, name)
