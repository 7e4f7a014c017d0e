"""Rewrites a cron expression where Quartz reads it otherwise than our `quartz` dialect does."""

import re

from dispatcher.common.errors import short_repr
from dispatcher.importers.draft import NotCarried
from dispatcher.schedules.cron.parser import parse_cron

_MONTH, _WEEKDAY = 4, 5
# Quartz reads three letters of a name, or a range of two such, and ignores the rest of the term.
_PARTLY_READ = re.compile(
    r"([A-Z]{3}(?:-[A-Z]{3})?)(?:/.*|[A-Z]+[-/#].*|[A-Z]*DAYL)", re.IGNORECASE
)
# For a day that some months lack, these are the months that end on the day before it.
_ENDING_BEFORE = {29: {2}, 30: {2}, 31: {4, 6, 9, 11}}


def cron_expression(given: str, notes: list[str], is_dotnet: bool = False) -> str:
    parts = given.split()
    if re.search(r"[0-9]C\b|(SUN|MON|TUE|WED|THU|FRI|SAT)C\b", given.upper()):
        raise NotCarried(f"{short_repr(given)} uses C, which Quartz ignores. Remove it.")
    if len(parts) > _WEEKDAY:
        if is_dotnet and re.search(r"(^|,)[A-Za-z]{3}/[2-5]\b", parts[_WEEKDAY]):
            raise NotCarried(
                f"In Quartz.NET, {short_repr(parts[_WEEKDAY])} skips weeks, which cron can't do "
                'here. Use calendar_interval, such as "2 weeks", with its next fire as start.'
            )
        for place in (_MONTH, _WEEKDAY):
            parts[place] = ",".join(_as_read(term, notes) for term in parts[place].split(","))
    expression = " ".join(parts)
    fields = parse_cron(expression, "quartz")
    for day in fields.special_days:
        if not day.from_end and _ENDING_BEFORE.get(day.number, set()) & set(fields.months):
            notes.append(
                f"Here {day.number}W never fires in a month with no day {day.number}. Quartz does "
                f"if that month ends on Friday the {day.number - 1}th. "
                "For the last weekday of every month, write LW."
            )
    return expression


def _as_read(term: str, notes: list[str]) -> str:
    if not (match := _PARTLY_READ.fullmatch(term)):
        return term
    notes.append(f"{short_repr(term)} is written {match[1]}, since Quartz ignores the rest of it.")
    return match[1]
