"""Schedules given as RFC 5545 recurrence rules."""

from collections.abc import Iterable
from datetime import UTC, datetime, tzinfo
from typing import Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_end, parse_instant, parse_moment
from dispatcher.common.times import SECOND, from_micros, to_micros
from dispatcher.common.zones import (
    END_OF_TIME,
    HOUR,
    MINUTE,
    from_wall,
    instant_of,
    local_text,
    parse_optional_zone,
    parse_zone,
    wall_reached,
)
from dispatcher.schedules.cron.matcher import times_of_day
from dispatcher.schedules.daylight_saving import WallSeries, counted_end
from dispatcher.schedules.parsing import MONTHS, WEEKDAYS, listed, time_text
from dispatcher.schedules.rrule.dates import AmendedPattern, Listed, wall_text
from dispatcher.schedules.rrule.matcher import rule_pattern
from dispatcher.schedules.rrule.parser import FREQUENCIES, Rule, parse_rule
from dispatcher.schedules.rrule.properties import Written, read_properties
from dispatcher.schedules.schedule import Moment, Schedule, Zone, is_now, read_count
from dispatcher.schedules.wording import every, spans

_UNITS = dict(
    zip(FREQUENCIES, ("year", "month", "week", "day", "hour", "minute", "second"), strict=True)
)


