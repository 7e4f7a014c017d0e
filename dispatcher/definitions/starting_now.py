"""Schedules with `start = "now"`, which fire once at the moment when their trigger is defined."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import from_micros, to_micros
from dispatcher.schedules import At, Schedule, schedule_from_fields
from dispatcher.schedules.schedule import is_now

# Only an anchored schedule in the store has this field. A file cannot.
_FIRST_AT = "first_at"


def triggers_schedule(fields: Mapping[str, Any]) -> Schedule:
    """Like `schedule_from_fields`, but `start` may be "now"."""
    if not is_now(fields.get("start")) and _FIRST_AT not in fields:
        return schedule_from_fields(fields)
    rest = dict(fields)
    if (first_at := rest.pop(_FIRST_AT, None)) is not None:
        return WithFirstFire(schedule_from_fields(rest), first_at)
    return StartingNow(schedule_from_fields(rest | {"start": None}))


class _Extended(Schedule):
    """Another schedule, `rest`, with one more fire before its own."""

    def __init__(self, rest: Schedule, added: Mapping[str, Any]) -> None:
        super().__init__(rest.zone, None, rest.end, None)
        self.rest, self.count = rest, rest.count
        self._fields = (*rest._fields, *added.items())
        self._hash = hash(self._fields)
        vars(self)["kind"] = rest.kind

    def describe(self) -> str:
        return self._describe()

    def notes(self, after: datetime) -> list[str]:
        return self.rest.notes(after)

    def __reduce__(self) -> tuple[Any, ...]:
        return triggers_schedule, (self.to_fields(),)


class StartingNow(_Extended):
    """The schedule as it is defined. Anchoring it says when "now" is."""

    def __init__(self, rest: Schedule) -> None:
        if rest.kind == "at" or rest.start is not None:
            other = "at" if rest.kind == "at" else "the schedule's own start"
            raise InvalidInput(f'start = "now" and {other} both give the first fire; remove one')
        super().__init__(rest, {"start": "now"})
        self.is_anchored = False

    def next_after(self, instant: datetime) -> datetime | None:
        anchored: Schedule = self.anchored(instant)
        return anchored.next_after(instant)

    def anchored(self, now: datetime) -> Any:
        if self.end is not None and self.end <= now:
            return self.rest.anchored(now)
        fields = self.rest.to_fields()
        started = schedule_from_fields(fields | {"start": now})
        if started.first(to_micros(now)) == to_micros(now):
            return started
        if self.count == 1:
            return At(now, timezone=self.zone)
        fewer = schedule_from_fields(fields | {"count": self.count and self.count - 1})
        return WithFirstFire(fewer.anchored(now), to_micros(now))

    def _describe(self) -> str:
        return f"{self.rest.describe()}, with a first fire when it is first defined"


class WithFirstFire(_Extended):
    """The anchored form of a schedule whose own instants do not include its "now"."""

    def __init__(self, rest: Schedule, first_at: int) -> None:
        super().__init__(rest, {_FIRST_AT: first_at})
        self.start, self.is_anchored = from_micros(first_at), True
        self._earliest, self._latest = first_at, max(first_at, rest.bounds[1])
        self.series = _SeriesAfter(first_at, rest)

    @property
    def work(self) -> int:
        return self.rest.work

    def _describe(self) -> str:
        return self.rest.describe()


@dataclass(frozen=True, slots=True)
class _SeriesAfter:
    instant: int
    rest: Schedule

    def first(self, earliest: int) -> int | None:
        return self.instant if earliest <= self.instant else self.rest.first(earliest)

    def last(self, latest: int) -> int | None:
        if latest < self.instant:
            return None
        return max(self.instant, self.rest.last(latest) or self.instant)

    def batches(self, earliest: int) -> Iterator[tuple[int, Sequence[int]]]:
        if earliest <= self.instant:
            yield self.instant, (0,)
        yield from self.rest.series.batches(max(earliest, self.instant + 1, self.rest.bounds[0]))

    def note_on(self, change: int, before: int, after: int) -> str | None:
        return self.rest.series.note_on(change, before, after)
