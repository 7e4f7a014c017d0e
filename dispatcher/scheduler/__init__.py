"""The `Scheduler` class, in one file for each audience."""

from dispatcher.scheduler.scheduler import Scheduler

__all__ = ["Scheduler"]
