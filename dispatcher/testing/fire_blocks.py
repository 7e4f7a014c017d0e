"""A timeline's fires in blocks, so that a day of an every-second schedule is one step."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice

from dispatcher.schedules import Schedule, Timeline

# An instant, and what to add to it for each fire.
Block = tuple[int, Sequence[int]]


def blocks_of(timeline: Timeline, start: int, stop: int) -> Iterator[Block]:
    """The fires from `start` up to, but not including, `stop`."""
    schedule = timeline.schedule
    if not timeline.calendars:
        yield from _of_schedule(schedule, start, stop)
        return
    while (fire := timeline.first(start, stop - 1)) is not None:
        if timeline.on_excluded != "skip":
            # Moved fires mix with the schedule's own, so they are taken one at a time.
            yield fire, (0,)
            start = fire + 1
            continue
        spans = (each.span_at(fire, schedule.zone) for each in timeline.calendars.values())
        start = min(stop, *(span.stop for span in spans))
        yield from _of_schedule(schedule, fire, start)


def _of_schedule(schedule: Schedule, start: int, stop: int) -> Iterator[Block]:
    first, last = schedule.bounds
    start, stop = max(start, first), min(stop, last + 1)
    for base, steps in schedule.series.batches(start) if start < stop else ():
        if inside := _inside(steps, start - base, stop - base):
            yield base, inside
        if steps and base + steps[-1] >= stop:
            return


def clipped(blocks: Sequence[Block], start: int, stop: int) -> Iterator[Block]:
    """The fires of `blocks` from `start` up to `stop`. The blocks are in order, and not empty."""
    first = bisect_left(blocks, start, key=lambda block: block[0] + block[1][-1])
    for base, steps in islice(blocks, first, None):
        if base + steps[0] >= stop:
            return
        yield base, _inside(steps, start - base, stop - base)


def _inside(steps: Sequence[int], start: int, stop: int) -> Sequence[int]:
    if not steps or (start <= steps[0] and steps[-1] < stop):
        return steps
    return steps[bisect_left(steps, start) : bisect_left(steps, stop)]
