"""Reads and writes the fields of schedules: times of day, weekdays, lists and choices."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, time

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.moments import MONTHS as MONTHS
from dispatcher.common.moments import WEEKDAYS as WEEKDAYS
from dispatcher.common.moments import read_clock
from dispatcher.common.times import SECOND, to_micros
from dispatcher.common.zones import HOUR, MINUTE, from_wall

MOST_ITEMS = 20_000

_WEEKDAY_NUMBERS = {
    spelling.casefold(): number
    for number, name in enumerate(WEEKDAYS)
    for spelling in (name, name[:3])
}


def instant_text(instant: datetime) -> str:
    """Write an instant in its stored form, which is RFC 3339 in UTC."""
    return f"{from_wall(to_micros(instant)).isoformat()}Z"


def parse_daily_range(value: object, field: str) -> tuple[int, int]:
    """Read two times of day, or text such as "09:00-17:00", as microseconds from midnight."""
    if isinstance(value, str) and len(ends := re.split("[-\u2013]| to ", value)) == 2:
        value = ends
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InvalidInput(
            f'{field} is {short_repr(value)}; give two times, such as ["09:00", "17:00"]'
        )
    return _time_of_day(value[0], field), _time_of_day(value[1], field)


def _time_of_day(value: object, field: str) -> int:
    read = read_clock(value) if isinstance(value, str) else value
    if not isinstance(read, time) or read.tzinfo or read.microsecond:
        raise InvalidInput(
            f"{field} has {short_repr(value)}, which is not a time of day; "
            'use "00:00" to "23:59:59", with no offset'
        )
    return read.hour * HOUR + read.minute * MINUTE + read.second * SECOND


def time_text(time_of_day: int) -> str:
    """Write "09:00", or "09:00:30" when there are seconds."""
    return from_wall(time_of_day).time().isoformat("seconds" if time_of_day % MINUTE else "minutes")


def parse_list(value: object, field: str) -> list[object]:
    """Read a list. One value, or text with commas, stands for a list too."""
    if isinstance(value, str):
        value = value.split(",")
    items = list(value) if isinstance(value, list | tuple | set | frozenset | range) else [value]
    if len(items) > MOST_ITEMS:
        raise InvalidInput(f"{field} has {len(items):,} items; the limit is {MOST_ITEMS:,}")
    return items


def parse_weekdays(value: object, field: str = "weekdays") -> frozenset[int]:
    """Read names such as "sat" and ranges such as "mon-fri". Monday is 0."""
    days: set[int] = set()
    for item in parse_list(value, field):
        ends = [_weekday(end, field) for end in str(item).split("-", 1)]
        days.update((ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))
    if not days:
        raise InvalidInput(f'{field} is empty; name at least one day, such as ["sat", "sun"]')
    return frozenset(days)


def _weekday(name: str, field: str) -> int:
    number = _WEEKDAY_NUMBERS.get(name.strip().casefold())
    if number is None:
        raise InvalidInput(
            f"{field} has {short_repr(name)}, which is not the name of a day; "
            f"use mon, tue, wed, thu, fri, sat or sun{did_you_mean(name, _WEEKDAY_NUMBERS)}"
        )
    return number


def weekday_fields(days: Iterable[int]) -> list[str]:
    return [WEEKDAYS[day][:3].lower() for day in sorted(days)]


def parse_choice(value: object, field: str, choices: Sequence[str]) -> str:
    """Read one of a few words, in any letter case."""
    word = str(value).strip().casefold()
    if word not in choices:
        raise InvalidInput(
            f"{field} {short_repr(value)} is unknown; "
            f"use {listed(choices, 'or')}{did_you_mean(word, choices)}"
        )
    return word


def given_fields(
    fields: Mapping[str, object], allowed: Collection[str], subject: str
) -> dict[str, object]:
    """Return the fields that have a value, refusing names that are unknown or given twice."""
    given: dict[str, object] = {}
    for written, value in fields.items():
        name = str(written).strip().casefold()
        if name not in allowed:
            hint = did_you_mean(name, allowed) or f"; use {listed(sorted(allowed), 'or')}"
            raise InvalidInput(f"{subject} has no field {short_repr(written)}{hint}")
        if name in given:
            raise InvalidInput(f"{subject} has the field {name} twice; remove one")
        if value is not None:
            given[name] = value
    return given


def only_kind(given: Collection[str], kinds: Collection[str], subject: str) -> str:
    """Return the one field among `kinds` that was given, refusing none or several."""
    found = [kind for kind in kinds if kind in given]
    if len(found) != 1:
        has = f"; this one has {listed(found)}" if found else ""
        raise InvalidInput(f"{subject} needs exactly one of {listed(kinds, 'or')}{has}")
    return found[0]


def listed(items: Iterable[object], word: str = "and") -> str:
    """Write "a, b and c"."""
    *most, last = map(str, items)
    return f"{', '.join(most)} {word} {last}" if most else last


def some(items: Sequence[str], noun: str) -> str:
    """List a few items, or count many and give their two ends."""
    if len(items) > 5:
        return f"{len(items)} {noun} from {items[0]} to {items[-1]}"
    return listed(items) if items else f"no {noun}"
