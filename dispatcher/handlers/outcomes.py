"""What a handler raises to end its run in a particular way."""

from datetime import timedelta
from typing import Literal

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import LONGEST_DURATION, Duration, parse_duration


class Retry(Exception):
    """Free the slot and run again after a while, without using one of the job's retries.

    A number is seconds, as in a Retry-After header. The job's `expires` bounds the repeats. With
    `hold`, the other runs under its shared limit, or else in its lane or job, wait as long.
    """

    after = timedelta(minutes=1)
    hold = False

    def __init__(
        self, message: str = "", *, after: Duration | float = after, hold: bool = False
    ) -> None:
        super().__init__(message)
        self.hold = bool(hold)
        if isinstance(after, int | float) and not isinstance(after, bool):
            if not after <= LONGEST_DURATION.total_seconds():
                raise InvalidInput(
                    f"after {short_repr(after)} is out of range; use up to 100 years"
                )
            # A wait that was worked out from a deadline may have passed already.
            after = timedelta(seconds=max(after, 0))
        self.after = parse_duration(after, "after")


class Abort(Exception):
    """Fail for good. `unschedule` also ends the firing trigger, or all of the job's triggers."""

    # This default serves a subclass whose constructor doesn't call ours.
    unschedule: Literal["trigger", "job"] | None = None

    def __init__(
        self, message: str = "", unschedule: Literal["trigger", "job"] | None = None
    ) -> None:
        if unschedule not in (None, "trigger", "job"):
            raise InvalidInput(
                f'unschedule is {short_repr(unschedule)}; use "trigger", "job" or None'
            )
        super().__init__(message)
        self.unschedule = unschedule
