"""Reads the follow-ups in a consumer's JSON reply."""

from contextlib import suppress
from typing import Any, NamedTuple

from dispatcher.common.data import pack_data
from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.instants import parse_argument
from dispatcher.common.keys import parse_key, parse_run_key
from dispatcher.common.masking import masked_text
from dispatcher.common.models import about, without_none
from dispatcher.common.times import parse_duration, to_micros
from dispatcher.common.zones import parse_optional_zone
from dispatcher.protocol.fields import MAX_FOLLOW_UP_MEMBERS, MAX_FOLLOW_UPS, MAX_META_BYTES
from dispatcher.protocol.messages import FollowUp, Packed, PackedBatch, PackedRequest

_DURATIONS = ("after", "unique_for", "expires")
# `check_request` checks these.
_AS_GIVEN = ("priority", "on_duplicate", "queue")


class Refused(NamedTuple):
    job: str | None
    reason: str


def read_follow_ups(entries: object) -> tuple[list[FollowUp], list[Refused]]:
    """Read each entry alone, so that a bad one does not affect its neighbours."""
    found: list[FollowUp] = []
    refused = []
    try:
        entries = _list(entries, "follow_ups", MAX_FOLLOW_UPS)
    except InvalidInput as error:
        return [], [Refused(None, str(error))]
    for entry in entries:
        try:
            is_batch = isinstance(entry, dict) and "members" in entry
            found.append(_batch(entry) if is_batch else _request(entry))
        except InvalidInput as error:
            refused.append(Refused(_job_of(entry), masked_text(str(error), 1000)))
    return found, refused


def _list(value: object, name: str, limit: int) -> list[Any]:
    if not isinstance(value, list) or len(value) > limit:
        raise InvalidInput(f"{name} is {short_repr(value)}; send a list of up to {limit:,}")
    return value


def _job_of(entry: Any) -> str | None:
    with suppress(InvalidInput, TypeError, KeyError):
        return parse_key(entry["job"])
    return None


def _batch(entry: dict[str, Any]) -> PackedBatch:
    refuse_unknown(entry, ("members", "then"))
    members, then = _list(entry["members"], "members", MAX_FOLLOW_UP_MEMBERS), entry.get("then")
    with about("a batch"):
        return PackedBatch(list(map(_request, members)), None if then is None else _request(then))


def _request(entry: object) -> PackedRequest:
    if not isinstance(entry, dict):
        raise InvalidInput(f'it is {short_repr(entry)}; send an object such as {{"job": "KEY"}}')
    given = without_none(entry)
    refuse_unknown(given, ("job", "data", "at", "timezone", "key", "meta", *_DURATIONS, *_AS_GIVEN))
    request = PackedRequest(
        parse_key(given.get("job"), "job"), Packed(pack_data(given.get("data")))
    )
    for name, value in given.items():
        if name in _DURATIONS:
            setattr(request, name, to_micros(parse_duration(value, name)))
        elif name in _AS_GIVEN:
            setattr(request, name, value)
    zone = parse_optional_zone(given.get("timezone"))
    if "at" in given:
        request.at = to_micros(parse_argument(given["at"], "at", zone))
    if "key" in given:
        request.key = parse_run_key(given["key"])
    if "meta" in given:
        with about("meta"):
            request.meta = Packed(pack_data(given["meta"]))
        if len(request.meta) > MAX_META_BYTES:
            raise InvalidInput("meta is over the limit of 16 KiB; use data")
    return request
