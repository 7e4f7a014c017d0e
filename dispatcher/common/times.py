"""Reads and writes durations, and converts times to and from whole microseconds."""

import re
from datetime import UTC, datetime, timedelta

from dispatcher.common.errors import InvalidInput, short_repr

Duration = timedelta | str
# How long a call may wait. As everywhere in Python, a number is seconds.
Timeout = Duration | float

SECOND = 1_000_000
LONGEST_DURATION = timedelta(days=36_525)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {
    "w": timedelta(weeks=1),
    "d": timedelta(days=1),
    "h": timedelta(hours=1),
    "m": timedelta(minutes=1),
    "s": timedelta(seconds=1),
    "ms": timedelta(milliseconds=1),
}
_SPELLINGS = {
    "w": "wk week",
    "d": "day",
    "h": "hr hour",
    "m": "min minute",
    "s": "sec second",
    "ms": "msec milli millisecond",
}
_SPELLED = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_AMOUNT = r"[0-9]{1,15}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}"
_TERM = rf"({_AMOUNT})\s*+([A-Za-z]++)\s*+(?:,\s++)?(?:(?i:and)\s++)?"
_ISO_DATE_PART = "".join(f"(?:({_AMOUNT}){letter})?" for letter in "YMWD")
_ISO_TIME_PART = "".join(f"(?:({_AMOUNT}){letter})?" for letter in "HMS")
_ISO = f"P{_ISO_DATE_PART}(?:T{_ISO_TIME_PART})?"
_ISO_UNITS = ("year", "month", "w", "d", "h", "m", "s")
# This is how Python prints a timedelta. With two fields, 1:30 could be hours or minutes.
_CLOCK = r"(?<![0-9:.])([0-9]{1,4}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,9})?)$"


def to_micros(value: datetime | timedelta) -> int:
    """Microseconds in a duration, or from the Unix epoch to an aware instant."""
    return (value - _EPOCH if isinstance(value, datetime) else value) // _MICROSECOND


def from_micros(micros: int) -> datetime:
    """The UTC instant this many microseconds after the Unix epoch."""
    return _EPOCH + timedelta(0, 0, micros)


def aware_instant(value: object, field: str) -> datetime:
    """Return `value` in UTC, refusing anything but an aware datetime."""
    if not isinstance(value, datetime):
        raise InvalidInput(f"{field} is {short_repr(value)}; give a datetime with a time zone")
    if value.utcoffset() is None:
        raise InvalidInput(
            f"{field} {value.isoformat()} has no time zone; add one, such as tzinfo=UTC"
        )
    return value.astimezone(UTC)


def parse_duration(value: object, field: str = "duration") -> timedelta:
    """Read a timedelta, or text such as "30s", "1h 30m", "5 min" or "PT5M". Zero is allowed."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif terms := duration_terms(value):
        _refuse_capital_m(terms, value, field)
        seconds = sum(
            float(amount) * _unit(unit.lower(), value, field).total_seconds()
            for amount, unit in terms
        )
    else:
        raise InvalidInput(
            f"{field} {short_repr(value)} is not a duration; write a number and a unit, "
            'such as "30s", "5m" or "1h 30m"'
        )
    if not 0 <= seconds <= LONGEST_DURATION.total_seconds():
        raise InvalidInput(f"{field} {short_repr(value)} is out of range; use zero to 100 years")
    return value if isinstance(value, timedelta) else timedelta(seconds=seconds)


def parse_timeout(value: object, field: str = "timeout") -> timedelta:
    """Read a duration, or a number of seconds. A deadline that has passed leaves no time."""
    if isinstance(value, int | float) and not isinstance(value, bool) and value == value:
        return timedelta(seconds=min(max(value, 0), LONGEST_DURATION.total_seconds()))
    return parse_duration(value, field)


def duration_terms(value: object) -> list[tuple[str, str]]:
    """Each amount in a duration's text, with its unit as written. Other values have none."""
    text = value.strip() if isinstance(value, str) else ""
    if ":" in text:
        text = re.sub(_CLOCK, r"\1h \2m \3s", text)
    if re.fullmatch(f"(?:{_TERM}){{1,8}}", text):
        return re.findall(_TERM, text)
    iso = re.fullmatch(_ISO, text.upper())
    return [term for term in zip(iso.groups(), _ISO_UNITS, strict=True) if term[0]] if iso else []


def _refuse_capital_m(terms: list[tuple[str, str]], value: object, field: str) -> None:
    """Many programs take "1M" for a month. After hours or before seconds, it can't be one."""
    units = [unit for _, unit in terms]
    if "M" in units:
        place = units.index("M")
        before, after = "".join(units[:place][-1:]), "".join(units[place + 1 :][:1])
        if not (before.lower().startswith("h") or after.lower().startswith("s")):
            amount = terms[place][0]
            raise InvalidInput(
                f'{field} {short_repr(value)} could mean months or minutes; write "{amount}m" for '
                "minutes; for months, give days, or calendar_interval in a trigger"
            )


def _unit(unit: str, value: object, field: str) -> timedelta:
    word = unit.removesuffix("s")
    if unit in _UNITS or word in _SPELLED:
        return _UNITS[_SPELLED.get(word, unit)]
    hint = ""
    if word in ("mo", "mon", "mth", "month", "y", "yr", "year"):
        hint = "; months and years vary in length, so a trigger needs calendar_interval"
    raise InvalidInput(
        f"{field} {short_repr(value)} has the unknown unit {short_repr(unit)}; use ms, s, m, h, "
        f"d or w{hint}"
    )


def format_duration(duration: timedelta) -> str:
    """Write a duration so that `parse_duration` reads it back: "1h 30m"."""
    terms = []
    for unit in ("d", "h", "m", "s"):
        amount, duration = divmod(duration, _UNITS[unit])
        if amount:
            terms.append(f"{amount}{unit}")
    if duration:
        terms.append(f"{duration / _UNITS['ms']:g}ms")
    return " ".join(terms) or "0s"
