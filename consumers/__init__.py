"""Write handlers with this package. It is all that a worker host needs, and opens no database."""

from dispatcher.handlers.context import Context, EndedBatch, Previous
from dispatcher.handlers.hooks import around_run, lifespan, on_enqueue, on_process_start
from dispatcher.handlers.outcomes import Abort, Retry
from dispatcher.handlers.registry import Handler, handler

__all__ = [
    "Abort",
    "Context",
    "EndedBatch",
    "Handler",
    "Previous",
    "Retry",
    "around_run",
    "handler",
    "lifespan",
    "on_enqueue",
    "on_process_start",
]
