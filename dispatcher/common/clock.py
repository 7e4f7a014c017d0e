"""The clock that tests put in place of the real one."""

from datetime import datetime
from typing import Protocol


class Clock(Protocol):
    def now(self) -> datetime:
        """The wall-clock time, which may jump."""

    def monotonic(self) -> float:
        """Seconds that have really passed since some fixed moment."""
