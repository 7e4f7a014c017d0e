"""Formats values for the dashboard, as plain text that the templates escape."""

import json
from datetime import UTC, datetime
from typing import Any

from dispatcher.common.masking import masked
from dispatcher.common.times import to_micros
from dispatcher.common.zones import local_text
from dispatcher.diagnosis.wording import counted
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.records import TriggerRecord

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
_NOTICES = {
    "paused": "Paused.",
    "resumed": "Resumed.",
    "still_paused": "Another pause still holds it.",
    "fired": "Fired {runs}.",
    "retried": "Retrying {runs}.",
    "delayed": "Not due yet: {runs}. Each waits for its own time.",
    "not_retried": "Passed over {runs}. Retry one alone to see why.",
    "cancelled": "Cancelled {runs}.",
    "requested": "Asked workers to stop {runs}; the outcome follows when they report.",
    "finished": "Left {runs} alone: already finished.",
    "passed": "Left {runs} alone: only failed or cancelled runs can be retried.",
}


def outcome(state: str, reason: str | None) -> str:
    return reason if state == "skipped" and reason in MARKS else state


def label(name: str) -> str:
    return LABELS.get(name, name.replace("_", " "))


def notice(done: str) -> str:
    """Turn "retried:3,passed:1" into fixed sentences, so a link cannot put its own on a page."""
    parts = (part.partition(":") for part in done.split(","))
    return " ".join(
        _NOTICES[name].format(runs=counted(int(number), "run"))
        for name, _, number in parts
        if name in _NOTICES and number.isdecimal() and len(number) < 9
    )


def span(seconds: float) -> str:
    """Format a length of time to the precision that a reader needs."""
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 60:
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


def stamp(instant: datetime, now: datetime) -> str:
    """Format a time in UTC, with the year only if it is not the current one."""
    instant = instant.astimezone(UTC)
    year = "" if instant.year == now.year else f" {instant.year}"
    return f"{instant.day} {instant:%b}{year} {instant:%H:%M:%S}"


def as_json(value: Any) -> str:
    return json.dumps(masked(to_plain(value)), indent=2, ensure_ascii=False)


def as_fields(fields: Any) -> list[tuple[str, str]]:
    return [
        (name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
        for name, value in masked(to_plain(fields)).items()
        if value not in (None, [], {})
    ]


def schedule(trigger: TriggerRecord) -> str:
    """Describe a trigger's schedule and calendars, without its start, which is often automatic."""
    text = trigger.schedule.describe()
    start, upcoming = trigger.schedule.start, trigger.next_fire_at
    if start and upcoming and start <= upcoming:
        text = text.replace(f", from {local_text(trigger.schedule.zone, to_micros(start))}", "")
    if calendars := trigger.options.get("calendars"):
        text += f", except {', '.join(calendars)}"
    return text
