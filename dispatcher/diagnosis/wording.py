"""Durations, counts and commands as people read them."""

import re
import shlex
from collections.abc import Iterable
from datetime import timedelta

from dispatcher.common.masking import masked
from dispatcher.common.times import SECOND, format_duration

_MOST_NAMED = 3
_DATE_OF_A_TIME = re.compile(
    r"[A-Z][a-z]{2} [0-9]{1,2} [A-Z][a-z]{2} [0-9]{4} (?=[0-9]{2}:[0-9]{2})"
)


def span(micros: int) -> str:
    """A duration in its two largest units."""
    micros = abs(micros)
    micros -= micros % (SECOND if micros >= SECOND else 1000)
    return " ".join(format_duration(timedelta(microseconds=micros)).split()[:2])


def without_repeated_dates(lines: tuple[str, ...]) -> tuple[str, ...]:
    """If a story's times are all on one day, only the first of them needs the date."""
    dates = {date for line in lines for date in _DATE_OF_A_TIME.findall(line)}
    if len(dates) != 1:
        return lines
    [date] = dates
    head, _, rest = "\n".join(lines).partition(date)
    return tuple(f"{head}{date}{rest.replace(date, '')}".split("\n"))


def counted(count: int, noun: str, cap: int | None = None) -> str:
    more = "at least " if cap is not None and count >= cap else ""
    return f"{more}{count:,} {noun}{'' if count == 1 else 's'}"


def named(names: Iterable[str]) -> str:
    """The first few of some names, quoted."""
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - _MOST_NAMED
    return ", ".join(map(repr, distinct[:_MOST_NAMED])) + (f" and {rest:,} more" * (rest > 0))


def command(*words: str) -> str:
    """A command that is safe to paste, whatever a key holds."""
    return f"`{shlex.join(('dispatcher', *words))}`"


def start_worker(queue: str) -> str:
    return command("worker", "MODULE", "--queue", queue)


def brief(text: str | None) -> str:
    """Someone else's message on one short line, to end a sentence with."""
    # Masked first: a URL that is cut before its "@" no longer looks as if it had a password.
    line = " ".join(masked(text or "no reason was given").split())
    return f"{line[:300]}..." if len(line) > 300 else f"{line.rstrip('.')}."
