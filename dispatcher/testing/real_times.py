"""Reads a time that the code under test took from the real clock.

The kit starts years from now, so `datetime.now(UTC) + timedelta(hours=1)` would be long past. Its
run would start at once, and the test could pass although the delay was never tried.
"""

from datetime import UTC, datetime

from dispatcher.common.clock import Clock
from dispatcher.common.times import SECOND, to_micros

DEFAULT_START = datetime(2030, 1, 1, tzinfo=UTC)


class RealTimes:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        # An assertion may name the same time later, when both clocks have moved.
        self._read: dict[int, int] = {}

    def place(self, at: int) -> int:
        """Return the time that is as far ahead on the kit's clock as `at` is on the real one."""
        start, now = to_micros(DEFAULT_START), to_micros(self._clock.now())
        ahead = at - to_micros(datetime.now(UTC))
        if not (now >= start > at and 0 < ahead < start - at):
            return at
        # Rounding up gives back the moment that has passed since the caller read the clock.
        placed = self._read[at] = now - (-ahead // SECOND) * SECOND
        return placed

    def recall(self, at: int) -> int:
        """Like `place`, but a time that was placed before stays where it was put."""
        return self._read.get(at) or self.place(at)
