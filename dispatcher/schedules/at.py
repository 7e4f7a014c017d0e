"""A schedule with one instant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dispatcher.common.instants import parse_instant
from dispatcher.common.times import to_micros
from dispatcher.common.zones import local_text
from dispatcher.schedules.parsing import instant_text
from dispatcher.schedules.schedule import Moment, Schedule, Zone


class At(Schedule):
    """Fires once, at `instant`. No misfire policy drops that fire, however late it is."""

    kind = "at"

    def __init__(
        self,
        instant: Moment,
        *,
        timezone: Zone | None = None,
        start: Moment | None = None,
        end: Moment | None = None,
        count: int | None = None,
    ) -> None:
        super().__init__(timezone, start, end, count)
        self.instant = parse_instant(instant, "at", None if timezone is None else self.zone)
        self._finish(_Single(to_micros(self.instant)), at=instant_text(self.instant))

    def _needs_origin(self) -> bool:
        return False

    def _describe(self) -> str:
        return f"Once, at {local_text(self.zone, to_micros(self.instant))}"


@dataclass(frozen=True, slots=True)
class _Single:
    instant: int

    def first(self, earliest: int) -> int | None:
        return self.instant if self.instant >= earliest else None

    def last(self, latest: int) -> int | None:
        return self.instant if self.instant <= latest else None

    def batches(self, earliest: int) -> Iterator[tuple[int, Sequence[int]]]:
        if self.instant >= earliest:
            yield self.instant, (0,)

    def note_on(self, change: int, before: int, after: int) -> None:
        return None
