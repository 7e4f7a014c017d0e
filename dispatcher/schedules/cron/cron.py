"""Schedules given as cron expressions."""

from dispatcher.schedules.cron.description import cron_notes, describe_cron
from dispatcher.schedules.cron.matcher import cron_pattern
from dispatcher.schedules.cron.parser import parse_cron
from dispatcher.schedules.daylight_saving import ElapsedSeries, WallSeries
from dispatcher.schedules.schedule import Moment, Schedule, Zone


class Cron(Schedule):
    """Fires at the times that a cron expression matches.

    Five fields are read as Unix and six or seven as Quartz, unless `dialect` is "spring" or "aws".
    An expression that covers all 24 hours follows elapsed time across a clock change. Any other
    fires once for skipped times, at the end of the gap, and once for a repeated time.
    """

    kind = "cron"

    def __init__(
        self,
        expression: str,
        *,
        timezone: Zone | None = None,
        dialect: str | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        count: int | None = None,
    ) -> None:
        self._parsed = parsed = parse_cron(expression, dialect)
        super().__init__(timezone, start, end, count)
        self.expression = parsed.text
        self.dialect = parsed.dialect
        self._pattern = cron_pattern(parsed)
        series = ElapsedSeries if len(parsed.hours) == 24 else WallSeries
        self._finish(series(self._pattern, self.zone), cron=parsed.text, dialect=parsed.dialect)

    @property
    def work(self) -> int:
        """How many searches croniter makes for one search of this schedule."""
        return self._pattern.work

    def _describe(self) -> str:
        return describe_cron(self._parsed)

    def _notes(self) -> list[str]:
        return cron_notes(self._parsed)
