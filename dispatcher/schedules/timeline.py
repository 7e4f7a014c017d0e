"""When a trigger really fires, once its calendars have left instants out or moved them."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import Literal, NamedTuple, Self, get_args

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import aware_instant, from_micros, to_micros
from dispatcher.common.zones import BEGINNING, DAY, END, YEAR, local_text
from dispatcher.schedules.calendars.calendar import Calendar
from dispatcher.schedules.holiday_moves import Mover
from dispatcher.schedules.parsing import listed, parse_choice
from dispatcher.schedules.schedule import Schedule
from dispatcher.schedules.search import MOST_WORK, MOST_YEARS, Search, SearchTooLong, leaving_out

OnExcluded = Literal["skip", "next", "previous"]

MOST_CALENDARS = 32
_ON_EXCLUDED = get_args(OnExcluded)
_MOST_STRETCHES = 64
# This is a year, plus a margin for its two ends and for spans that clock changes cut in two.
_DAYS_AHEAD = 375
_NO_CALENDARS: Mapping[str, Calendar] = MappingProxyType({})
_LOCAL_TIME = r"[0-9]{4}-[0-9T:.+-]+"
_MOVED_DETAIL = re.compile(rf"(.*), moved to ({_LOCAL_TIME})(?: through ({_LOCAL_TIME}))?")


class Exclusion(NamedTuple):
    """Which calendar left some instants out, and where their fires moved to.

    A skipped range has no columns for these, so it stores them in its `detail`. That form is part
    of the store's format, and only `to_detail` and `from_detail` know it.
    """

    calendar: str
    #: The new times of the first and last fires, in RFC 3339: none, one or both.
    moved_to: tuple[str, ...] = ()

    def to_detail(self) -> str:
        if not self.moved_to:
            return self.calendar
        return f"{self.calendar}, moved to {' through '.join(self.moved_to)}"

    @classmethod
    def from_detail(cls, detail: str) -> Self:
        match = _MOVED_DETAIL.fullmatch(detail)
        return cls(match[1], tuple(filter(None, match.groups()[1:]))) if match else cls(detail)


class Timeline:
    """A schedule with its calendars applied.

    Every answer is in UTC. A search that calendars make too long raises `SearchTooLong`.
    """

    __slots__ = ("_mover", "calendars", "on_excluded", "schedule")

    def __init__(
        self,
        schedule: Schedule,
        calendars: Mapping[str, Calendar] = _NO_CALENDARS,
        on_excluded: OnExcluded = "skip",
    ) -> None:
        if not schedule.is_anchored:
            raise InvalidInput(f"{schedule!r} has no origin; give it a start, or use anchored(now)")
        if len(calendars) > MOST_CALENDARS:
            raise InvalidInput(
                f"calendars has {len(calendars)} names; a trigger takes at most {MOST_CALENDARS}"
            )
        self.schedule = schedule
        self.calendars = dict(calendars) if calendars else _NO_CALENDARS
        self.on_excluded = parse_choice(on_excluded, "on_excluded", _ON_EXCLUDED)
        self._mover = None
        if calendars and self.on_excluded != "skip":
            self._mover = Mover(schedule, self.calendars, 1 if self.on_excluded == "next" else -1)

    def next_after(self, instant: datetime) -> datetime | None:
        """The first real fire strictly after `instant`."""
        found = self.first(to_micros(aware_instant(instant, "instant")) + 1)
        return None if found is None else from_micros(found)

    def last_between(self, after: datetime, until: datetime) -> datetime | None:
        """The latest real fire in (after, until], at a cost that doesn't depend on the span."""
        earliest = to_micros(aware_instant(after, "after")) + 1
        found = self.last(to_micros(aware_instant(until, "until")), earliest)
        return None if found is None else from_micros(found)

    def check(self, now: datetime) -> None:
        """Refuse a trigger that can never fire, or whose searches would take too long.

        One whose fires are all in the past is accepted.
        """
        present = to_micros(aware_instant(now, "now"))
        search = Search(self.schedule, self.calendars, forward=True)
        upcoming = self._nearest(search, present + 1, END)
        if upcoming is None:
            self._check_past(present)
            return
        # A slow stretch may lie further on, so try the year ahead for as long as that is cheap.
        work = search.work
        if not self.calendars or self._year_is_affordable(present, work):
            return
        while upcoming is not None and upcoming < present + YEAR:
            search = Search(self.schedule, self.calendars, forward=True)
            upcoming = self._nearest(search, upcoming + DAY // 4, END)
            if (work := work + search.work) > MOST_WORK:
                return

    def _year_is_affordable(self, present: int, work: int) -> bool:
        """Whether one search could pass over every span of the year ahead, and find what follows.

        Then none that starts in that year can be too long, whatever the calendars leave out.
        """
        spans = sum(calendar.rule.spans_per_day for calendar in self.calendars.values())
        looks = self._mover.looks_per_day(spans) if self._mover else spans
        search = Search(self.schedule, self.calendars, forward=True)
        work_left = MOST_WORK - work - search.most_work(looks * _DAYS_AHEAD, years=2)
        if work_left < 0:
            return False
        try:
            beyond = self._nearest(search, present + YEAR + DAY, END)
        except SearchTooLong:
            return False
        if beyond is None:
            beyond = self.schedule.bounds[1]
        return search.work <= work_left and beyond < present + (MOST_YEARS - 2) * YEAR

    def _check_past(self, present: int) -> None:
        start, end = self.schedule.start, self.schedule.end
        # A schedule that had ended before it was defined is anchored with its start at its end.
        if start and end and (end - start).total_seconds() < 1 and to_micros(end) <= present:
            return
        if self.last(present) is not None:
            return
        if self.schedule.first(BEGINNING) is None:
            raise self.schedule.never_fires()
        raise InvalidInput(
            f"the trigger can never fire: {leaving_out(self.calendars)} every fire; "
            "change the schedule or the calendars"
        )

    # The rest of the package works in microseconds, through these.

    def first(self, earliest: int, latest: int = END) -> int | None:
        """The first real fire from `earliest` to `latest`."""
        if self.calendars:
            return self._nearest(Search(self.schedule, self.calendars, True), earliest, latest)
        found = self.schedule.first(earliest)
        return found if found is not None and found <= latest else None

    def last(self, latest: int, earliest: int = BEGINNING) -> int | None:
        """The last real fire from `earliest` to `latest`."""
        return self._nearest(Search(self.schedule, self.calendars, False), latest, earliest)

    def left_out(self, earliest: int, latest: int) -> Iterator[tuple[int, int, Exclusion]]:
        """Yield the left-out instants of a period with no real fire, as (first, last, cause)."""
        first = self.schedule.first(earliest)
        if first is None or first > latest:
            return
        pending: tuple[int, int, Exclusion] | None = None
        for stretch in range(_MOST_STRETCHES + 1):
            # Past the limit, the rest is one range that names every calendar.
            in_detail = stretch < _MOST_STRETCHES and (len(self.calendars) > 1 or self._mover)
            name, stop = (
                self._exclusion(first) if in_detail else (listed(self.calendars, "or"), END)
            )
            if in_detail and self._mover:
                stop = min(stop, self._mover.day_end(first))
            last = self.schedule.last(min(stop - 1, latest))
            assert last is not None
            cause = Exclusion(str(name), self._moved_to(first, last) if in_detail else ())
            if pending and pending[2] != cause:
                yield pending
                pending = None
            pending = (pending[0] if pending else first, last, cause)
            first = self.schedule.first(last + 1)
            if first is None or first > latest:
                break
        assert pending is not None
        yield pending

    def _moved_to(self, first: int, last: int) -> tuple[str, ...]:
        targets = {self._mover.destination(end) for end in (first, last)} if self._mover else set()
        landed = sorted(at for at in targets if at is not None and not self._exclusion(at)[0])
        return tuple(local_text(self.schedule.zone, at) for at in landed)

    def _nearest(self, search: Search, origin: int, limit: int) -> int | None:
        if self._mover:
            return self._mover.nearest(search, origin, limit)
        return search.allowed(self.schedule, origin, limit)

    def _exclusion(self, instant: int) -> tuple[str | None, int]:
        """Return the first calendar that leaves an instant out, and until when that holds."""
        stop = END
        for name, calendar in self.calendars.items():
            span = calendar.span_at(instant, self.schedule.zone)
            stop = min(stop, span.stop)
            if span.excluded:
                return name, stop
        return None, stop
