"""Reads an expression in one of four cron dialects as sets of numbers, or says what is wrong."""

import re
from calendar import monthrange
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal, get_args

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.zones import FIRST_YEAR, LAST_YEAR
from dispatcher.schedules.parsing import MONTHS, WEEKDAYS, parse_choice
from dispatcher.schedules.wording import quantity

Dialect = Literal["unix", "quartz", "spring", "aws"]

DIALECTS: tuple[str, ...] = get_args(Dialect)
LONGEST_EXPRESSION = 1000
MOST_SPECIAL_DAYS = 8
LAST = -1

_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LAYOUTS = {
    "unix": ((5,), "minute hour day month weekday"),
    "quartz": ((6, 7), "second minute hour day month weekday [year]"),
    "spring": ((6,), "second minute hour day month weekday"),
    "aws": ((6,), "minute hour day month weekday year"),
}
_VALUE = "[0-9]{1,4}|[A-Z]+"
_TERM = re.compile(rf"(?:\*|(?P<low>{_VALUE})(?:-(?P<high>{_VALUE}))?|(?=/))(?:/(?P<step>[0-9]+))?")
_SPECIAL_DAY = re.compile(r"L(?:-(?P<back>[0-9]+))?(?P<nearest>W)?|(?P<day>[0-9]+)W")
_SPECIAL_WEEKDAY = re.compile(rf"(?P<day>{_VALUE})(?:L|#(?P<nth>[0-9]+))")


@dataclass(frozen=True, slots=True)
class MonthDay:
    """One day of each month: `L`, `L-n`, `nW`, `LW` or `L-nW`."""

    number: int
    from_end: bool
    nearest_weekday: bool


@dataclass(frozen=True, slots=True)
class CronFields:
    """What an expression matches. Sunday is 0 here, whatever the dialect."""

    text: str
    dialect: str
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: tuple[int, ...]
    special_days: tuple[MonthDay, ...]
    months: tuple[int, ...]
    weekdays: tuple[int, ...]
    #: Pairs of a weekday and its place in the month, 1 to 5 or `LAST`.
    nth_weekdays: tuple[tuple[int, int], ...]
    years: tuple[int, ...] | None
    #: Whether a match in either day field is enough, as in Unix cron.
    either_day: bool
    weekday_text: str


@dataclass(frozen=True, slots=True)
class _Field:
    name: str
    low: int
    high: int
    #: The names of consecutive values, from `first_name`.
    names: tuple[str, ...] = ()
    first_name: int = 1


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day of month", 1, 31)
_MONTH = _Field("month", 1, 12, MONTHS)
_YEAR = _Field("year", FIRST_YEAR, LAST_YEAR)
_FROM_SUNDAY = (WEEKDAYS[6], *WEEKDAYS[:6])
_WEEKDAY = {
    "unix": _Field("weekday", 0, 7, _FROM_SUNDAY, first_name=0),
    "spring": _Field("weekday", 0, 7, WEEKDAYS),
    "quartz": _Field("weekday", 1, 7, _FROM_SUNDAY),
    "aws": _Field("weekday", 1, 7, _FROM_SUNDAY),
}


def parse_cron(expression: object, dialect: object = None) -> CronFields:
    """Without `dialect`, five fields or a macro are Unix, and six or seven are Quartz."""
    if not isinstance(expression, str) or len(expression) > LONGEST_EXPRESSION:
        raise InvalidInput(
            f"cron is {short_repr(expression)}; give text of at most {LONGEST_EXPRESSION:,} "
            'characters, such as "0 9 * * MON-FRI"'
        )
    named = None if dialect is None else parse_choice(dialect, "dialect", DIALECTS)
    text = " ".join(expression.upper().split())
    chosen = named or ("quartz" if text.count(" ") >= 5 else "unix")
    try:
        return _parse(text, chosen)
    except InvalidInput as fault:
        fix = _other_readings(text, chosen)
        verdict = f"is not valid in the {chosen} dialect"
        if not named and "?" not in text and _parses(text, "spring"):
            verdict = "is ambiguous, since dialects read six fields differently"
        raise InvalidInput(f"cron {short_repr(expression)} {verdict}: {fault}{fix}") from None


