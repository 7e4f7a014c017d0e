"""Dispatcher: Quartz's scheduling model for Python and RabbitMQ."""

from importlib.util import find_spec
from os.path import dirname, isdir

if (_found := find_spec("consumers")) and not isdir(f"{dirname(_found.origin or '')}/protocol"):
    raise ImportError(
        f"your module {_found.origin} has the same name as Dispatcher's own package 'consumers'; "
        "rename it, or move it into a package, such as app/consumers.py",
        name=__name__,
    )

from consumers.errors import DispatcherError, InvalidInput
from dispatcher.errors import EngineFailed, NotFound, RunFailed, StoreUnavailable
from dispatcher.events import Event, Fire
from dispatcher.operations.enqueueing import RunRequest
from dispatcher.records import RunRecord
from dispatcher.run import Run
from dispatcher.scheduler import Scheduler
from dispatcher.schedules import At, CalendarInterval, Cron, Every, RRule, Schedule

__all__ = [
    "At",
    "CalendarInterval",
    "Cron",
    "DispatcherError",
    "EngineFailed",
    "Event",
    "Every",
    "Fire",
    "InvalidInput",
    "NotFound",
    "RRule",
    "Run",
    "RunFailed",
    "RunRecord",
    "RunRequest",
    "Schedule",
    "Scheduler",
    "StoreUnavailable",
]
