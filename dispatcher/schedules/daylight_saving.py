"""Series of instants, and the rules that turn wall times into instants at a clock change."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from itertools import islice
from typing import Protocol

from dispatcher.common.errors import InvalidInput
from dispatcher.common.zones import (
    DAY,
    change_around,
    change_between,
    from_wall,
    instant_of,
    offset_at,
    offsets_for,
    wall_reached,
)

MOST_COUNTED_DAYS = 10_000


class Searchable(Protocol):
    def first(self, earliest: int, /) -> int | None:
        """The first member at or after `earliest`."""

    def last(self, latest: int, /) -> int | None:
        """The last member at or before `latest`."""


class WallPattern(Searchable, Protocol):
    """A set of wall times. It knows nothing of time zones."""

    def times_on(self, day: int, /) -> Sequence[int]:
        """The day's matches, in order, as microseconds from midnight."""


class Series(Searchable, Protocol):
    """The instants of a schedule, before its start, end and count are applied."""

    def batches(self, earliest: int, /) -> Iterator[tuple[int, Sequence[int]]]:
        """All instants from `earliest`, in batches: each is a base, and the offsets from it."""

    def note_on(self, change: int, before: int, after: int, /) -> str | None:
        """What a clock change between these offsets does to the series, if anything."""


def counted_end(series: Series, start: int, end: int, count: int, work: int) -> int:
    """The instant that uses up `count`, or `end` if that comes first."""
    remaining, most_days = count, MOST_COUNTED_DAYS // work
    batches = series.batches(start)
    for base, steps in islice(batches, most_days):
        if remaining <= len(steps):
            return min(end, base + steps[remaining - 1])
        if steps and base + steps[-1] >= end:
            return end
        remaining -= len(steps)
    if next(batches, None) is None:
        return end
    raise InvalidInput(
        f"count {count} is spread over more than {most_days:,} days with fires; "
        "use a smaller count, or end"
    )


@dataclass(frozen=True, slots=True)
class WallSeries:
    """Fires once for each wall time, even one that a clock change skips or repeats."""

    pattern: WallPattern
    zone: tzinfo

    def first(self, earliest: int) -> int | None:
        wall = self.pattern.first(wall_reached(self.zone, earliest - 1) + 1)
        return None if wall is None else instant_of(self.zone, wall)

    def last(self, latest: int) -> int | None:
        wall = self.pattern.last(wall_reached(self.zone, latest))
        return None if wall is None else instant_of(self.zone, wall)

    def batches(self, earliest: int) -> Iterator[tuple[int, Sequence[int]]]:
        while (instant := self.first(earliest)) is not None:
            offset = offset_at(self.zone, instant)
            day, time_of_day = divmod(instant + offset, DAY)
            midnight = instant - time_of_day
            earliest = midnight + DAY
            if offset_at(self.zone, earliest - 1) != offset:
                earliest = change_between(self.zone, instant, earliest - 1)
            times = self.pattern.times_on(day)
            low, high = bisect_left(times, time_of_day), bisect_left(times, earliest - midnight)
            if low == bisect_right(times, time_of_day):
                yield instant, (0,)  # A skipped time fires here, at the end of the gap.
            yield midnight, times if high - low == len(times) else times[low:high]

    def skipped_match(self, change: int, before: int, after: int) -> int | None:
        """The pattern's first wall time that a clock change skips or repeats."""
        wall = self.pattern.first(change + min(before, after))
        return wall if wall is not None and wall < change + max(before, after) else None

    def note_on(self, change: int, before: int, after: int) -> str | None:
        wall = self.skipped_match(change, before, after)
        if wall is None:
            return None
        time = f"{from_wall(wall):%H:%M}"
        if before < after:
            return f"{time} does not exist: it fires once, at {from_wall(change + after):%H:%M}"
        return f"{time} comes twice: it fires once, the first time"


class ElapsedSeries(WallSeries):
    """Fires whenever the clock shows a match: never for a skipped time, twice for a repeated."""

    __slots__ = ()

    def first(self, earliest: int) -> int | None:
        offset = offset_at(self.zone, earliest)
        wall = self.pattern.first(earliest + offset)
        before, after = offsets_for(self.zone, earliest + offset)
        if offset > after:  # The clock is about to go back over these times.
            change = change_around(self.zone, earliest + offset, before, after)
            if wall is None or wall - offset >= change:
                return self.first(change)
        while wall is not None:
            before, after = offsets_for(self.zone, wall)
            if before >= after:
                return wall - before if wall - before >= earliest else wall - after
            wall = self.pattern.first(change_around(self.zone, wall, before, after) + after)
        return None

    def last(self, latest: int) -> int | None:
        offset = offset_at(self.zone, latest)
        wall = self.pattern.last(latest + offset)
        before, after = offsets_for(self.zone, latest + offset)
        if offset < before:  # The clock has just gone back, and has shown later times.
            change = change_around(self.zone, latest + offset, before, after)
            if wall is None or wall - offset < change:
                return self.last(change - 1)
        while wall is not None:
            before, after = offsets_for(self.zone, wall)
            if before >= after:
                return wall - after if wall - after <= latest else wall - before
            wall = self.pattern.last(change_around(self.zone, wall, before, after) + before - 1)
        return None

    def note_on(self, change: int, before: int, after: int) -> str | None:
        if self.skipped_match(change, before, after) is None:
            return None
        effect = "nothing fires for the skipped" if before < after else "it fires again at repeated"
        return f"this schedule covers every hour and follows elapsed time: {effect} times"
