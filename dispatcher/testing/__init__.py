"""The real engine on a manual clock, with inline handlers: no server and no sleep."""

from dispatcher.testing.clock import ManualClock
from dispatcher.testing.publishing import Published
from dispatcher.testing.scheduler import ManualScheduler
from dispatcher.testing.simulation import Simulation, simulate

__all__ = ["ManualClock", "ManualScheduler", "Published", "Simulation", "simulate"]
