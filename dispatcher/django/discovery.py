"""Imports the modules that hold a project's handlers and tasks."""

import logging
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType

from django.apps import apps
from django.conf import settings
from django.utils.module_loading import module_has_submodule

log = logging.getLogger("dispatcher")

_BACKEND = "dispatcher.django.Backend"


def import_handlers(extra: Iterable[str]) -> None:
    """Import each app's `jobs` and `tasks`, the `extra` modules, and all that the URLs import."""
    modules = [*_apps_modules(), *map(import_module, extra)]
    if urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)
    backends = {alias: each["BACKEND"] for alias, each in getattr(settings, "TASKS", {}).items()}
    if ours := [alias for alias, path in backends.items() if path == _BACKEND]:
        _adopt_tasks(modules, ours[0])


def _apps_modules() -> Iterator[ModuleType]:
    for app in apps.get_app_configs():
        for name in ("jobs", "tasks"):
            if not module_has_submodule(app.module, name):
                continue
            try:
                yield import_module(f"{app.name}.{name}")
            except ModuleNotFoundError as error:
                # Many installed apps have tasks for a queue, such as Celery, that is optional.
                if {"site-packages", "dist-packages"}.isdisjoint(Path(app.path).parts):
                    raise
                log.debug("%s.%s is left out: %s", app.name, name, error)


def _adopt_tasks(modules: list[ModuleType], alias: str) -> None:
    """Register the tasks of other backends too, since `using(backend=...)` can send them here."""
    from dispatcher.django.task_api import Task, task_backends

    for module in modules:
        for value in list(vars(module).values()):
            if type(value) is Task:
                task_backends[alias].handler_for(value)
