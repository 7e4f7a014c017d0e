"""Reads and checks an RFC 5545 recurrence rule, such as FREQ=MONTHLY;BYDAY=-1FR."""

import re
from dataclasses import dataclass

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.schedules.parsing import listed

FREQUENCIES = ("YEARLY", "MONTHLY", "WEEKLY", "DAILY", "HOURLY", "MINUTELY", "SECONDLY")
DAY_CODES = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
LONGEST_RULE = 4000

# Parts whose lowest value is negative count from the end, and have no zero.
_RANGES = {
    "BYMONTH": (1, 12),
    "BYWEEKNO": (-53, 53),
    "BYYEARDAY": (-366, 366),
    "BYMONTHDAY": (-31, 31),
    "BYHOUR": (0, 23),
    "BYMINUTE": (0, 59),
    "BYSECOND": (0, 59),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_RANGES)
_NOT_WITH = {
    "BYWEEKNO": FREQUENCIES[1:],
    "BYYEARDAY": ("MONTHLY", "WEEKLY", "DAILY"),
    "BYMONTHDAY": ("WEEKLY",),
}


@dataclass(frozen=True, slots=True)
class Rule:
    """A recurrence without its bounds. An empty tuple is a part that was left out."""

    frequency: str
    interval: int
    week_start: int
    #: Pairs of a weekday (Monday is 0) and its place, or 0 for every one.
    byday: tuple[tuple[int, int], ...]
    bymonth: tuple[int, ...]
    byweekno: tuple[int, ...]
    byyearday: tuple[int, ...]
    bymonthday: tuple[int, ...]
    byhour: tuple[int, ...]
    byminute: tuple[int, ...]
    bysecond: tuple[int, ...]
    bysetpos: tuple[int, ...]

    @property
    def text(self) -> str:
        """The canonical spelling."""
        parts = {
            "FREQ": self.frequency,
            "INTERVAL": str(self.interval) if self.interval > 1 else "",
            "WKST": DAY_CODES[self.week_start] if self.week_start else "",
            "BYDAY": ",".join(f"{place or ''}{DAY_CODES[day]}" for day, place in self.byday),
            **{name: ",".join(map(str, getattr(self, name.lower()))) for name in _RANGES},
        }
        return ";".join(f"{name}={value}" for name, value in parts.items() if value)


def parse_rule(text: str) -> tuple[Rule, int | None, str | None]:
    """Return the rule, its COUNT, and its UNTIL as written."""
    try:
        if len(text) > LONGEST_RULE:
            raise InvalidInput(f"it is longer than {LONGEST_RULE:,} characters")
        parts = _split("".join(text.upper().split()))
        count = _number(parts["COUNT"], "COUNT", 1, 10**9) if "COUNT" in parts else None
        return _rule(parts), count, parts.get("UNTIL")
    except InvalidInput as fault:
        raise InvalidInput(f"rrule {short_repr(text)} is not valid: {fault}") from None


def _split(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, text.split(";")):
        name, _, value = part.partition("=")
        if _word(name, "a part", _PARTS) in parts:
            raise InvalidInput(f"{name} is given twice; list its values with commas")
        parts[name] = value
    if "FREQ" not in parts:
        raise InvalidInput('it has no FREQ; write a rule such as "FREQ=WEEKLY;BYDAY=MO"')
    return parts


def _rule(parts: dict[str, str]) -> Rule:
    frequency = _word(parts["FREQ"], "FREQ", FREQUENCIES)
    for name, frequencies in _NOT_WITH.items():
        if name in parts and frequency in frequencies:
            raise InvalidInput(f"{name} can't be used with FREQ={frequency}; change one of them")
    if [name for name in parts if name.startswith("BY")] == ["BYSETPOS"]:
        raise InvalidInput("BYSETPOS needs another BY part to choose from")
    numbers = {
        name.lower(): tuple(sorted({_number(item, name, *ends) for item in _items(parts, name)}))
        for name, ends in _RANGES.items()
    }
    return Rule(
        frequency=frequency,
        interval=_number(parts.get("INTERVAL", "1"), "INTERVAL", 1, 10**9),
        week_start=DAY_CODES.index(_word(parts.get("WKST", "MO"), "WKST", DAY_CODES)),
        byday=tuple(sorted({_weekday(item, parts) for item in _items(parts, "BYDAY")})),
        **numbers,
    )


def _items(parts: dict[str, str], name: str) -> list[str]:
    return parts[name].split(",") if name in parts else []


def _weekday(item: str, parts: dict[str, str]) -> tuple[int, int]:
    code = item.lstrip("+-0123456789")
    day = DAY_CODES.index(_word(code, "BYDAY", DAY_CODES))
    if code == item:
        return day, 0
    if parts["FREQ"] not in ("MONTHLY", "YEARLY") or "BYWEEKNO" in parts:
        raise InvalidInput(
            f"BYDAY {short_repr(item)} has a number, "
            "which needs FREQ=MONTHLY or YEARLY and no BYWEEKNO"
        )
    most = 53 if parts["FREQ"] == "YEARLY" and "BYMONTH" not in parts else 5
    return day, _number(item.removesuffix(code), "the number in BYDAY", -most, most)


def _word(value: str, name: str, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise InvalidInput(
            f"{name} is {short_repr(value)}; "
            f"use {listed(choices, 'or')}{did_you_mean(value, choices)}"
        )
    return value


def _number(value: str, name: str, low: int, high: int) -> int:
    number = int(value) if re.fullmatch(r"[+-]?[0-9]{1,10}", value) else None
    if number is None or not low <= number <= high or (low < 0 and number == 0):
        allowed = f"1 to {high}, or -1 to {low} from the end" if low < 0 else f"{low} to {high:,}"
        raise InvalidInput(f"{name} is {short_repr(value)}; use {allowed}")
    return number
