"""Events that a calendar leaves out, in the self-contained form that is stored."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import islice
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.zones import (
    BEGINNING,
    DAY,
    END,
    END_OF_TIME,
    YEAR,
    from_wall,
    instant_of,
    parse_zone,
    to_wall,
    with_stored_zone,
)
from dispatcher.schedules.calendars.rules import Exclusion, Span, merged
from dispatcher.schedules.rrule.matcher import rule_pattern
from dispatcher.schedules.rrule.parser import Rule, parse_rule

MOST_EVENTS = 10_000
MOST_RECURRING = 200
MOST_OCCURRENCES_A_YEAR = 10_000


@dataclass(frozen=True, slots=True)
class Event:
    """Wall times from `start` up to `stop`. With no `zone`, they are in the calendar's zone."""

    start: int
    stop: int
    zone: tzinfo | None = None
    rule: Rule | None = None
    until: int = END_OF_TIME
    exceptions: frozenset[int] = frozenset()

    def starts(self, earliest: int, latest: int) -> Iterator[int]:
        """The occurrences that start between two wall times."""
        if self.rule is None:
            return iter([self.start] if earliest <= self.start <= latest else [])
        walls = rule_pattern(self.rule, self.start).between(earliest, min(latest, self.until))
        return (wall for wall in walls if wall not in self.exceptions)

    def to_fields(self) -> dict[str, Any]:
        fields = {
            "start": _text(self.start),
            "stop": _text(self.stop),
            "timezone": self.zone and str(self.zone),
            "rrule": self.rule and self.rule.text,
            "until": self.until < END_OF_TIME and _text(self.until),
            "except": [_text(wall) for wall in sorted(self.exceptions)],
        }
        return {name: value for name, value in fields.items() if value}


def event_from_fields(fields: Any) -> Event:
    try:
        fields = with_stored_zone(fields)
        return Event(
            start=_wall(fields["start"]),
            stop=_wall(fields["stop"]),
            zone=parse_zone(fields["timezone"]) if "timezone" in fields else None,
            rule=parse_rule(str(fields["rrule"]))[0] if "rrule" in fields else None,
            until=_wall(fields["until"]) if "until" in fields else END_OF_TIME,
            exceptions=frozenset(map(_wall, fields.get("except", ()))),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise InvalidInput(
            f"ics has {short_repr(fields)}, which is not a stored event; give an .ics file"
        ) from error


def _text(wall: int) -> str:
    return from_wall(wall).isoformat().removesuffix("T00:00:00")


def _wall(text: str) -> int:
    return bounded(to_wall(datetime.fromisoformat(text)))


def bounded(wall: int) -> int:
    """Clamp a far-off date, such as 9999-12-31 for "no end", so that arithmetic on it is safe."""
    return max(-1000 * YEAR, min(wall, END_OF_TIME + YEAR))


def check_size(events: int, recurring: int) -> None:
    if events > MOST_EVENTS or recurring > MOST_RECURRING:
        raise InvalidInput(
            f"ics has {events:,} events and {recurring:,} recurrence rules; the limits are "
            f"{MOST_EVENTS:,} and {MOST_RECURRING}, so export a shorter period"
        )


class Events(Exclusion):
    def __init__(self, events: Sequence[Event]) -> None:
        recurring = [event for event in events if event.rule]
        check_size(len(events) - len(recurring), len(recurring))
        occurrences = 0
        for event in recurring:
            if event.stop - event.start > YEAR:
                raise InvalidInput(
                    f"ics has a recurring event from {_text(event.start)} that lasts more than "
                    "a year; shorten it, or make it a single event"
                )
            occurrences += _busiest_year(event)
            if occurrences > MOST_OCCURRENCES_A_YEAR:
                raise InvalidInput(
                    f"ics has events that recur more than {MOST_OCCURRENCES_A_YEAR:,} times a "
                    "year; use a between or cron calendar for the frequent ones"
                )
        self._events = events
        ends = (e.stop + (e.until - e.start if e.rule else 0) for e in events)
        self._all_over = max(ends, default=BEGINNING) + DAY
        self.work_per_year = occurrences // 2 + 10 * len(recurring) + len(events) // 20
        self._edges = lru_cache(maxsize=8)(self._edges_in)

    @property
    def all_over(self) -> int:
        return self._all_over

    def span_at(self, instant: int, zone: tzinfo) -> Span:
        if instant >= self._all_over:
            return Span(False, self._all_over, max(END, instant + 1))
        start = instant - instant % YEAR
        edges = self._edges(start, zone)
        index = bisect_right(edges, instant)
        return Span(
            index % 2 == 1,
            max(start, edges[index - 1]) if index else start,
            min(start + YEAR, edges[index]) if index < len(edges) else start + YEAR,
        )

    def _edges_in(self, start: int, zone: tzinfo) -> list[int]:
        ranges = []
        for event in self._events:
            length, clock = event.stop - event.start, event.zone or zone
            for wall in event.starts(start - length - DAY, start + YEAR + DAY):
                ranges.append((instant_of(clock, wall), instant_of(clock, wall + length)))
        return merged(ranges)


def _busiest_year(event: Event) -> int:
    """About how often an event recurs in a year, counted no further than the limit."""
    starts = event.starts(event.start, event.start + YEAR)
    return sum(1 for _ in islice(starts, MOST_OCCURRENCES_A_YEAR + 1))
