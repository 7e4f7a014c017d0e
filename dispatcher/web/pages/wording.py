"""Formats values for the dashboard, as plain text that the templates escape."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime

from dispatcher.common.keys import EVERYTHING
from dispatcher.common.masking import masked as masked
from dispatcher.common.times import to_micros
from dispatcher.common.zones import local_text
from dispatcher.diagnosis.wording import as_sentence
from dispatcher.diagnosis.wording import counted as counted
from dispatcher.operations.records import Pause, TriggerRecord
from dispatcher.store.ids import ID
from dispatcher.store.queries.causes import OVERDUE_AFTER, Cause

# Each outcome has a shape of its own, so that colour is never the only difference.
# They are in order from worst to best.
MARKS = {
    "failed": "✕",
    "overdue": "!",
    "misfire": "↷",
    "overlap": "≡",
    "vetoed": "⊘",
    "cancelled": "■",
    "running": "▸",
    "queued": "…",
    "pending": "…",
    "waiting": "…",
    "paused": "‖",
    "calendar": "○",
    "skipped": "↷",
    "delivered": "→",
    "succeeded": "✓",
}
LABELS = {
    "misfire": "misfired",
    "overlap": "skipped: overlap",
    "calendar": "left out",
    "set_aside": "set aside",
}
CAUSES: dict[Cause, str] = {
    "scheduler": "a scheduler: they are overdue",
    "handler": "a worker that has their handler",
    "upgrade": "a newer scheduler",
    "broker": "the broker to take them",
    "worker": "a free worker",
    "limit": "their job's limit, or an earlier run in their lane",
    "shared_limit": "a shared limit",
    "hold": "a handler's hold to end",
    "pause": "a pause to end",
    "retry": "their next attempt",
    "earlier_run": "an earlier run of their key or trigger",
    "batch": "their batch to end",
    "time": "their time",
}
ORIGINS = {
    "decorator": "from the decorator",
    "file": "from the schedule file",
    "add_job": "from add_job",
    "schedule": "from schedule()",
}
_MOST_NAMED = 5
# Messages put commands in backticks. An id outside them can be a link.
_MARKED = re.compile(f"`([^`]+)`|({ID.pattern})")


def outcome(state: str, reason: str | None) -> str:
    return reason if state == "skipped" and reason in MARKS else state


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " "))


def pieces(message: str) -> list[tuple[str, str]]:
    """Split a message into "text", "command" and "id"."""
    kinds = ("text", "command", "id")
    return [(kinds[n % 3], piece) for n, piece in enumerate(_MARKED.split(message)) if piece]


def sentence(message: str) -> str:
    """A message may begin with a field's name, such as `finished_since`."""
    name, space, rest = message.partition(" ")
    return as_sentence(name.replace("_", " ") + space + rest)


def by_job(counts: Mapping[str, int]) -> str:
    """Name the jobs that have most of some runs."""
    most = sorted(counts, key=lambda job: -counts[job])[:_MOST_NAMED]
    if len(counts) == 1:
        return most[0]
    rest = f" and {counted(len(counts) - len(most), 'more job')}" * (len(counts) > len(most))
    return ", ".join(f"{job} ({counts[job]:,})" for job in most) + rest


def span(seconds: float) -> str:
    """Format a length of time to the precision that a reader needs."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 120:
        return f"{seconds:.2g} s" if seconds < 10 else f"{int(seconds)} s"
    if seconds < 3600:
        return f"{int(seconds // 60)} min"
    if seconds < 48 * 3600:
        hours, minutes = divmod(int(seconds // 60), 60)
        return f"{hours} h {minutes} min" if minutes and hours < 10 else f"{hours} h"
    return f"{int(seconds // 86400):,} days"


def relative(instant: datetime, now: datetime) -> str:
    seconds = (instant - now).total_seconds()
    if abs(seconds) < 1:
        return "now"
    return f"in {span(int(seconds))}" if seconds > 0 else f"{span(int(-seconds))} ago"


def is_overdue(instant: datetime, now: datetime) -> bool:
    return to_micros(now) - to_micros(instant) >= OVERDUE_AFTER


def stamp(instant: datetime, now: datetime) -> str:
    """Format a time in the zone of `now`, with the year only if it is not the current one."""
    instant = instant.astimezone(now.tzinfo)
    year = "" if instant.year == now.year else f" {instant.year}"
    # When clocks go back, an hour comes twice.
    is_twice = instant.replace(fold=1 - instant.fold).utcoffset() != instant.utcoffset()
    return f"{instant.day} {instant:%b}{year} {instant:%H:%M:%S}{f' {instant:%Z}' * is_twice}"


def due_between(first: datetime, last: datetime, now: datetime) -> str:
    start, end = stamp(first, now), stamp(last, now)
    return f"They were due from {start} to {end}." if start != end else f"Due at {start}."


def as_made(pauses: Iterable[Pause]) -> list[list[Pause]]:
    """Put together the two rows of a pause that was made for jobs and triggers alike."""
    made: dict[object, list[Pause]] = {}
    for each in pauses:
        made.setdefault((each.selector, each.reason, each.paused_at, each.until), []).append(each)
    return list(made.values())


def is_wide(selector: str) -> bool:
    """Whether a pause's selector is a group, a tag or everything, and not one key."""
    return selector.endswith("*") or selector.startswith("tag:")


def paused_things(rows: list[Pause]) -> str:
    """Say what one pause covers."""
    selector, kinds = rows[0].selector, sorted(each.kind for each in rows)
    if not is_wide(selector):
        return f"{' and '.join(kinds)} {selector}"
    counts = {each.kind: each.matches for each in rows}
    things = (f"{k}s" if (n := counts[k]) is None else counted(n, k) for k in kinds)
    return f"{'everything' if selector == EVERYTHING else selector} ({' and '.join(things)})"


def schedule(trigger: TriggerRecord) -> str:
    """Describe a trigger's schedule and calendars, without its start, which is often automatic."""
    text = trigger.schedule.describe()
    start, upcoming = trigger.schedule.start, trigger.next_fire_at
    if start and upcoming and start <= upcoming:
        text = text.replace(f", from {local_text(trigger.schedule.zone, to_micros(start))}", "")
    if calendars := trigger.options.get("calendars"):
        text += f", except {', '.join(calendars)}"
    return text
