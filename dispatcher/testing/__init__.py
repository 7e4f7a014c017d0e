"""The real engine on a manual clock, with inline handlers: no server, no thread and no sleep."""

from dispatcher.testing.clock import ManualClock
from dispatcher.testing.scheduler import ManualScheduler

__all__ = ["ManualClock", "ManualScheduler"]
