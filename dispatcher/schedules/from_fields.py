"""Builds a schedule from the fields of a schedule file, or from its stored form."""

from collections.abc import Callable, Mapping
from datetime import datetime

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules.at import At
from dispatcher.schedules.calendar_interval import CalendarInterval
from dispatcher.schedules.cron.cron import Cron
from dispatcher.schedules.every import Every
from dispatcher.schedules.parsing import given_fields, only_kind
from dispatcher.schedules.rrule.rrule import RRule
from dispatcher.schedules.schedule import Schedule

_KINDS: dict[str, Callable[..., Schedule]] = {
    kind.kind: kind for kind in (Cron, Every, CalendarInterval, RRule, At)
}
_BELONGS_TO = {"dialect": "cron", "window": "every", "weekdays": "every"}

SCHEDULE_FIELDS = frozenset({*_KINDS, *_BELONGS_TO, "timezone", "start", "end", "count"})


def schedule_from_fields(fields: Mapping[str, object]) -> Schedule:
    """Read what `Schedule.to_fields` wrote, or what a person typed. None means "not given"."""
    given = given_fields(fields, SCHEDULE_FIELDS, "a schedule")
    kind = only_kind(given, _KINDS, "a schedule")
    for option, owner in _BELONGS_TO.items():
        if option in given and owner != kind:
            raise InvalidInput(f"{option} goes with {owner}, not with {kind}; remove it")
    for name, value in given.items():
        # TOML's local date-times arrive naive. As text they are read in the schedule's zone.
        if isinstance(value, datetime) and value.tzinfo is None:
            given[name] = value.isoformat()
    return _KINDS[kind](given.pop(kind), **given)
