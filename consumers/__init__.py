"""Write handlers with this package. It is all that a worker host needs, and opens no database."""

from consumers.context import Context, Previous
from consumers.hooks import around_run, on_process_start
from consumers.outcomes import Abort, Retry
from consumers.registry import handler

__all__ = ["Abort", "Context", "Previous", "Retry", "around_run", "handler", "on_process_start"]
