"""A request for one run, which every way to enqueue makes, and its form for the store."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from datetime import tzinfo
from itertools import islice
from typing import Any, Generic, TypedDict

from typing_extensions import TypeVar

from dispatcher.common.data import pack_data
from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.instants import When, parse_optional_instant
from dispatcher.common.keys import RunKey, parse_key, parse_run_key
from dispatcher.common.times import Duration, parse_duration, to_micros
from dispatcher.common.values import pack_checked
from dispatcher.common.zones import parse_optional_zone
from dispatcher.handlers.hooks import enqueue_hooks
from dispatcher.handlers.registry import (
    Handler,
    JobOrHandler,
    handler_for,
    is_handler,
    unless_replaced,
)
from dispatcher.protocol.fields import MAX_META_BYTES, MAX_PATHS
from dispatcher.protocol.messages import OnDuplicate, Packed, PackedRequest
from dispatcher.protocol.requests import check_request, check_timing

R_co = TypeVar("R_co", covariant=True, default=Any)


class RunOptions(TypedDict, total=False):
    """The options of one call. docs/jobs.md explains them."""

    after: Duration | None
    at: When | None
    timezone: str | tzinfo | None
    key: RunKey | None
    on_duplicate: OnDuplicate | None
    unique_for: Duration | None
    priority: int | None
    queue: str | None
    expires: Duration | None
    meta: Mapping[str, Any] | None


@dataclass(frozen=True)
class RunRequest(Generic[R_co]):
    """One run to enqueue: its data, and the options of `enqueue`."""

    data: Mapping[str, Any] | None = None
    after: Duration | None = None
    at: When | None = None
    key: RunKey | None = None
    priority: int | None = None
    timezone: str | tzinfo | None = None
    _: KW_ONLY
    on_duplicate: OnDuplicate | None = None
    unique_for: Duration | None = None
    queue: str | None = None
    expires: Duration | None = None
    meta: Mapping[str, Any] | None = None
    job: str | None = None
    # A handler's `request` sets this, once it has checked the data and made it plain.
    handler: Handler | None = None


_IN_CELERY = {
    "countdown": 'after, with a unit, as in after="5s"',
    "eta": "at, with an aware datetime",
    "headers": "meta",
    "task_id": "key",
}


def refuse_unknown_options(options: Collection[str], known: Collection[str]) -> None:
    for name in options:
        if ours := _IN_CELERY.get(name):
            raise InvalidInput(f"unknown option {name!r}; use {ours}")
    refuse_unknown(options, known)


def request_for(
    target: JobOrHandler | RunRequest[Any], data: object, options: RunOptions
) -> tuple[JobOrHandler | None, RunRequest[Any]]:
    """Read the arguments of an `enqueue`. The target is None if the request itself was given."""
    refuse_unknown_options(options, RunOptions.__optional_keys__)
    if not isinstance(target, RunRequest):
        if not is_handler(target) and hasattr(target, "result"):
            raise InvalidInput(
                f"{short_repr(target)} has been enqueued already; "
                "write HANDLER.request(...) in place of the inner HANDLER.enqueue(...)"
            )
        return target, RunRequest(data, **options)  # type: ignore[arg-type]
    if data is not None:
        raise InvalidInput("a request has its own data; give no other beside it")
    return None, replace(target, **options) if options else target


def pack_request(
    request: RunRequest[Any],
    target: JobOrHandler | None,
    trace: Packed | None,
    *,
    travels: bool = True,
) -> PackedRequest:
    """Check a user's request, and convert it for the store or, if it `travels`, for the wire."""
    job, handler = _job_and_handler(request, target)
    data = request.data
    if handler is not None and request.handler is None and isinstance(data, Mapping):
        data = handler.to_plain(data)
    name = handler.name if handler else None
    packed = PackedRequest(
        name or "" if job is None else job,
        Packed(pack_data(data)),
        name,
        *pack_timing(request.after, request.at, request.timezone),
        None if request.key is None else parse_run_key(request.key),
        request.priority,
        trace,
        request.on_duplicate,
        _micros(request.unique_for, "unique_for"),
        request.queue,
        _micros(request.expires, "expires"),
        _pack_meta(request, job or name),
        job_is_chosen=job is not None and handler is not None,
    )
    if handler is not None:
        packed.declared = handler.packed_options
        packed.checked = request.handler is not None or handler.misfit(data or {}) is None
        paths = _DefaultPaths(handler, data or {})
        packed.at_default = (list(paths) or None) if travels else paths
    return check_request(packed)


@dataclass(slots=True)
class _DefaultPaths:
    """They are found only when they are read, since most calls are never compared with others."""

    handler: Handler
    data: Mapping[str, Any]

    def __iter__(self) -> Iterator[list[str | int]]:
        return map(list, islice(self.handler.parameters.default_paths(self.data), MAX_PATHS))


def _job_and_handler(
    request: RunRequest[Any], target: JobOrHandler | None
) -> tuple[str | None, Handler | None]:
    job, handler = request.job, request.handler
    if is_handler(target):
        if handler not in (None, handler := handler_for(target)):
            raise InvalidInput(
                f"a request for another handler is among those for {handler.name}; "
                "to mix handlers, give enqueue_many the requests alone"
            )
    elif target is not None:
        if job is not None and parse_key(job, "job") != parse_key(target, "job"):
            raise InvalidInput(f"a request names the job {job!r}, not {target!r}; name it once")
        job = parse_key(target, "job")
    if job is None and handler is None:
        raise InvalidInput(
            "a request names no job; make it with HANDLER.request(...), or give job="
        )
    return job, handler and unless_replaced(handler)


def pack_timing(after: object, at: object, timezone: object) -> tuple[int | None, int | None]:
    """Check `after` and `at`, and return them in microseconds. Only one may be given."""
    due = parse_optional_instant(at, "at", parse_optional_zone(timezone))
    timing = _micros(after, "after"), None if due is None else to_micros(due)
    check_timing(*timing)
    return timing


def _micros(duration: object, field: str) -> int | None:
    return None if duration is None else to_micros(parse_duration(duration, field))


def _pack_meta(request: RunRequest[Any], job: str | None) -> Packed | None:
    if not (request.meta is None or isinstance(request.meta, Mapping)):
        raise InvalidInput(f"meta is {short_repr(request.meta)}; give a mapping of names to values")
    meta = dict(request.meta or ())
    for hook in enqueue_hooks:
        # A hook may write to the request's meta, or return what to add.
        meta |= hook(replace(request, meta=meta, job=job)) or {}
    if not meta:
        return None
    if len(packed := pack_checked(meta, "meta")) > MAX_META_BYTES:
        raise InvalidInput(f"meta is {len(packed)} bytes, over the limit of 16 KiB; use data")
    return Packed(packed)
