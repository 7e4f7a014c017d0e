"""A clock that moves only when told to."""

from datetime import datetime

from dispatcher.common.instants import When, parse_argument
from dispatcher.common.times import Duration, parse_duration


class ManualClock:
    """The clock of a `ManualScheduler`. It starts at `start`, which must be an aware datetime."""

    def __init__(self, start: When) -> None:
        self._now = parse_argument(start, "start")
        self._elapsed = 0.0

    def now(self) -> datetime:
        """The wall-clock time."""
        return self._now

    def monotonic(self) -> float:
        """The seconds that `advance` has let pass. `set` does not change them."""
        return self._elapsed

    def advance(self, duration: Duration) -> None:
        """Let time pass, with nothing running meanwhile."""
        passed = parse_duration(duration)
        self._now += passed
        self._elapsed += passed.total_seconds()

    def set(self, instant: When) -> None:
        """Make the wall clock jump, forward or back, while no time really passes."""
        self._now = parse_argument(instant, "instant")
