"""Durations, counts and commands as people read them."""

import re
import shlex
from collections.abc import Iterable
from datetime import timedelta

from dispatcher.common.masking import masked
from dispatcher.common.times import SECOND, format_duration
from dispatcher.definitions.stored import TooNew
from dispatcher.store.lanes import SHARED_LIMITS

UPGRADE = "Upgrade the schedulers to the release that stored it. It then goes on by itself."

MOST_NAMED = 3
_DATE_OF_A_TIME = re.compile(
    r"[A-Z][a-z]{2} [0-9]{1,2} [A-Z][a-z]{2} [0-9]{4} (?=[0-9]{2}:[0-9]{2})"
)


def span(micros: int) -> str:
    """Format a duration in its two largest units."""
    micros = abs(micros)
    micros -= micros % (SECOND if micros >= SECOND else 1000)
    return " ".join(format_duration(timedelta(microseconds=micros)).split()[:2])


def without_repeated_dates(lines: tuple[str, ...]) -> tuple[str, ...]:
    """If an explanation's times are all on one day, keep the date only on the first of them."""
    dates = {date for line in lines for date in _DATE_OF_A_TIME.findall(line)}
    if len(dates) != 1:
        return lines
    [date] = dates
    head, _, rest = "\n".join(lines).partition(date)
    return tuple(f"{head}{date}{rest.replace(date, '')}".split("\n"))


def counted(count: int, noun: str, cap: int | None = None) -> str:
    more = "at least " if cap is not None and count >= cap else ""
    return f"{more}{count:,} {noun}{'' if count == 1 else 's'}"


def named(names: Iterable[str], most: int = MOST_NAMED) -> str:
    """Quote the first few names, and count the rest."""
    distinct = list(dict.fromkeys(names))
    rest = len(distinct) - most
    return ", ".join(map(repr, distinct[:most])) + (f" and {rest:,} more" * (rest > 0))


def lane_name(job: str, lane: str) -> str:
    """Name a lane, a job that has no lanes, or a shared limit."""
    if job == SHARED_LIMITS:
        return f"the shared limit {lane!r}"
    return f"lane {lane!r} of job {job!r}" if lane else f"job {job!r}"


def command(*words: str) -> str:
    """Write a command that is safe to paste, whatever a key holds."""
    return f"`{shlex.join(('dispatcher', *words))}`"


def start_worker(queue: str) -> str:
    return command("worker", "MODULE", "--queue", queue)


def mend_trigger(error: str) -> str:
    """Give the advice for a trigger that was set aside with this error."""
    if error.startswith(TooNew.PREFIX):
        return UPGRADE
    return "Mend what the error names, and apply the definition again."


def as_sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}{'' if text.endswith(('.', '?')) else '.'}"


def brief(text: str | None) -> str:
    """Shorten an error or a user's reason to one masked line that ends a sentence."""
    # Masking comes first, since it would miss the password of a URL cut before its "@".
    line = " ".join(masked(text or "no reason was given").split())
    return f"{line[:300]}..." if len(line) > 300 else f"{line.rstrip('.')}."


def namesakes(handler: str, known: Iterable[str]) -> str | None:
    """Name the handlers that differ from this one only by their package or module."""
    function = handler.rpartition(".")[2]
    alike = named(sorted(name for name in known if name.rpartition(".")[2] == function))
    return f"They do have {alike}, so check that callers import it by that name." if alike else None
