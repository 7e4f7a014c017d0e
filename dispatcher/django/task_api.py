"""The names of Django's tasks framework, from Django 6 or from the `django-tasks` backport."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured


def _package() -> str:
    is_chosen = any(app.partition(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS)
    if find_spec("django.tasks") and not is_chosen:
        return "django.tasks"
    if find_spec("django_tasks"):
        return "django_tasks"
    raise ImproperlyConfigured("tasks need Django 6, or the package django-tasks; install one")


_PACKAGE = _package()
_base: Any = import_module(f"{_PACKAGE}.base")
_exceptions: Any = import_module(f"{_PACKAGE}.exceptions")

signals: Any = import_module(f"{_PACKAGE}.signals")
task_backends: Any = import_module(_PACKAGE).task_backends
BaseTaskBackend: Any = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend
Status = _base.TaskResultStatus
Task = _base.Task
TaskContext = _base.TaskContext
TaskError = _base.TaskError
TaskResult = _base.TaskResult
TaskResultDoesNotExist = _exceptions.TaskResultDoesNotExist
normalize_json = _base.normalize_json
