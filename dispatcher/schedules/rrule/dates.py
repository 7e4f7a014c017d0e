"""The dates that EXDATE removes from a recurrence rule, and those that RDATE adds to it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import NamedTuple

from dispatcher.common.errors import InvalidInput
from dispatcher.common.instants import parse_instant, parse_moment
from dispatcher.common.zones import DAY, from_day, from_wall, parse_zone, to_day, to_wall
from dispatcher.schedules.cron.matcher import times_of_day
from dispatcher.schedules.parsing import some
from dispatcher.schedules.rrule.matcher import RulePattern
from dispatcher.schedules.rrule.properties import Written


class Listed(NamedTuple):
    """Whole days, and wall times on the schedule's clock."""

    days: frozenset[int]
    walls: frozenset[int]

    @classmethod
    def read(cls, name: str, values: Iterable[Written], zone: tzinfo | None) -> "Listed":
        field, days, walls = f"rrule's {name}", set(), set()
        for when, tzid in values:
            clock = parse_zone(tzid) if tzid else zone
            moment, instant = parse_moment(when, field), parse_instant(when, field, clock)
            if not isinstance(moment, datetime):
                days.add(to_day(moment))
            else:
                # As written, it names the rule's own time even if a clock change skips that.
                is_local = moment.tzinfo is None and clock == zone
                walls.add(to_wall(moment if is_local else instant.astimezone(zone or UTC)))
        return cls(frozenset(days), frozenset(walls))

    def __bool__(self) -> bool:
        return bool(self.days or self.walls)

    def lines(self, name: str) -> list[str]:
        days = ",".join(f"{from_day(day):%Y%m%d}" for day in sorted(self.days))
        walls = ",".join(map(wall_text, sorted(self.walls)))
        return [f"{name};VALUE=DATE:{days}"] * bool(days) + [f"{name}:{walls}"] * bool(walls)

    def describe(self) -> str:
        times = (from_wall(wall).isoformat(" ").removesuffix(":00") for wall in self.walls)
        return some(sorted([*(str(from_day(day)) for day in self.days), *times]), "dates")

    def extent(self) -> tuple[int, int]:
        """The earliest and the latest wall time that these can stand for."""
        ends = [*self.walls, *(day * DAY + time for day in self.days for time in (0, DAY - 1))]
        return min(ends), max(ends)


def wall_text(wall: int) -> str:
    return f"{from_wall(wall):%Y%m%dT%H%M%S}"


@dataclass(frozen=True, slots=True)
class AmendedPattern:
    """A rule's wall times up to `rule_end`, with the added ones and without the removed."""

    rule: RulePattern
    rule_end: int
    added: Sequence[int]
    removed: Listed

    @classmethod
    def of(
        cls, rule: RulePattern, rule_end: int, added: Listed, removed: Listed
    ) -> "AmendedPattern":
        walls = set(added.walls)
        if added.days:
            times = times_of_day(rule.rule.byhour, rule.rule.byminute, rule.rule.bysecond)
            if len(times) > 1:
                day = f"{from_day(min(added.days)):%Y%m%d}"
                raise InvalidInput(
                    f"rrule's RDATE {day} has no time, and the rule has several in a day; "
                    f"write one, as in RDATE:{day}T090000"
                )
            walls |= {day * DAY + times[0] for day in added.days}
        return cls(rule, rule_end, sorted(walls), removed)

    def first(self, earliest: int) -> int | None:
        while (wall := self._first_listed(earliest)) is not None:
            if wall // DAY in self.removed.days:
                earliest = wall - wall % DAY + DAY
            elif wall in self.removed.walls:
                earliest = wall + 1
            else:
                break
        return wall

    def last(self, latest: int) -> int | None:
        while (wall := self._last_listed(latest)) is not None:
            if wall // DAY in self.removed.days:
                latest = wall - wall % DAY - 1
            elif wall in self.removed.walls:
                latest = wall - 1
            else:
                break
        return wall

    def times_on(self, day: int) -> Sequence[int]:
        if day in self.removed.days:
            return ()
        midnight, times = day * DAY, self.rule.times_on(day)
        times = times[bisect_left(times, self.rule.origin - midnight) :]
        times = times[: bisect_right(times, self.rule_end - midnight)]
        added = {wall - midnight for wall in self.added if wall // DAY == day}
        removed = {wall - midnight for wall in self.removed.walls if wall // DAY == day}
        return sorted({*times, *added} - removed) if added or removed else times

    def unmatched(self, after: int) -> Listed:
        """The later times that EXDATE names, though nothing is due at them."""
        walls = frozenset(
            wall
            for wall in self.removed.walls
            if after < wall <= self.rule_end and self._first_listed(wall) != wall
        )
        return Listed(frozenset(), walls)

    def _first_listed(self, earliest: int) -> int | None:
        place = bisect_left(self.added, earliest)
        found = list(self.added[place : place + 1])
        wall = self.rule.first(earliest) if earliest <= self.rule_end else None
        if wall is not None and wall <= self.rule_end:
            found.append(wall)
        return min(found, default=None)

    def _last_listed(self, latest: int) -> int | None:
        place = bisect_right(self.added, latest)
        found = list(self.added[max(place - 1, 0) : place])
        if (wall := self.rule.last(min(latest, self.rule_end))) is not None:
            found.append(wall)
        return max(found, default=None)
