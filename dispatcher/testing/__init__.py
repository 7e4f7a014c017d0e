"""The real engine on a manual clock, with inline handlers: no server and no sleep."""

from typing import TYPE_CHECKING

from dispatcher.common.lazy import lazy_exports

if TYPE_CHECKING:
    from dispatcher.testing.clock import ManualClock
    from dispatcher.testing.recording_broker import Published
    from dispatcher.testing.scheduler import ManualScheduler
    from dispatcher.testing.simulation import Simulation, simulate
else:
    # pytest imports this package for its plugin at every start, so it has to be quick to load.
    __getattr__ = lazy_exports(
        __name__,
        {
            "clock": "ManualClock",
            "recording_broker": "Published",
            "scheduler": "ManualScheduler",
            "simulation": "Simulation simulate",
        },
    )

__all__ = ["ManualClock", "ManualScheduler", "Published", "Simulation", "simulate"]
