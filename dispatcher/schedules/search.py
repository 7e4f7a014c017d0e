"""A bounded search for an instant that no calendar leaves out."""

from collections.abc import Mapping

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.zones import YEAR
from dispatcher.schedules.calendars.calendar import Calendar
from dispatcher.schedules.daylight_saving import Searchable
from dispatcher.schedules.parsing import listed
from dispatcher.schedules.schedule import Schedule

#: Checking an instant against a simple calendar costs one unit. A search by croniter costs four.
MOST_WORK = 30_000
MOST_YEARS = 50


class SearchTooLong(InvalidInput):
    """Calendars left out every instant that a search checked before it reached its limit."""


class Search:
    """One search in one direction, and the work that it has done."""

    def __init__(
        self, schedule: Schedule, calendars: Mapping[str, Calendar], forward: bool
    ) -> None:
        self.forward = forward
        self.work = 0
        self._zone = schedule.zone
        self._calendars = calendars
        rules = [calendar.rule for calendar in calendars.values()]
        self._work_per_look = 4 * schedule.work + sum(rule.work for rule in rules)
        self._work_per_year = sum(rule.work_per_year for rule in rules)
        self._year: int | None = None
        self._first_excluded: int | None = None

    def allowed(self, series: Searchable, origin: int, limit: int) -> int | None:
        """The allowed member nearest to `origin` and no further than `limit`, both included."""
        while origin <= limit if self.forward else origin >= limit:
            found = series.first(origin) if self.forward else series.last(origin)
            if found is None or (found > limit if self.forward else found < limit):
                return None
            self.spend(found)
            origin = self.beyond_exclusions(found)
            if origin == found:
                return found
            if self._first_excluded is None:
                self._first_excluded = found
            if abs(found - self._first_excluded) > MOST_YEARS * YEAR:
                raise self._too_long(f"for {MOST_YEARS} years")
        return None

    def beyond_exclusions(self, instant: int) -> int:
        """The first time past every excluded span that holds `instant`, or else `instant`."""
        beyond = instant
        for calendar in self._calendars.values():
            excluded, start, stop = calendar.span_at(instant, self._zone)
            if excluded:
                beyond = max(beyond, stop) if self.forward else min(beyond, start - 1)
        return beyond

    def spend(self, instant: int) -> None:
        """Count the work of one look at the schedule and calendars. Raise if it is too much."""
        year, work = instant // YEAR, self._work_per_look
        if self._year is None:
            self._year = year
        elif year > self._year if self.forward else year < self._year:
            self._year = year
            work += self._work_per_year
        self.work += work
        if self.work > MOST_WORK:
            raise self._too_long("in the longest search allowed")

    def most_work(self, looks: float, years: int) -> float:
        """What this many looks, spread over this many years, would cost."""
        return looks * self._work_per_look + years * self._work_per_year

    def _too_long(self, extent: str) -> SearchTooLong:
        return SearchTooLong(
            f"the trigger can never fire, or too rarely to find: {leaving_out(self._calendars)} "
            f"every fire {extent}; change the schedule or the calendars"
        )


def leaving_out(calendars: Mapping[str, Calendar]) -> str:
    names = listed(map(short_repr, calendars))
    return f"calendar {names} leaves out" if len(calendars) == 1 else f"calendars {names} leave out"
