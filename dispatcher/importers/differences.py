"""Differences that more than one importer has to point out."""

from datetime import datetime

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
