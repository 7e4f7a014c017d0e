"""When a schedule file would fire over a period, worked out with no store and no handlers."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from heapq import nsmallest

from dispatcher.common.errors import InvalidInput, did_you_mean
from dispatcher.common.instants import When
from dispatcher.common.models import about
from dispatcher.common.times import SECOND, from_micros, to_micros
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.trigger import TriggerDefinition, stored_calendar
from dispatcher.scheduler.defining import ScheduleFile
from dispatcher.schedules import Calendar, Timeline, jitter_offset, parse_instant
from dispatcher.testing.fire_blocks import Block, blocks_of, clipped

# A step is one schedule on one day with fires, or one fire of a trigger that moves its fires.
MOST_STEPS = 500_000
# Fires that are placed one by one, to find the busiest moments. One with jitter counts as ten.
MOST_PLACED = 3_000_000

_JITTER_COST = 10
_STEPS_BEFORE_JUDGING = 20_000
_MOMENTS = 5
_TRIGGERS_NAMED = 5


@dataclass(frozen=True, slots=True)
class TriggerFires:
    """How often one trigger fires in the period."""

    trigger: str
    fires: int
    # Each fire makes one run for each of the trigger's jobs.
    runs: int
    # These two are in the trigger's time zone.
    first: datetime | None
    last: datetime | None


@dataclass(frozen=True, slots=True)
class BusyMoment:
    """A second or a minute, and the runs that start in it."""

    at: datetime
    runs: int
    trigger_count: int
    # The keys of the first few of those triggers.
    triggers: Sequence[str]


@dataclass(frozen=True, slots=True)
class Simulation:
    """What `simulate` found: each trigger's fires, and the busiest moments."""

    triggers: Sequence[TriggerFires]
    busiest_seconds: Sequence[BusyMoment]
    busiest_minutes: Sequence[BusyMoment]
    # The busiest moments were sought up to here: the period's end, unless fires were too many.
    busiest_until: datetime


@dataclass(slots=True)
class _Alike:
    """Triggers that are due at the same instants, and so share one search."""

    timeline: Timeline
    triggers: list[TriggerDefinition] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)

    def cost(self, start: int, stop: int) -> int:
        fires = sum(len(steps) for _, steps in clipped(self.blocks, start, stop))
        return fires * (1 + _JITTER_COST * sum(bool(t.options.jitter) for t in self.triggers))

    def starts(self, start: int, stop: int) -> Iterator[tuple[list[TriggerDefinition], list[int]]]:
        """Triggers, and the instants in a stretch at which their runs start."""
        if plain := [each for each in self.triggers if not each.options.jitter]:
            yield plain, self._instants(start, stop)
        for trigger in self.triggers:
            if jitter := trigger.options.jitter:
                moved = (
                    due + to_micros(jitter_offset(trigger.key, from_micros(due), jitter))
                    for due in self._instants(start - to_micros(jitter), stop)
                )
                yield [trigger], [each for each in moved if start <= each < stop]

    def _instants(self, start: int, stop: int) -> list[int]:
        return [base + step for base, steps in clipped(self.blocks, start, stop) for step in steps]


def simulate(file: ScheduleFile, start: When, end: When) -> Simulation:
    """The fires from `start` to `end`, both included, of a file that is applied at `start`."""
    start = parse_instant(start, "start", None)
    end = parse_instant(end, "end", None)
    if end < start:
        raise InvalidInput(f"the end {end.isoformat()} is before the start; swap the two")
    begin, stop = to_micros(start), to_micros(end) + 1
    groups = _grouped(Definitions.given(file), start)
    _search(groups, begin, stop)
    fires = sorted((each for group in groups for each in _fires(group)), key=lambda f: f.trigger)

    while (cost := sum(group.cost(begin, stop) for group in groups)) > MOST_PLACED:
        stop = begin + (stop - begin) * MOST_PLACED // cost * 9 // 10
    seconds: Counter[int] = Counter()
    for group in groups:
        for triggers, instants in group.starts(begin, stop):
            runs = sum(len(each.jobs) for each in triggers)
            for instant in instants:
                second = instant // SECOND
                seconds[second] = seconds.get(second, 0) + runs
    minutes: Counter[int] = Counter()
    for second, runs in seconds.items():
        minutes[second // 60] += runs
    return Simulation(
        fires,
        _busiest(groups, seconds, SECOND),
        _busiest(groups, minutes, 60 * SECOND),
        from_micros(max(begin, stop - 1)),
    )


def _grouped(wanted: Definitions, start: datetime) -> list[_Alike]:
    calendars = {each.key: stored_calendar(each.packed) for each in wanted.calendars}
    groups: dict[object, _Alike] = {}
    for trigger in wanted.triggers:
        alike = (trigger.schedule, trigger.options.calendars, trigger.options.on_excluded)
        if alike not in groups:
            with about(f"trigger {trigger.key!r}"):
                groups[alike] = _Alike(_timeline(trigger, calendars, start))
        groups[alike].triggers.append(trigger)
    return list(groups.values())


def _timeline(
    trigger: TriggerDefinition, calendars: Mapping[str, Calendar], start: datetime
) -> Timeline:
    for name in trigger.options.calendars:
        if name not in calendars:
            hint = did_you_mean(name, calendars) or "; a simulation reads no store, so add it"
            raise InvalidInput(f"there is no calendar {name!r} in the file{hint}")
    used = {name: calendars[name] for name in trigger.options.calendars}
    return Timeline(trigger.schedule.anchored(start), used, trigger.options.on_excluded)


def _search(groups: Sequence[_Alike], begin: int, stop: int) -> None:
    steps = 0
    for done, group in enumerate(groups):
        # Refuse early if the schedules so far show that all of them would pass the limit.
        too_many = done >= 100 and steps > _STEPS_BEFORE_JUDGING
        too_many = too_many and steps * len(groups) > MOST_STEPS * done
        with about(f"trigger {group.triggers[0].key!r}"):
            for block in () if too_many else blocks_of(group.timeline, begin, stop):
                group.blocks.append(block)
                if too_many := (steps := steps + 1) > MOST_STEPS:
                    break
        if too_many:
            raise InvalidInput(
                f"this would take over {MOST_STEPS:,} steps, one for each different schedule "
                "and day; simulate a shorter period"
            )


def _fires(group: _Alike) -> Iterator[TriggerFires]:
    count, first, last = sum(len(steps) for _, steps in group.blocks), None, None
    if count:
        first, last = (
            from_micros(base + steps[end]).astimezone(group.timeline.schedule.zone)
            for end in (0, -1)
            for base, steps in [group.blocks[end]]
        )
    for trigger in group.triggers:
        yield TriggerFires(trigger.key, count, count * len(trigger.jobs), first, last)


def _busiest(groups: Sequence[_Alike], counts: Counter[int], width: int) -> list[BusyMoment]:
    found = []
    for slot, runs in nsmallest(_MOMENTS, counts.items(), key=lambda each: (-each[1], each[0])):
        keys = sorted(
            trigger.key
            for group in groups
            for triggers, instants in group.starts(slot * width, (slot + 1) * width)
            if instants
            for trigger in triggers
        )
        found.append(BusyMoment(from_micros(slot * width), runs, len(keys), keys[:_TRIGGERS_NAMED]))
    return found
