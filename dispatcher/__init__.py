"""Dispatcher: Quartz's scheduling model for Python and RabbitMQ."""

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
