"""Differences that more than one importer has to point out."""

import json
from datetime import datetime

from dispatcher.formats.publish import PLACEHOLDER
from dispatcher.schedules import Cron, Schedule
from dispatcher.schedules.cron.parser import parse_cron


def clock_change_notes(schedule: Schedule, now: datetime, theirs: str) -> list[str]:
    """Note the next year's fires at skipped or repeated times, where schedulers disagree."""
    if isinstance(schedule, Cron):
        hours = parse_cron(schedule.expression, schedule.dialect).hours
        if len(hours) == 24:
            return []
    notes = [note for note in schedule.notes(now) if note.startswith("Daylight saving")]
    return [f"{' '.join(notes)} {theirs}"] if notes else []


def placeholder_notes(published: object) -> list[str]:
    """Note text that the other scheduler sent unchanged, but that a publish job fills in."""
    found = sorted({match[0] for match in PLACEHOLDER.finditer(json.dumps(published, default=str))})
    return [f"The text {text} is a placeholder here, filled in for each run." for text in found]
