"""What a `Scheduler` runs in its own process: the engine, listeners and an embedded worker."""

from dispatcher.runtime.runtime import Runtime

__all__ = ["Runtime"]
