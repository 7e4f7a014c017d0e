"""The one validator of requests for runs, whichever way they come."""

from datetime import UTC, datetime
from typing import get_args

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.keys import parse_key, parse_name
from dispatcher.common.models import PRIORITY_LIMITS
from dispatcher.common.times import from_micros, to_micros
from dispatcher.protocol.messages import OnDuplicate, PackedRequest
from dispatcher.protocol.topology import checked_name

PRIORITIES = range(PRIORITY_LIMITS.least, PRIORITY_LIMITS.most + 1)
MAX_MEMBERS = 100_000
MAX_BATCH_BYTES = 256 * 2**20

_DUE_TIMES = range(to_micros(datetime(2200, 1, 1, tzinfo=UTC)))


def check_request(request: PackedRequest) -> PackedRequest:
    """Refuse a request that cannot become a run. Its keys are put in their stored spelling.

    The scheduler calls this on follow-ups too, since a worker may be in another language.
    """
    priority, rule = request.priority, request.on_duplicate
    if priority is not None and (type(priority) is not int or priority not in PRIORITIES):
        raise InvalidInput(
            f"priority is {short_repr(priority)}; "
            f"use a whole number from {PRIORITIES[0]} to {PRIORITIES[-1]}"
        )
    check_timing(request.after, request.at)
    request.job = parse_key(request.job, "job")
    if request.key is not None:
        request.key = parse_name(request.key, "key")
    if request.queue is not None:
        request.queue = checked_name(parse_name(request.queue, "queue"), "queue")
    if rule is not None and rule not in get_args(OnDuplicate):
        hint = did_you_mean(str(rule), get_args(OnDuplicate)) or "; use merge, replace or keep"
        raise InvalidInput(f"on_duplicate is {short_repr(rule)}{hint}")
    if request.unique_for is not None and rule not in (None, "keep"):
        raise InvalidInput(f'unique_for means "keep", but on_duplicate is {rule!r}; remove one')
    if 0 in (request.unique_for, request.expires):
        name = "expires" if request.expires == 0 else "unique_for"
        raise InvalidInput(f"{name} is zero; give a longer time, or leave it out")
    return request


def check_timing(after: int | None, at: int | None) -> None:
    if after is not None and at is not None:
        raise InvalidInput("give after or at, not both")
    if at is not None and at not in _DUE_TIMES:
        raise InvalidInput(
            f"at {from_micros(at).isoformat()} is out of range; use the years 1970 to 2199"
        )


def check_batch_bytes(size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise InvalidInput(
            f"the batch's data is over {MAX_BATCH_BYTES // 2**20} MiB in all; "
            "store large values elsewhere, and pass their ids"
        )


def refuse_key(job: str) -> InvalidInput:
    return InvalidInput(
        f"this run of {job!r} has a key, debounce or unique_for, "
        "so it could be merged into a run outside the batch; remove that"
    )


def refuse_nesting(batch_id: str) -> InvalidInput:
    return InvalidInput(
        f"this run is a member of batch {batch_id}, and batches don't nest; "
        "make the next batch in that one's `then`"
    )
