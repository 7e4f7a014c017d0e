"""Schedules given as RFC 5545 recurrence rules."""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_end, parse_instant, parse_moment
from dispatcher.common.times import SECOND
from dispatcher.common.zones import HOUR, MINUTE, from_wall, parse_zone, wall_reached
from dispatcher.schedules.cron.matcher import times_of_day
from dispatcher.schedules.daylight_saving import WallSeries
from dispatcher.schedules.parsing import MONTHS, WEEKDAYS, listed, time_text
from dispatcher.schedules.rrule.matcher import rule_pattern
from dispatcher.schedules.rrule.parser import FREQUENCIES, LONGEST_RULE, Rule, parse_rule
from dispatcher.schedules.schedule import Moment, Schedule, Zone, read_count
from dispatcher.schedules.wording import every, spans

_PROPERTY = re.compile(r"\b(DTSTART|DTEND|RRULE|EXRULE|EXDATE|RDATE)(?= ?[;:])", re.IGNORECASE)
_DTSTART = re.compile(
    r'(?:;VALUE=DATE(?:-TIME)?|;TZID="?(?P<zone>[^:;"]+)"?)*:(?P<when>[0-9TZ]+);?', re.IGNORECASE
)
_UNITS = dict(
    zip(FREQUENCIES, ("year", "month", "week", "day", "hour", "minute", "second"), strict=True)
)


class RRule(Schedule):
    """Fires by a rule such as "FREQ=MONTHLY;BYDAY=-1FR", on the zone's wall clock.

    DTSTART, UNTIL and COUNT in the text become `start`, `end` and `count`.
    """

    kind = "rrule"
    _has_origin = True
    _keeps_local_time = True

    def __init__(
        self,
        text: str,
        *,
        timezone: Zone | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        count: int | None = None,
    ) -> None:
        recur, written_start, written_zone = _properties(text)
        self._rule, written_count, until = parse_rule(recur)
        zone = None if timezone is None else parse_zone(timezone)
        if written_zone:
            if zone not in (None, named_zone := parse_zone(written_zone)):
                raise InvalidInput(
                    f"rrule has TZID={short_repr(written_zone)} but timezone is {zone}; "
                    "keep one of them"
                )
            zone = named_zone
        if written_start:
            if start is not None:
                raise InvalidInput("rrule has a DTSTART and start is set too; keep one of them")
            parse_instant(written_start, "rrule's DTSTART", zone)
        if until is not None:
            ends = [parse_end(until, "rrule's UNTIL", zone), end and parse_end(end, "end", zone)]
            end = min(filter(None, ends), default=None)
        if written_count:
            count = min(written_count, read_count(written_count if count is None else count))
        super().__init__(zone, _whole_second(written_start or start), end, count)
        self.text = self._rule.text
        self._finish(WallSeries(rule_pattern(self._rule, self._origin), self.zone), rrule=self.text)

    def _series_from(self, now: int) -> WallSeries:
        # BYHOUR=9 with no start means 09:00:00, not nine plus the minutes on the clock just now.
        grain = HOUR if self._rule.byhour else MINUTE if self._rule.byminute else SECOND
        wall = self._wall_at(now)
        return WallSeries(rule_pattern(self._rule, wall - wall % grain), self.zone)

    def _anchored(self, now: int, first: int) -> Self:
        # The first occurrence becomes the start. Its wall time is used, because a clock change
        # may have shifted its instant.
        wall = self._series_from(now).pattern.first(wall_reached(self.zone, now) + 1)
        assert wall is not None
        return self._replace(start=from_wall(wall).isoformat())

    def _describe(self) -> str:
        pattern = rule_pattern(self._rule, self._origin)
        return _describe(pattern.rule if self.start else self._rule)

    def _notes(self) -> list[str]:
        days = rule_pattern(self._rule, self._origin).rule.bymonthday
        if self._rule.frequency != "MONTHLY" or self._rule.bysetpos or max(days, default=0) <= 28:
            return []
        return [f"A month with no day {max(days)} is passed over; BYMONTHDAY=-1 is the last day."]


