"""Makes a handler of each of Django's tasks, so that a worker runs only those that are declared."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from inspect import iscoroutinefunction, isfunction
from typing import Any, TypeVar, Unpack

from asgiref.sync import sync_to_async
from django.utils import timezone

from consumers.handler_call import Misfit, awaited
from dispatcher.common.errors import DispatcherError, InvalidInput
from dispatcher.django import task_results
from dispatcher.django.integration import scheduler
from dispatcher.django.task_api import Status, TaskContext, TaskResult, signals
from dispatcher.django.task_arguments import TaskArguments
from dispatcher.handlers.context import Context, current_run
from dispatcher.handlers.declarations import HandlerOptions
from dispatcher.handlers.outcomes import Abort, Retry
from dispatcher.handlers.registry import handler
from dispatcher.handlers.request import RunRequest

Function = TypeVar("Function", bound=Callable[..., Any])

# A run's meta holds, under this key, what a `TaskResult` needs and its data cannot say.
META_KEY = "django_task"
# These are kept on the function, where a decorator's `functools.wraps` copies them.
_OPTIONS = "dispatcher_job_options"

by_name: dict[str, "TaskHandler"] = {}


def job_options(**options: Unpack[HandlerOptions]) -> Callable[[Function], Function]:
    """Give a task retries, a schedule or any other option of `@handler`. It goes below `@task`."""

    def decorate(function: Function) -> Function:
        is_function: bool = isfunction(function)
        if not is_function:
            raise InvalidInput("@job_options needs the plain function; write it below @task")
        setattr(function, _OPTIONS, {**getattr(function, _OPTIONS, {}), **options})
        return function

    return decorate


class TaskHandler:
    def __init__(self, task: Any, defaults: Mapping[str, Any]) -> None:
        # This is the task as it was declared, before any `using`.
        self.task = task
        self._arguments = TaskArguments(task)
        options = {**defaults, **getattr(task.func, _OPTIONS, {})}
        if "queue" in options or "priority" in options:
            raise InvalidInput(
                f"task {task.module_path} has a queue or a priority among its job's options; "
                "write @task(queue_name=..., priority=...)"
            )
        if task.queue_name != "default":
            options["queue"] = task.queue_name
        if task.priority:
            options["priority"] = int(task.priority)
        self._handler = handler(name=task.module_path, **options)(self._function())

    def request(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> RunRequest[Any]:
        """Only what `using` has changed belongs to the call, so a file can set the rest."""
        changed = {
            name: getattr(task, name)
            for name in ("priority", "queue_name", "backend")
            if getattr(task, name) != getattr(self.task, name)
        }
        details: dict[str, Any] = {**changed, "positional": len(args)} if args else {**changed}
        if (at := task.run_after) is not None:
            details |= {"run_after": (at := _aware(at)), "enqueued_at": _aware(timezone.now())}
        call = self._handler.using(
            at=at,
            priority=int(task.priority) if "priority" in changed else None,
            queue=changed.get("queue_name"),
            meta={META_KEY: details} if details else None,
        )
        return call.request(**self._arguments.to_data(args, kwargs))

    def result_for(self, run_id: str, data: Mapping[str, Any], meta: Mapping[str, Any]) -> Any:
        """Return the result of a stored run that has not started."""
        details = dict(meta.get(META_KEY, {}))
        args, kwargs = self._arguments.from_data(data, details.pop("positional", 0))
        enqueued_at = details.pop("enqueued_at", None)
        if "run_after" in details:
            details["run_after"] = task_results.in_django_form(details["run_after"])
        result = new_result(replace(self.task, **details) if details else self.task, args, kwargs)
        task_results.update(result, id=run_id, enqueued_at=enqueued_at)
        return result

    def _function(self) -> Callable[..., Any]:
        def run(**data: Any) -> Any:
            context = current_run.get() or Context()
            result, about = self._begin(context, data)
            signals.task_started.send_robust(**about)
            try:
                value = self._call(result)
            except BaseException as error:
                if _ends_with(error, result, context):
                    signals.task_finished.send_robust(**about)
                raise
            value = task_results.record_value(result, value)
            if _ends_with(None, result, context):
                signals.task_finished.send_robust(**about)
            return value

        async def run_async(**data: Any) -> Any:
            context = current_run.get() or Context()
            if context.attempt > 1:
                result, about = await sync_to_async(self._begin)(context, data)
            else:
                result, about = self._begin(context, data)
            await signals.task_started.asend_robust(**about)
            try:
                value = await awaited(self._call(result))
            except BaseException as error:
                if _ends_with(error, result, context):
                    await signals.task_finished.asend_robust(**about)
                raise
            value = task_results.record_value(result, value)
            if _ends_with(None, result, context):
                await signals.task_finished.asend_robust(**about)
            return value

        function: Any = run_async if iscoroutinefunction(self.task.func) else run
        for name in ("__module__", "__name__", "__qualname__", "__doc__"):
            setattr(function, name, getattr(self.task.func, name))
        function.__signature__ = self._arguments.signature
        return function  # type: ignore[no-any-return]

    def _begin(self, context: Context, data: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Return the running task's result, and the arguments of its signals."""
        if misfit := self._handler.misfit(data):
            raise Misfit(misfit)
        result = self.result_for(context.run_id, data, context.meta)
        task_results.update(
            result, status=Status.RUNNING, enqueued_at=result.enqueued_at or context.scheduled_for
        )
        if context.attempt > 1:
            # The task can run without its history.
            with suppress(DispatcherError):
                task_results.record_attempts(result, scheduler.get_run(context.run_id))
            earlier = (result.worker_ids + [""] * context.attempt)[: context.attempt - 1]
            task_results.update(result, worker_ids=earlier)
        task_results.record_start(result, context.worker, timezone.now())
        return result, {"sender": type(result.task.get_backend()), "task_result": result}

    def _call(self, result: Any) -> Any:
        first = [TaskContext(task_result=result)] if self.task.takes_context else []
        return self.task.func(*first, *result.args, **result.kwargs)


def new_result(task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    times = dict.fromkeys(("enqueued_at", "started_at", "finished_at", "last_attempted_at"))
    result = TaskResult(
        task=task,
        id="",
        status=Status.READY,
        args=[],
        kwargs={},
        backend=task.backend,
        errors=[],
        worker_ids=[],
        **times,
    )
    # The constructor would walk through the arguments again, which is slow for large ones.
    task_results.update(result, args=args, kwargs=kwargs)
    return result


def _ends_with(error: BaseException | None, result: Any, context: Context) -> bool:
    """Record how an attempt ended, and say whether the task has finished."""
    task_results.update(result, finished_at=timezone.now())
    stop = context._stop
    if stop.reason == "timed_out":
        # A thread can't be stopped, so the task may have returned all the same.
        error = TimeoutError("the task ran past its timeout")
    elif error is None:
        return not stop.was_noticed
    elif stop.reason or isinstance(error, Retry):
        return False
    elif isinstance(error, SystemExit) and not error.code:
        task_results.record_value(result, None)
        return True
    task_results.record_error(result, error)
    task_results.note_class(error)
    return isinstance(error, Abort) or context.is_last_attempt


def _aware(instant: datetime) -> datetime:
    is_naive = instant.utcoffset() is None
    return instant.replace(tzinfo=timezone.get_default_timezone()) if is_naive else instant
