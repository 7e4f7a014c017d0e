"""Rewrites a crontab's time fields and zone where cron reads them otherwise than we do."""

import re

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.importers.draft import NotCarried
from dispatcher.schedules import parse_zone
from dispatcher.schedules.parsing import MONTHS, WEEKDAYS

# How many values each field has.
_SIZES = (60, 24, 31, 12, 7)
_NUMBERS = {name[:3].lower(): n for names in (MONTHS, WEEKDAYS) for n, name in enumerate(names, 1)}
_POSIX_ZONE = re.compile(r"(?:[A-Za-z]{3,}|<[-+\w]+>)([-+]?)([0-9]{1,2}(?::[0-9]{2})?)")
# These two are refused when typed, since they have no daylight saving. Cron takes them as they are.
_FIXED_ZONES = {"EST": "EST5", "MST": "MST7"}


def cron_zone(given: str, notes: list[str]) -> str:
    """Read CRON_TZ as the C library does, for which UTC+3 is three hours behind UTC."""
    name = given.removeprefix(":")
    if posix := _POSIX_ZONE.fullmatch(_FIXED_ZONES.get(name, name)):
        name = ("+" if posix[1] == "-" else "-") + posix[2]
    try:
        zone = str(parse_zone(name))
    except InvalidInput as error:
        raise NotCarried(f"CRON_TZ is {short_repr(given)}: {error}") from None
    if posix and zone != "UTC":
        notes.append(
            f"CRON_TZ={given} is written {zone}, which is how cron reads it: with no daylight "
            "saving, and with + for behind UTC. If you meant another zone, name a place."
        )
    return zone


def cron_expression(times: str, notes: list[str]) -> str:
    if times.lower() == "@reboot":
        raise NotCarried(
            "@reboot is not a time. Run `dispatcher fire` on the job from the host's start-up."
        )
    if "~" in times:
        raise NotCarried(f"In {times!r}, ~ is a random choice. Choose a time, and add jitter.")
    if times.startswith("@"):
        return times
    return " ".join(
        ",".join(_term(term, size, notes) for term in field.split(","))
        for field, size in zip(times.split(), _SIZES, strict=True)
    )


def _term(term: str, size: int, notes: list[str]) -> str:
    span, _, step = term.partition("/")
    low, _, high = span.lower().partition("-")
    first, last = _number(low), _number(high)
    if low == "sun":
        first = 0
    if first is not None and last is not None and first > last:
        notes.append(f"The range {span} wraps round here. Many crons never match it.")
    if (_number(step) or 0) > size and step.isdigit():
        # The longest step matches the same single value, and keeps a leading *, which decides
        # how the two day fields combine.
        notes.append(
            f"The step in {term} is longer than its field, so cron matches only the first value, "
            "as this does. For a true interval use every."
        )
        return f"{span}/{size}"
    return term


def _number(text: str) -> int | None:
    return int(text) if re.fullmatch("[0-9]{1,9}", text) else _NUMBERS.get(text[:3])
