"""Accounts for every instant that came due between a trigger's cursor and now."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from dispatcher.common.times import aware_instant, from_micros, to_micros
from dispatcher.common.zones import MINUTE
from dispatcher.schedules.search import SearchTooLong
from dispatcher.schedules.timeline import Timeline

Misfire = Literal["fire_once", "fire_all", "skip"]


@dataclass(frozen=True, slots=True)
class SkippedRange:
    """The schedule's instants from `first` to `last`, both included, which did not run."""

    first: datetime
    last: datetime
    reason: Literal["misfire", "calendar"]
    #: For a calendar, the stored form of its `Exclusion`.
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Settlement:
    """What `settle` decided. `fires` and `skipped` are oldest first."""

    fires: tuple[datetime, ...]
    #: With `fires`, these cover every instant up to `cursor`, and none twice.
    skipped: tuple[SkippedRange, ...]
    #: The new cursor. It never goes back, and is before now only if `limit` was reached.
    cursor: datetime
    #: This is None if there is no next fire, or a bounded search could not find it.
    next_fire_at: datetime | None
    #: When to settle again. This is None exactly when the trigger has finished.
    wake_at: datetime | None


def settle(
    timeline: Timeline,
    cursor: datetime,
    now: datetime,
    *,
    misfire: Misfire,
    threshold: timedelta,
    limit: int,
    first: datetime | None = None,
) -> Settlement:
    """Decide what runs and what is skipped in (cursor, now].

    `first` is this timeline's next real fire after `cursor`, if known. Giving it saves a search.
    """
    since = to_micros(aware_instant(cursor, "cursor"))
    until = max(since, to_micros(aware_instant(now, "now")))
    due = None if first is None else to_micros(first)
    if due is None or due <= since:
        due = _next_fire(timeline, since, until)

    fires: list[int] = []
    missed: tuple[int, int] | None = None
    on_time = until - to_micros(threshold)
    if (
        due is not None
        and due < on_time
        and misfire != "fire_all"
        and timeline.schedule.kind != "at"
    ):
        latest = timeline.last(until, due)
        assert latest is not None
        last_missed: int | None = latest
        if misfire == "fire_once" or latest >= on_time:
            fires.append(latest)
            last_missed = timeline.last(latest - 1, due)
        if last_missed is not None:
            missed = due, last_missed
        due = _next_fire(timeline, until, until)
    while due is not None and due <= until:
        if len(fires) == limit:
            until = fires[-1]
            break
        fires.append(due)
        due = _next_fire(timeline, due, until)

    next_fire_at = None if due is None else from_micros(due)
    skipped, wake_at = [], next_fire_at
    if missed:
        skipped.append(SkippedRange(from_micros(missed[0]), from_micros(missed[1]), "misfire"))
    if timeline.calendars:
        taken = [*([missed] if missed else []), *((fire, fire) for fire in fires)]
        skipped += _left_out(timeline, since, until, taken)
        skipped.sort(key=lambda skip: skip.first)
        wake_at = _wake_at(timeline, until, due, skipped)
    return Settlement(
        tuple(map(from_micros, fires)), tuple(skipped), from_micros(until), next_fire_at, wake_at
    )


def _next_fire(timeline: Timeline, after: int, now: int) -> int | None:
    try:
        return timeline.first(after + 1)
    except SearchTooLong:
        # A slow search for a future fire must not hold up those that are due. It is retried later.
        return timeline.first(after + 1, now)


def _left_out(
    timeline: Timeline, since: int, until: int, taken: list[tuple[int, int]]
) -> list[SkippedRange]:
    """Return the ranges that calendars left out, which are all instants between real fires."""
    skipped = []
    for start, stop in [*taken, (until + 1, until + 1)]:
        for first, last, cause in timeline.left_out(since + 1, start - 1):
            ends = from_micros(first), from_micros(last)
            skipped.append(SkippedRange(*ends, "calendar", cause.to_detail()))
        since = stop
    return skipped


def _wake_at(
    timeline: Timeline, cursor: int, next_fire: int | None, skipped: list[SkippedRange]
) -> datetime | None:
    instant = timeline.schedule.first(cursor + 1)
    if instant is not None and skipped and skipped[-1].reason == "calendar":
        # While a calendar leaves out a frequent schedule, one record a minute is enough.
        instant = max(instant, to_micros(skipped[-1].last) + MINUTE)
    soonest = min((at for at in (instant, next_fire) if at is not None), default=None)
    return None if soonest is None else from_micros(soonest)
