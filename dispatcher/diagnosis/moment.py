"""The time that `why` is asked about, and the instants that it may mean."""

from dataclasses import dataclass
from datetime import date, datetime, tzinfo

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
    is_day: bool = False

    @classmethod
    def near(cls, at: int) -> "Moment":
        return cls(at, at - NEAR, at + NEAR)

    def holds(self, instant: int) -> bool:
        return self.earliest <= instant <= self.latest


def read_moment(value: date | str | None, zone: tzinfo, now: int) -> Moment:
    """Read the `at` of `why`. A date stands for its whole day, and None for the present."""
    if value is None:
        return Moment.near(now)
    written = resolve_relative(value, "at", zone, now)
    at = to_micros(parse_instant(written, "at", zone))
    if isinstance(parse_moment(written, "at"), datetime):
        return Moment.near(at)
    day_end = parse_end(written, "at", zone)
    return Moment(at, at, to_micros(day_end) if day_end else at, is_day=True)