@lru_cache(maxsize=4096)
def _parse(text: str, dialect: str) -> CronFields:
    if text.startswith("@"):
        return _parse_macro(text.lower(), dialect)
    if dialect == "aws" and text.startswith("CRON(") and text.endswith(")"):
        text = text[5:-1].strip()
    parts = text.split()
    counts, layout = _LAYOUTS[dialect]
    if len(parts) not in counts:
        raise InvalidInput(f"it has {quantity(len(parts), 'field')}; write {layout}")
    if dialect in ("unix", "aws"):
        parts.insert(0, "0")
    second, minute, hour, day, month, weekday, year = (*parts, "*")[:7]
    reader = _Reader(dialect)
    seconds, minutes = reader.values(second, _SECOND), reader.values(minute, _MINUTE)
    hours, months = reader.values(hour, _HOUR), reader.values(month, _MONTH)
    days, special_days = reader.days(day)
    weekdays, nth_weekdays = reader.weekdays(weekday)
    if reader.like_quartz and (day == "?") == (weekday == "?"):
        raise InvalidInput("exactly one of day of month and weekday must be ?")
    if (len(special_days) + bool(days)) * (len(nth_weekdays) + bool(weekdays)) > MOST_SPECIAL_DAYS:
        raise InvalidInput(f"it has more than {MOST_SPECIAL_DAYS} combinations of L, W and # terms")
    if dialect == "spring":
        _check_spring_days(special_days, months)
    return CronFields(
        text=text,
        dialect=dialect,
        seconds=seconds,
        minutes=minutes,
        hours=hours,
        days=days,
        special_days=special_days,
        months=months,
        weekdays=weekdays,
        nth_weekdays=nth_weekdays,
        years=None if year == "*" else reader.values(year, _YEAR),
        either_day=dialect == "unix" and day[0] != "*" and weekday[0] != "*",
        weekday_text=weekday,
    )


def _check_spring_days(days: tuple[MonthDay, ...], months: tuple[int, ...]) -> None:
    month_ends = {monthrange(year, month)[1] for year in (2023, 2024) for month in months}
    for day in days:
        if day.from_end and day.number and day.nearest_weekday:
            raise InvalidInput(f"it has no L-{day.number}W; use L-{day.number} or LW")
        # Spring's manual gives the Monday after, which is in another month. Quartz gives Friday.
        if not day.from_end and day.number in month_ends:
            raise InvalidInput(
                f"{day.number}W has no certain day when the month ends on Sunday the "
                f"{day.number}{'st' if day.number == 31 else 'th'}; use LW, or an earlier day"
            )


def _parse_macro(macro: str, dialect: str) -> CronFields:
    if macro not in _MACROS:
        hint = did_you_mean(macro, _MACROS) if macro != "@reboot" else ""
        if macro.startswith("@every"):
            hint = '; for an interval use every, as in every = "5m"'
        raise InvalidInput(f"the macros are {', '.join(_MACROS)}{hint}")
    if dialect not in ("unix", "spring"):
        raise InvalidInput("it has no macros")
    return replace(_parse(_MACROS[macro], "unix"), text=macro, dialect=dialect)


