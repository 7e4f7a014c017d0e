"""The backend for Django's tasks framework."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from django.apps import apps
from django.core import checks
from django.utils import timezone

from dispatcher.common.errors import InvalidInput, StoreRefused, short_repr
from dispatcher.django import task_handlers, task_results
from dispatcher.django.integration import integration, scheduler
from dispatcher.django.task_api import BaseTaskBackend, Task, TaskResultDoesNotExist, signals
from dispatcher.django.task_arguments import as_json
from dispatcher.handlers.declarations import Declaration


class Backend(BaseTaskBackend):
    """Each task is a job, with the task's path as its key. `OPTIONS` are options of every job."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def task_class(self, **keywords: Any) -> Any:
        """Make the task for `@task(...)`, whose other keywords are options of its job."""
        own = {each.name: keywords.pop(each.name) for each in fields(Task) if each.name in keywords}
        if keywords:
            task_handlers.job_options(**keywords)(own["func"])
        return Task(**own)

    def validate_task(self, task: Any) -> None:
        super().validate_task(task)
        # Django calls this as each task is declared.
        self.handler_for(task)

    def handler_for(self, task: Any) -> task_handlers.TaskHandler:
        """Return the task's handler, which is registered the first time."""
        known = task_handlers.by_name.get(name := task.module_path)
        if known is None or known.task.func is not task.func:
            # A task of another backend first comes here after `using` has changed it.
            declared: Any = getattr(sys.modules.get(task.func.__module__), task.name, None)
            if type(declared) is Task and declared.func is task.func:
                task = declared
            known = task_handlers.by_name[name] = task_handlers.TaskHandler(task, self.options)
        return known

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        self.validate_task(task)
        result = task_handlers.new_result(task, *as_json([args, kwargs]))
        request = self.handler_for(task).request(task, result.args, result.kwargs)
        task_results.update(result, id=scheduler.enqueue(request).id, enqueued_at=timezone.now())
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        try:
            run = scheduler.get_run(str(result_id))
            if run.job not in task_handlers.by_name:
                integration.import_handlers()
            name = (
                run.job if run.job in task_handlers.by_name else scheduler.get_job(run.job).handler
            )
        except StoreRefused:
            raise
        except InvalidInput as error:
            raise TaskResultDoesNotExist(str(error)) from None
        if (task_handler := task_handlers.by_name.get(name or "")) is None:
            raise TaskResultDoesNotExist(
                f"run {run.id} belongs to {short_repr(run.job)}, which is not a task known here"
            )
        result = task_handler.result_for(str(result_id), run.data or {}, run.meta or {})
        task_results.record_run(result, run)
        return result

    def check(self, **_: Any) -> Iterator[Any]:
        if not apps.is_installed("dispatcher.django"):
            message = 'the tasks backend needs its app; add "dispatcher.django" to INSTALLED_APPS'
            yield checks.Error(message, id="dispatcher.E003")
        try:
            Declaration.parse("task", __name__, self.options)
        except InvalidInput as error:
            problem = str(error).partition(": ")[2]
            yield checks.Error(f"TASKS[{self.alias!r}]['OPTIONS']: {problem}", id="dispatcher.E004")
