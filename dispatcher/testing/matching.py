"""Decides which runs an assertion is about."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import parse_optional_instant
from dispatcher.common.keys import parse_run_key
from dispatcher.common.times import parse_duration
from dispatcher.common.values import pack_checked
from dispatcher.common.zones import parse_optional_zone
from dispatcher.handlers.losses import difference
from dispatcher.handlers.registry import Handler, JobOrHandler, handler_for
from dispatcher.handlers.request import RunRequest
from dispatcher.operations.records import RunRecord

Data = Mapping[str, Any]
Target = JobOrHandler | RunRequest[Any]

_OPTIONS = ("at", "after", "key", "priority", "queue", "meta")


@dataclass(frozen=True)
class Wanted:
    """A job, and what its run must have. `options` holds only those that were stated."""

    job: JobOrHandler
    data: Data
    options: dict[str, Any]

    @classmethod
    def of(cls, target: Target, data: Data | None, **options: object) -> Self:
        stated = {name: value for name, value in options.items() if value is not None}
        zone = None
        if isinstance(request := target, RunRequest):
            if data is not None:
                raise InvalidInput("a request has its own data; give no other beside it")
            if (job := request.job or request.handler) is None:
                raise InvalidInput("a request names no job; make it with HANDLER.request(...)")
            own = {name: getattr(request, name) for name in _OPTIONS}
            stated = {name: value for name, value in own.items() if value is not None} | stated
            target, data, zone = job, request.data, parse_optional_zone(request.timezone)
        elif not isinstance(target, str):
            # A mistyped name raises, or `assert_not_enqueued` would pass for it.
            data = handler_for(request).to_plain(data or {})  # type: ignore[arg-type]
        if "key" in stated:
            stated["key"] = parse_run_key(stated["key"])
        if "at" in stated:
            stated["at"] = parse_optional_instant(stated["at"], "at", zone)
        return cls(target, dict(data or {}), stated)  # type: ignore[arg-type]

    @property
    def at(self) -> datetime | None:
        return self.options.get("at")

    @property
    def conditions(self) -> str:
        return ", ".join(
            f"{name}={value.isoformat() if name == 'at' else short_repr(value, 200)}"
            for name, value in {"data": self.data, **self.options}.items()
            if value != {}
        )

    def matches(self, run: RunRecord, handler: Handler | None) -> bool:
        """`handler` is that of the run's job, if this process has it."""
        data = {**(handler.parameters.defaults if handler else {}), **(run.data or {})}
        return all(_has_option(run, *each) for each in self.options.items()) and all(
            name in data and _is_same(handler, name, value, data[name])
            for name, value in self.data.items()
        )


def _has_option(run: RunRecord, name: str, value: Any) -> bool:
    match name:
        case "at":
            return bool(run.scheduled_for == value)
        case "after":
            return run.scheduled_for - run.created_at == parse_duration(value, "after")
        case "meta":
            meta = run.meta or {}
            return all(key in meta and not difference(value[key], meta[key]) for key in value)
    return bool(getattr(run, name) == value)


def _is_same(handler: Handler | None, name: str, wanted: object, stored: object) -> bool:
    """Compare them as the handler would get them, since one value can be written in many ways."""
    if difference(wanted, stored) is None:
        return True
    if handler is None:
        # Nothing converts for this job, so a value such as a UUID raises: it could never match.
        pack_checked(wanted, f"data[{name!r}]")
        return False
    try:
        return not difference(
            *(handler.parameters.from_plain({name: each}) for each in (wanted, stored))
        )
    except InvalidInput:
        return False
