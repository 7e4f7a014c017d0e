"""The time that someone asks about, as they would type it."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta, tzinfo

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import SECOND, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.schedules import parse_instant
from dispatcher.schedules.parsing import parse_moment

# People name the minute, and a fire may be at any second of it.
NEAR = 60 * SECOND - 1

_DAYS = {"yesterday": -1, "today": 0, "tomorrow": 1}
_RELATIVE = re.compile(rf"({'|'.join(_DAYS)})? ?(?:([0-9]{{1,2}})(:[0-9]{{2}}(?::[0-9]{{2}})?))?")


@dataclass(frozen=True, slots=True)
class Moment:
    """An instant from `earliest` to `latest` counts as the one meant; the nearest to `at` wins."""

    at: int
    earliest: int
    latest: int
    is_day: bool = False

    @classmethod
    def near(cls, at: int) -> "Moment":
        return cls(at, at - NEAR, at + NEAR)

    def holds(self, instant: int) -> bool:
        return self.earliest <= instant <= self.latest


def read_moment(value: datetime | str, zone: tzinfo, now: int) -> Moment:
    """Text with no offset is in `zone`. A bare time is its latest occurrence; a date, that day."""
    if not isinstance(value, str):
        return Moment.near(to_micros(parse_instant(aware_instant(value, "at"), "at", zone)))
    text = " ".join(value.lower().split())
    if text == "now":
        return Moment.near(now)
    if text.endswith(" ago"):
        return Moment.near(now - to_micros(parse_duration(text.removesuffix(" ago"), "at")))
    try:
        written = parse_moment(_dated(text, from_micros(now).astimezone(zone)), "at")
    except ValueError:
        raise InvalidInput(
            f"at {short_repr(value)} is not a time; write 03:00, 'yesterday 03:00', '2h ago', "
            "2027-01-31 or 2027-01-31T03:00"
        ) from None
    at = to_micros(parse_instant(written, "at", zone))
    if isinstance(written, datetime):
        return Moment.near(at)
    return Moment(at, at, to_micros(parse_instant(written + timedelta(1), "at", zone)) - 1, True)


def _dated(text: str, now: datetime) -> str:
    if not text or not (match := _RELATIVE.fullmatch(text)):
        return text
    day, hour, rest = match.groups()
    clock = time.fromisoformat(f"{hour:0>2}{rest}") if hour else None
    days = _DAYS[day] if day else -1 * (clock is not None and clock > now.time())
    return f"{now.date() + timedelta(days)} {clock or ''}"
