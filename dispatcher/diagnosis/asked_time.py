"""Reads the times that people ask about, such as "2h ago" or "yesterday", for every front.

These depend on the present. Fixed instants are read by `schedules.parsing`, and durations by
`common.times`; this module adds the relative spellings to those.
"""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_end, parse_instant, parse_moment
from dispatcher.common.times import SECOND, from_micros, parse_duration, to_micros
from dispatcher.store.store import Store

# People name the minute, and a fire may be at any second of it.
NEAR = 60 * SECOND - 1

_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_DAY_AND_CLOCK = re.compile(
    rf"({'|'.join(_DAYS)})? ?(?:([0-9]{{1,2}})(:[0-9]{{2}}(?::[0-9]{{2}})?))?"
)
# The letter in 20270131T0900 is not a unit.
_DURATION_START = re.compile(r"(?![0-9]{8}t)[0-9]+(\.[0-9]+)? ?[a-z]")
_DATE_START = re.compile(r"[0-9]+[-/.]|[0-9]{8}")


@dataclass(frozen=True, slots=True)
class Moment:
    """The time that `why` is asked about.

    Of the instants from `earliest` to `latest`, the one that is nearest to `at` is meant.
    """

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
    written = _resolve(value, "at", zone, now)
    at = to_micros(parse_instant(written, "at", zone))
    if isinstance(parse_moment(written, "at"), datetime):
        return Moment.near(at)
    day_end = parse_end(written, "at", zone)
    return Moment(at, at, to_micros(day_end) if day_end else at, is_day=True)


def read_period(
    store: Store,
    since: date | str | None,
    until: date | str | None,
    zone: tzinfo | None = None,
    fields: tuple[str, str] = ("since", "until"),
) -> tuple[datetime | None, datetime | None]:
    """Read the two ends of a period, by the store's clock, in `zone` or UTC.

    A date as the end includes its day. None, or an end such as 9999-12-31, leaves that side open.
    """
    zone, now = zone or UTC, to_micros(store_time(store))
    start = end = None
    if since is not None:
        start = parse_instant(_resolve(since, fields[0], zone, now), fields[0], zone)
    if until is not None:
        end = parse_end(_resolve(until, fields[1], zone, now), fields[1], zone)
    if start and end and end < start:
        raise InvalidInput(
            f"{fields[1]} {short_repr(until)} is before {fields[0]} {short_repr(since)}; "
            "swap the two"
        )
    return start, end


def read_past_period(
    store: Store, since: str, until: str, zone: tzinfo, fields: tuple[str, str]
) -> tuple[datetime, datetime]:
    """Read the period of a backfill, in which an open end means the present."""
    start, end = read_period(store, since, until, zone, fields)
    assert start is not None
    return start, end or store_time(store)


def store_time(store: Store) -> datetime:
    with store.read() as tx:
        return from_micros(tx.now)


def _resolve(value: date | str, field: str, zone: tzinfo, now: int) -> date | str:
    """Turn a relative spelling into a fixed one. A fixed one is returned as it is."""
    if not isinstance(value, str):
        return value
    text, present = " ".join(value.lower().split()), from_micros(now)
    if text == "now":
        return present
    if text.endswith(" ago") or _DURATION_START.match(text):
        return present - parse_duration(text.removesuffix("ago").strip(), field)
    if _DATE_START.match(text):
        return value
    if text and (match := _DAY_AND_CLOCK.fullmatch(text)):
        day, hour, rest = match.groups()
        local = present.astimezone(zone)
        with suppress(ValueError):
            clock = time.fromisoformat(f"{hour:0>2}{rest}") if hour else None
            # A time of day with no day means its latest occurrence.
            days = _DAYS[day] if day else -1 if clock and clock > local.time() else 0
            return f"{local.date() + timedelta(days)} {clock or ''}"
    raise InvalidInput(
        f"{field} {short_repr(value)} is not a time; write 03:00, 'yesterday 03:00', '2h ago', "
        "2027-01-31 or 2027-01-31T03:00"
    )