class _Reader:
    """Reads single fields by the rules of one dialect."""

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect
        self.like_quartz = dialect in ("quartz", "aws")
        self.weekday = _WEEKDAY[dialect]

    def values(self, text: str, field: _Field) -> tuple[int, ...]:
        found = {value for term in text.split(",") for value in self._term(term, field)}
        return _shared(tuple(sorted(found)))

    def days(self, text: str) -> tuple[tuple[int, ...], tuple[MonthDay, ...]]:
        plain, special = self._split(text, _SPECIAL_DAY, _DAY)
        days = []
        for match in special:
            if match["day"]:
                days.append(MonthDay(self._number(match["day"], _DAY), False, True))
            else:
                back = self._number(match["back"] or "0", _Field("the number after L-", 0, 30))
                days.append(MonthDay(back, True, bool(match["nearest"])))
        return plain, tuple(days)

    def weekdays(self, text: str) -> tuple[tuple[int, ...], tuple[tuple[int, int], ...]]:
        if text == "L" and self.like_quartz:
            text = "SAT"  # Alone, L is the last day of the week.
        plain, special = self._split(text, _SPECIAL_WEEKDAY, self.weekday)
        sunday = 1 if self.like_quartz else 0
        place = _Field("the number after #", 1, 5)
        nth = tuple(
            (
                (self._number(match["day"], self.weekday) - sunday) % 7,
                self._number(match["nth"], place) if match["nth"] else LAST,
            )
            for match in special
        )
        return _shared(tuple(sorted({(day - sunday) % 7 for day in plain}))), nth

    def _split(
        self, text: str, special: re.Pattern[str], field: _Field
    ) -> tuple[tuple[int, ...], list[re.Match[str]]]:
        """The values of a day field's plain terms, and its L, W and # terms."""
        terms = ["*"] if text == "?" and self.dialect != "unix" else text.split(",")
        matches = [match for term in terms if (match := special.fullmatch(term))]
        if self.dialect == "unix" and (matches or "?" in terms):
            raise InvalidInput(f"{field.name} {short_repr(text)} uses ?, L, W or #, which it lacks")
        if self.like_quartz and matches and len(terms) > 1:
            raise InvalidInput(
                f"{field.name} {short_repr(text)} has L, W or # in a list; use it alone"
            )
        plain = [term for term in terms if not special.fullmatch(term)]
        return self.values(",".join(plain), field) if plain else (), matches

    def _term(self, term: str, field: _Field) -> list[int]:
        match = _TERM.fullmatch(term)
        if not match or (term[0] == "/" and not self.like_quartz):
            raise InvalidInput(
                f"{field.name} {short_repr(term)} is malformed; use *, a value from {field.low} to "
                f"{field.high}, a range a-b or a step a-b/n, with commas between them"
            )
        low, high = self._ends(match["low"], match["high"], field)
        if match["low"] and not match["high"] and not match["step"]:
            return [low]
        size = 7 if field is self.weekday else field.high - field.low + 1
        step = int(match["step"] or 1)
        # Crontabs often have */60 or */24, which do what their authors meant.
        longest = field.high if self.like_quartz and field is not _YEAR else size
        if not 1 <= step <= longest:
            raise InvalidInput(
                f"{field.name} {short_repr(term)} has the step {step}; use 1 to {longest}, "
                "or every for a longer interval"
            )
        if low <= high:
            return list(range(low, high + 1, step))
        if field is _YEAR or self.dialect == "spring":
            raise InvalidInput(
                f"{field.name} {short_repr(term)} runs backwards; put the smaller first"
            )
        wrapped = range(low, high + size + 1, step)
        return [value - size if value > field.high else value for value in wrapped]

    def _ends(self, low: str | None, high: str | None, field: _Field) -> tuple[int, int]:
        spring_weekday = self.dialect == "spring" and field is self.weekday
        if low is None:
            return 1 if spring_weekday else field.low, field.high  # Spring's week starts on Monday.
        first = self._number(low, field)
        if high is None:
            return first, field.high
        last = self._number(high, field)
        if self.like_quartz and low.isdigit() != high.isdigit():
            raise InvalidInput(
                f"{field.name} '{low}-{high}' mixes a name and a number; use one kind"
            )
        return 0 if spring_weekday and first == 7 and last != 7 else first, last

    def _number(self, text: str, field: _Field) -> int:
        if text.isdigit() and field.low <= int(text) <= field.high:
            return int(text)
        for number, name in enumerate(field.names, field.first_name):
            if text in (name.upper(), name[:3].upper()):
                return number
        allowed = f"{field.low} to {field.high}"
        if field.names:
            short = [name[:3].upper() for name in field.names]
            allowed += f" or {short[0]} to {short[-1]}{did_you_mean(text, short)}"
        raise InvalidInput(f"{field.name} is {short_repr(text)}; use {allowed}")


@lru_cache(maxsize=1024)
def _shared(values: tuple[int, ...]) -> tuple[int, ...]:
    """Return one shared copy of equal tuples, to save memory when there are many triggers."""
    return values


def _parses(text: str, dialect: str) -> bool:
    with suppress(InvalidInput):
        return bool(_parse(text, dialect))
    return False


def _other_readings(text: str, tried: str) -> str:
    """Offer the Quartz spelling, and each dialect in which the text is valid."""
    if text.startswith(("CRON_TZ=", "TZ=")):
        return "; put the zone in timezone"
    if text.startswith("RATE("):
        return '; for a rate use every, as in every = "5m"'
    offers = [
        f'set dialect = "{dialect}"'
        for dialect in DIALECTS
        if dialect != tried and _parses(text, dialect)
    ]
    if tried in ("unix", "quartz") and (spelling := _quartz_spelling(text.split())):
        offers.insert(0, f'write "{spelling}" for Quartz')
    if not offers and len(text.split()) > 5 and _parses(" ".join(text.split()[:5]), "unix"):
        return "; if this is a crontab line, keep only its first five fields"
    return f"; {', or '.join(offers)}" if offers else ""


def _quartz_spelling(parts: list[str]) -> str | None:
    if len(parts) == 5:
        parts = ["0", *parts]
    if len(parts) not in (6, 7):
        return None
    # Dialects number weekdays differently, so the offer would be a guess.
    if re.search(r"(?<![#0-9])[0-9]", parts[5]):
        return None
    if parts[5] in ("*", "?"):
        parts[3], parts[5] = parts[3].replace("?", "*"), "?"
    elif parts[3] == "*":
        parts[3] = "?"
    spelling = " ".join(parts)
    return spelling if _parses(spelling, "quartz") else None