class RRule(Schedule):
    """Fires by a rule such as "FREQ=MONTHLY;BYDAY=-1FR", on the zone's wall clock.

    DTSTART, UNTIL and COUNT in the text become `start`, `end` and `count`. EXDATE removes instants
    and RDATE adds them, even before DTSTART or after UNTIL. Neither changes what `count` counts.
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
        written = read_properties(text)
        self._rule, written_count, written_until = parse_rule(written.rule)
        zone = _agreed_zone(timezone, written.start)
        self._added = Listed.read("RDATE", written.added, zone)
        self._removed = Listed.read("EXDATE", written.removed, zone)
        if written_count:
            count = min(written_count, read_count(written_count if count is None else count))
        if dtstart := written.start and written.start.when:
            if start is not None and not self._added:
                raise InvalidInput("rrule has a DTSTART and start is set too; keep one of them")
            rule_start = parse_instant(dtstart, "rrule's DTSTART", zone)
        until = None if written_until is None else parse_end(written_until, "rrule's UNTIL", zone)
        # An RDATE may lie beyond DTSTART or UNTIL. They then stay in the text, for the rule alone.
        self._until = until if self._added else None
        if self._added:
            first, last = (instant_of(zone or UTC, wall) for wall in self._added.extent())
            until = until and max(until, from_micros(last))
            if dtstart and start is None:
                start = min(rule_start, from_micros(first))
        if until:
            end = min(filter(None, [until, end and parse_end(end, "end", zone)]))
        super().__init__(zone, _whole_second(dtstart if start is None else start, zone), end, count)
        self._rule_origin, self._has_dtstart = self._origin, bool(dtstart and self._added)
        if self._has_dtstart:
            alone = RRule(self._rule.text, timezone=zone, start=dtstart)
            self._rule_origin = alone._origin
        self.text = self._text(self._rule_origin if self._has_dtstart else None)
        counted_from = instant_of(self.zone, self._rule_origin) if self.start else None
        self._finish(self._series(self._rule_origin, counted_from), rrule=self.text)

    def _text(self, dtstart: int | None) -> str:
        until = f";UNTIL={self._until:%Y%m%dT%H%M%SZ}" if self._until else ""
        start = [] if dtstart is None else [f"DTSTART:{wall_text(dtstart)}"]
        dates = [*self._added.lines("RDATE"), *self._removed.lines("EXDATE")]
        return "\n".join([self._rule.text + until, *start, *dates])

    def _series(self, origin: int, counted_from: int | None) -> WallSeries:
        pattern = rule_pattern(self._rule, origin)
        series = WallSeries(pattern, self.zone)
        if not (self._added or self._removed):
            return series
        last = to_micros(self._until) if self._until else END_OF_TIME
        if self.count and counted_from is not None:
            last = counted_end(series, counted_from, last, self.count, self.work)
        rule_end = wall_reached(self.zone, last)
        amended = AmendedPattern.of(pattern, rule_end, self._added, self._removed)
        return WallSeries(amended, self.zone)

    def _end_of_count(self) -> int:
        # With dates, the series has counted the rule's own instants already.
        return self._latest if self._added or self._removed else super()._end_of_count()

    def _origin_at(self, now: int) -> int:
        # BYHOUR=9 with no start means 09:00:00, not nine plus the minutes on the clock just now.
        grain = HOUR if self._rule.byhour else MINUTE if self._rule.byminute else SECOND
        wall = self._wall_at(now)
        return wall - wall % grain

    def _series_from(self, now: int) -> WallSeries:
        return self._series(self._origin_at(now), now + 1)

    def _anchored(self, now: int, first: int) -> Self:
        # The rule's first occurrence becomes its start. Its wall time is used, because a clock
        # change may have shifted its instant.
        origin = self._origin_at(now)
        wall = rule_pattern(self._rule, origin).first(wall_reached(self.zone, now) + 1)
        if self._added:
            text = self._text(origin if wall is None else wall)
            return self._replace(rrule=text, start=from_micros(first))
        assert wall is not None
        return self._replace(start=from_wall(wall).isoformat())

    def _describe(self) -> str:
        pattern = rule_pattern(self._rule, self._rule_origin)
        parts = [_describe(pattern.rule if self.start else self._rule)]
        if self._has_dtstart and self._rule_origin != self._origin:
            parts.append(f"from {local_text(self.zone, instant_of(self.zone, self._rule_origin))}")
        if self._until and self._until != self.end:
            parts.append(f"until {local_text(self.zone, to_micros(self._until))}")
        if self._added:
            parts.append(f"and also on {self._added.describe()}")
        if self._removed:
            parts.append(f"except on {self._removed.describe()}")
        return ", ".join(parts)

    def _count_text(self) -> str:
        if self._added or self._removed:
            return f"with {self.count} of the rule's own instants counted"
        return super()._count_text()

    def _notes(self) -> list[str]:
        notes = []
        days = rule_pattern(self._rule, self._rule_origin).rule.bymonthday
        last = max(days, default=0)
        if self._rule.frequency == "MONTHLY" and not self._rule.bysetpos and last > 28:
            notes.append(
                f"A month with no day {last} is passed over; BYMONTHDAY=-1 is the last day."
            )
        pattern = getattr(self.series, "pattern", None)
        unmatched = isinstance(pattern, AmendedPattern) and pattern.unmatched(self._origin)
        if self.start and unmatched:
            notes.append(
                f"EXDATE leaves nothing out at {unmatched.describe()} ({self.zone}), as nothing is "
                "due then; check its time and zone, or give a date with no time."
            )
        return notes


def _agreed_zone(timezone: Zone | None, dtstart: Written | None) -> tzinfo | None:
    zone = parse_optional_zone(timezone)
    if not (dtstart and dtstart.zone):
        return zone
    if zone not in (None, named := parse_zone(dtstart.zone)):
        raise InvalidInput(
            f"rrule has TZID={short_repr(dtstart.zone)} but timezone is {zone}; keep one of them"
        )
    return named


def _whole_second(start: Moment | None, zone: tzinfo | None) -> Moment | None:
    """Drop the start's fraction of a second, which would put it after its own first match."""
    if is_now(start):
        return start
    moment = None if start is None else parse_moment(start, "start", zone)
    if not isinstance(moment, datetime):
        return moment
    moment = moment.replace(microsecond=0)
    return moment.isoformat() if isinstance(start, str) and not moment.tzinfo else moment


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
