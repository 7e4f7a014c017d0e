"""Describes a run as Django's `TaskResult`."""

import re
from datetime import datetime
from traceback import format_exception
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils import timezone

from consumers.failures import LAST_LINE
from dispatcher.django.task_api import Status, TaskError
from dispatcher.django.task_arguments import as_json

if TYPE_CHECKING:
    from dispatcher.operations.records import Attempt, RunRecord

# A report has an error only as text. Its last line is the one that no message can fake.
_NOTE = "Exception class: "
_NOTED = re.compile(rf"^{_NOTE}(\S+)$", re.MULTILINE)
_STATUSES = {
    "waiting": Status.READY,
    "pending": Status.READY,
    "queued": Status.READY,
    "running": Status.RUNNING,
    "succeeded": Status.SUCCESSFUL,
}
_RUN_FAILED = "dispatcher.RunFailed"


def update(result: Any, **values: object) -> None:
    """Change a result in place. It is frozen, and Django's own backends do the same."""
    for name, value in values.items():
        is_time = isinstance(value, datetime)
        object.__setattr__(result, name, in_django_form(value) if is_time else value)


def in_django_form(instant: Any) -> Any:
    return (
        instant if settings.USE_TZ or timezone.is_naive(instant) else timezone.make_naive(instant)
    )


def note_class(error: BaseException) -> None:
    vars(error)[LAST_LINE] = _NOTE + _class_path(error)


def record_error(result: Any, error: BaseException) -> None:
    traceback = "".join(format_exception(error))
    result.errors.append(TaskError(exception_class_path=_class_path(error), traceback=traceback))
    update(result, status=Status.FAILED)


def record_value(result: Any, value: object) -> Any:
    """Return what to store. Django counts a value that JSON cannot carry as a failure."""
    try:
        value = as_json(value)
    except (TypeError, ValueError, RecursionError) as error:
        # The run still succeeds, so the task's work is not repeated.
        record_error(result, error)
    else:
        update(result, status=Status.SUCCESSFUL, _return_value=value)
    return value


def record_attempts(result: Any, run: "RunRecord") -> None:
    """Fill in the attempts that have ended without success."""
    update(
        result,
        enqueued_at=run.created_at,
        started_at=run.attempts[0].started_at if run.attempts else None,
        last_attempted_at=run.attempts[-1].started_at if run.attempts else None,
        worker_ids=[each.worker or "" for each in run.attempts],
        errors=[
            _error_of(each) for each in run.attempts if each.outcome not in ("retry", "handed_back")
        ],
    )


def record_start(result: Any, worker: str, at: datetime | None) -> None:
    result.worker_ids.append(worker)
    update(result, started_at=result.started_at or at, last_attempted_at=at)


def record_run(result: Any, run: "RunRecord") -> None:
    record_attempts(result, run)
    update(result, status=_STATUSES.get(run.state, Status.FAILED), finished_at=run.finished_at)
    if run.state in ("running", "succeeded"):
        record_start(result, run.worker or "", run.started_at)
    if run.reason == "no_result":
        record_error(result, TypeError(run.detail))
    elif run.state == "succeeded":
        record_value(result, run.result)
    elif result.status == Status.FAILED and not (run.state == "failed" and result.errors):
        why = ": ".join(filter(None, (run.state, run.reason, run.detail, run.error)))
        result.errors.append(TaskError(exception_class_path=_RUN_FAILED, traceback=why))


def _error_of(attempt: "Attempt") -> Any:
    path = _RUN_FAILED
    if attempt.outcome == "timed_out":
        path = "builtins.TimeoutError"
    elif noted := _NOTED.findall(attempt.traceback or ""):
        path = noted[-1]
    traceback = attempt.traceback or attempt.error or attempt.outcome
    return TaskError(exception_class_path=path, traceback=traceback)


def _class_path(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}"
