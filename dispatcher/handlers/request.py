"""A request for one run, and the one validator that every way to enqueue goes through."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import Any

from dispatcher.common.data import pack_data
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.instants import When, parse_optional_instant
from dispatcher.common.keys import parse_key, parse_name
from dispatcher.common.times import Duration, from_micros, parse_duration, to_micros
from dispatcher.common.zones import parse_optional_zone
from dispatcher.protocol.messages import Packed, PackedRequest

_DUE_TIMES = range(to_micros(datetime(2200, 1, 1, tzinfo=UTC)))


@dataclass(frozen=True, slots=True)
class RunRequest:
    """One run to enqueue: its data, and the options of `enqueue`."""

    data: Mapping[str, Any] | None = None
    after: Duration | None = None
    at: When | None = None
    key: str | None = None
    priority: int | None = None
    timezone: str | tzinfo | None = None


def pack_request(
    request: RunRequest, job: str, handler: str | None, trace: Packed | None
) -> PackedRequest:
    """Check a user's request for a run of `job`, and convert it for the store or the wire."""
    data = Packed(pack_data(request.data))
    after, at = pack_timing(request.after, request.at, request.timezone)
    return check_request(
        PackedRequest(job, data, handler, after, at, request.key, request.priority, trace)
    )


def check_request(request: PackedRequest) -> PackedRequest:
    """Refuse a request that cannot become a run. Its keys are put in their stored spelling.

    The scheduler calls this on follow-ups too, since a worker may be in another language.
    """
    priority = request.priority
    if priority is not None and (type(priority) is not int or not 0 <= priority <= 255):
        raise InvalidInput(f"priority is {short_repr(priority)}; use a whole number from 0 to 255")
    _check_timing(request.after, request.at)
    request.job = parse_key(request.job, "job")
    if request.key is not None:
        request.key = parse_name(request.key, "key")
    return request


def pack_timing(after: object, at: object, timezone: object) -> tuple[int | None, int | None]:
    """Check `after` and `at`, and return them in microseconds. Only one may be given."""
    due = parse_optional_instant(at, "at", parse_optional_zone(timezone))
    timing = (
        None if after is None else to_micros(parse_duration(after, "after")),
        None if due is None else to_micros(due),
    )
    _check_timing(*timing)
    return timing


def _check_timing(after: int | None, at: int | None) -> None:
    if after is not None and at is not None:
        raise InvalidInput("give after or at, not both")
    if at is not None and at not in _DUE_TIMES:
        raise InvalidInput(
            f"at {from_micros(at).isoformat()} is out of range; use the years 1970 to 2199"
        )
