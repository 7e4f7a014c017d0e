"""The geometry of the charts and the timeline, in percent, so that they fit any width."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import NamedTuple

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros
from dispatcher.common.zones import DAY, HOUR, MINUTE, offset_at
from dispatcher.schedules import Timeline
from dispatcher.store.queries.dashboard import Tally

BUCKETS = 60

# Fires closer together than this are drawn as one band, which bounds the searches for a lane.
_GRAIN = 20 * MINUTE
_ROUND_SECONDS = (0.01, 0.05, 0.1, 0.2, 0.4, 1, 2, 4, 10, 20, 40, 120, 240, 600, 1200, 2400, 7200)


@dataclass
class Totals:
    succeeded: int = 0
    failed: int = 0
    timed: int = 0
    lateness_total: float = 0
    lateness_max: float = 0

    @classmethod
    def of(cls, tallies: Iterable[Tally]) -> "Totals":
        totals = cls()
        for each in tallies:
            totals.succeeded += each.succeeded
            totals.failed += each.failed
            totals.timed += each.timed
            totals.lateness_total += each.lateness_total_ms / 1000
            totals.lateness_max = max(totals.lateness_max, each.lateness_max_ms / 1000)
        return totals

    @property
    def finished(self) -> int:
        return self.succeeded + self.failed

    @property
    def lateness_mean(self) -> float:
        return self.lateness_total / (self.timed or 1)


class Series(NamedTuple):
    buckets: Sequence[tuple[datetime, Totals]]
    # These are the tops of the two axes. They are round numbers whose halves are round too.
    most_runs: int
    most_lateness: float


def series(tallies: Iterable[Tally], since: int, width: int, zone: tzinfo) -> Series:
    grouped: list[list[Tally]] = [[] for _ in range(BUCKETS)]
    for each in tallies:
        grouped[each.bucket].append(each)
    totals = [Totals.of(each) for each in grouped]
    runs = max(2, *(each.finished for each in totals))
    step = 2 * 10 ** int(math.log10(runs / 2))
    late = max(each.lateness_max for each in totals)
    return Series(
        [(from_micros(since + n * width).astimezone(zone), each) for n, each in enumerate(totals)],
        math.ceil(runs / step) * step,
        next((top for top in _ROUND_SECONDS if top >= late), math.ceil(late / 7200) * 7200),
    )


class Mark(NamedTuple):
    """One fire or, with a width, a band of them."""

    left: float
    width: float
    first: datetime
    last: datetime
    is_paused: bool


def lane(timeline: Timeline, now: int, paused_until: int = 0) -> list[Mark]:
    """Return the marks for a trigger's fires in the day ahead."""
    resumes = min(max(paused_until, now + 1), now + DAY + 1)
    parts = ((now + 1, resumes - 1, True), (resumes, now + DAY, False))
    return [
        Mark(_share(first - now), _share(last - first), from_micros(first), from_micros(last), held)
        for start, end, held in parts
        for first, last in _stretches(timeline, start, end)
    ]


def _stretches(timeline: Timeline, start: int, end: int) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    with suppress(InvalidInput):
        while start <= end and (first := timeline.first(start, end)) is not None:
            last = timeline.last(min(first + _GRAIN - 1, end), first) or first
            if found and first - found[-1][1] < _GRAIN:
                first = found.pop()[0]
            found.append((first, last))
            start = last + 1
    return found


def rounded_down(instant: int, step: int, zone: tzinfo) -> int:
    """Round by the zone's clock."""
    return instant - (instant + offset_at(zone, instant)) % step


def hours(now: int, zone: tzinfo) -> list[tuple[float, datetime]]:
    """Return the position and time of each third hour in the day ahead."""
    ticks = range(rounded_down(now, HOUR, zone) + HOUR, now + DAY, HOUR)
    times = ((_share(at - now), from_micros(at).astimezone(zone)) for at in ticks)
    return [(left, at) for left, at in times if at.hour % 3 == 0]


def _share(micros: int) -> float:
    return round(100 * micros / DAY, 2)
