"""Dispatcher as a Django app, and a backend for django.tasks. docs/django.md is the guide."""

from typing import TYPE_CHECKING

from dispatcher.common.lazy import lazy_exports

if TYPE_CHECKING:
    from dispatcher.django.backend import Backend
    from dispatcher.django.integration import scheduler
    from dispatcher.django.task_handlers import job_options
else:
    # Every manage.py command imports this package, and most need none of these.
    __getattr__ = lazy_exports(
        __name__,
        {"backend": "Backend", "integration": "scheduler", "task_handlers": "job_options"},
    )

__all__ = ["Backend", "job_options", "scheduler"]
