"""Keeps data, results, errors and all other free text from a caller who has no token.

A record's text is withheld unless it is listed here, so a field that is added later is safe.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, get_args

from dispatcher.diagnosis import Explanation, explain
from dispatcher.scheduler import Scheduler
from dispatcher.schedules import Calendar, Schedule
from dispatcher.web.rights import Refusal

WITHHELD = "(needs a token)"

has_token: ContextVar[bool] = ContextVar("dispatcher_has_token", default=False)

# These fields hold ids, our own codes, or the names of definitions and processes.
_NAMES = {
    *("id", "run_id", "parent", "batch", "then", "next"),
    *("kind", "outcome", "check", "action", "rate_limit", "origins"),
    *("job", "jobs", "trigger", "selector", "name", "source", "handler", "handlers"),
    *("queue", "queues", "worker", "host"),
    *("JobRecord.key", "TriggerRecord.key", "LoggedChange.key"),
    *("RunRecord.reason", "RunRecord.origin"),
}


def require_token(what: str) -> None:
    if not has_token.get():
        raise Refusal(401, f"{what} needs a token")


def explained(scheduler: Scheduler, key: str, at: str | None, zone: str | None) -> Explanation:
    """Ask `why`. For a caller with no token, the answer must not confirm a guess at a run's key."""
    if has_token.get():
        return scheduler.why(key, at, timezone=zone)
    return explain(scheduler.store, key, at, timezone=zone, by_run_key=False)


def shown(value: Any) -> Any:
    """Return what the present caller may see of these records."""
    return value if has_token.get() else _without_text(value)


def _without_text(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_without_text, value))
    if type(value) is dict:
        return {key: _without_text(item) for key, item in value.items()}
    if not is_dataclass(value) or isinstance(value, type | Schedule):
        return value
    return replace(
        value,
        **{
            name: (_withheld if is_text else _without_text)(getattr(value, name))
            for name, is_text in _fields_of(type(value))
        }
        | ({"options": _settings(value.options)} if hasattr(value, "options") else {}),
    )


@cache
def _fields_of(record: Any) -> list[tuple[str, bool]]:
    return [
        (each.name, _can_hold_text(each.type))
        for each in fields(record)
        if not {each.name, f"{record.__name__}.{each.name}"} & _NAMES
    ]


def _can_hold_text(annotation: Any) -> bool:
    is_text = annotation in (str, bytes, Any, Calendar)
    return is_text or any(map(_can_hold_text, get_args(annotation)))


def _withheld(value: Any) -> Any:
    if value in (None, {}, [], ()):
        return value
    return [WITHHELD] if isinstance(value, tuple) else WITHHELD


def _settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Options are numbers, durations and names, apart from a description and what to publish."""
    return {
        name: _withheld(value) if name == "description" or isinstance(value, Mapping) else value
        for name, value in options.items()
    }