def _properties(text: object) -> tuple[str, str | None, str | None]:
    """The RRULE value, and the time and zone of DTSTART."""
    if not isinstance(text, str) or len(text) > LONGEST_RULE:
        raise InvalidInput(
            f"rrule is {short_repr(text)}; give text of at most {LONGEST_RULE:,} characters, "
            'such as "FREQ=WEEKLY;BYDAY=MO"'
        )
    bare, *named = _PROPERTY.split(text)
    rules = [bare] if bare.strip() else []
    start = None
    for name, value in zip(named[::2], named[1::2], strict=True):
        if name.upper() == "RRULE":
            rules.append(value.strip().removeprefix(":"))
        elif name.upper() != "DTSTART" or start:
            raise InvalidInput(
                f"rrule has an extra {name.upper()}; give one RRULE and at most one DTSTART, "
                "and leave dates out with a calendar"
            )
        else:
            line, *rest = re.split(r"(?i)(?=\b(?:FREQ|INTERVAL|BY[A-Z]+|COUNT|UNTIL)=)", value)
            rules += ["".join(rest)] if rest else []
            if not (start := _DTSTART.fullmatch("".join(line.split()))):
                raise InvalidInput(
                    f"rrule's DTSTART {short_repr(line.strip())} is malformed; "
                    "write DTSTART;TZID=Europe/Berlin:20270131T090000, or use start"
                )
    if len(rules) > 1:
        raise InvalidInput(
            f"rrule {short_repr(text)} has {len(rules)} rules; use a trigger for each"
        )
    return "".join(rules), start["when"] if start else None, start["zone"] if start else None


def _whole_second(start: Moment | None) -> Moment | None:
    """Drop the start's fraction of a second, which would put it after its own first match."""
    moment = None if start is None else parse_moment(start, "start")
    if not isinstance(moment, datetime):
        return moment
    moment = moment.replace(microsecond=0)
    return moment.isoformat() if isinstance(start, str) else moment


def _describe(rule: Rule) -> str:
    unit = _UNITS[rule.frequency]
    parts = [every(rule.interval, unit).capitalize()]
    if rule.bymonth:
        parts.append(f"in {spans(rule.bymonth, MONTHS, first=1)}")
    if rule.byweekno:
        parts.append(f"in the {_ordinals(rule.byweekno)} week")
    if rule.byyearday:
        parts.append(f"on the {_ordinals(rule.byyearday)} day of the year")
    if rule.bymonthday:
        parts.append(f"on the {_ordinals(rule.bymonthday)} day of the month")
    if rule.byday:
        days = [f"the {_ordinals([n])} {WEEKDAYS[day]}" for day, n in rule.byday if n]
        plain = [day for day, n in rule.byday if not n]
        parts.append(f"on {listed([spans(plain, WEEKDAYS), *days] if plain else days)}")
    if 0 < len(rule.byhour) * len(rule.byminute) * len(rule.bysecond) <= 6:
        times = times_of_day(rule.byhour, rule.byminute, rule.bysecond)
        parts.append(f"at {listed(map(time_text, times))}")
    else:
        clock = (("hour", rule.byhour, 24), ("minute", rule.byminute, 60))
        for name, values, size in (*clock, ("second", rule.bysecond, 60)):
            if 0 < len(values) < size:
                parts.append(f"at {name} {spans(values)}")
    if rule.bysetpos:
        parts.append(f"only the {_ordinals(rule.bysetpos)} of these in each {unit}")
    return ", ".join(parts)


def _ordinals(numbers: Iterable[int]) -> str:
    def ordinal(number: int) -> str:
        if number < 0:
            return "last" if number == -1 else f"{ordinal(-number)}-last"
        ending = 0 if 11 <= number % 100 <= 13 else number % 10
        return f"{number}{ {1: 'st', 2: 'nd', 3: 'rd'}.get(ending, 'th') }"

    return listed(map(ordinal, sorted(numbers, key=lambda number: (number < 0, number))))
