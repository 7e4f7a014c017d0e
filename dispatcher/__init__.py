"""Dispatcher: Quartz's scheduling model for Python and RabbitMQ."""

from importlib.util import find_spec
from os.path import dirname, isdir
from typing import TYPE_CHECKING

from dispatcher.common.lazy import lazy_exports

if (_found := find_spec("consumers")) and not isdir(f"{dirname(_found.origin or '')}/pools"):
    raise ImportError(
        f"your module {_found.origin} has the same name as Dispatcher's own package 'consumers'; "
        "rename it, or move it into a package, such as app/consumers.py",
        name=__name__,
    )

if TYPE_CHECKING:
    from dispatcher.common.errors import (
        DispatcherError,
        EngineFailed,
        InvalidInput,
        NoResult,
        NotFound,
        RunFailed,
        StoreUnavailable,
    )
    from dispatcher.common.events import Event, Fire
    from dispatcher.handlers.request import RunRequest
    from dispatcher.operations.records import BatchProgress, Progress, RunRecord
    from dispatcher.scheduler import Scheduler
    from dispatcher.scheduler.batch_handle import Batch
    from dispatcher.scheduler.default import configure
    from dispatcher.scheduler.run_handle import Run
    from dispatcher.schedules import At, CalendarInterval, Cron, Every, RRule, Schedule
else:
    # Workers import this package too, and must not load a database library.
    _find = lazy_exports(
        __name__,
        {
            "common.errors": (
                "DispatcherError EngineFailed InvalidInput NoResult NotFound RunFailed "
                "StoreUnavailable"
            ),
            "common.events": "Event Fire",
            "handlers.request": "RunRequest",
            "operations.records": "BatchProgress Progress RunRecord",
            "scheduler": "Scheduler",
            "scheduler.batch_handle": "Batch",
            "scheduler.default": "configure",
            "scheduler.run_handle": "Run",
            "schedules": "At CalendarInterval Cron Every RRule Schedule",
        },
    )

    def __getattr__(name):
        if name in ("handler", "Handler", "Context", "Retry", "Abort", "lifespan"):
            # Python would replace the message of an AttributeError with its own.
            raise ImportError(f"{name} is in another package; write `from consumers import {name}`")
        return _find(name)


__all__ = [
    "At",
    "Batch",
    "BatchProgress",
    "CalendarInterval",
    "Cron",
    "DispatcherError",
    "EngineFailed",
    "Event",
    "Every",
    "Fire",
    "InvalidInput",
    "NoResult",
    "NotFound",
    "Progress",
    "RRule",
    "Run",
    "RunFailed",
    "RunRecord",
    "RunRequest",
    "Schedule",
    "Scheduler",
    "StoreUnavailable",
    "configure",
]
