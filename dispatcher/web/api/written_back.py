"""Reads the body of a PUT that came from a GET, where secrets are masked and bytes are text."""

import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from dispatcher.common.errors import InvalidInput, refuse_unknown
from dispatcher.common.keys import parse_key
from dispatcher.common.masking import MASK, masked, with_flags
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.trigger import listed_schedule
from dispatcher.operations.as_json import to_plain
from dispatcher.operations.feeds import FeedRecord
from dispatcher.operations.records import CalendarRecord, JobRecord, TriggerRecord
from dispatcher.operations.shared_limits import LimitRecord
from dispatcher.store import triggers
from dispatcher.store.store import Store

# For each section of the schedule file: its record, a field that only the record has, and the
# record's fields that define it. The others only report, and are ignored.
_RECORDS: dict[str, tuple[Any, str, tuple[str, ...]]] = {
    "jobs": (JobRecord, "options", ("handler", "options", "data")),
    "triggers": (TriggerRecord, "schedule", ("jobs", "schedule", "options", "data")),
    "calendars": (CalendarRecord, "calendar", ("calendar",)),
    "limits": (LimitRecord, "name", ("max_concurrent", "rate_limit")),
    "feeds": (FeedRecord, "name", ("job", "max_backlog", "description")),
}


def file_fields(section: str, body: dict[str, Any], stored: Any) -> dict[str, Any] | None:
    """Return the body as a schedule file's fields, or None if it is `stored`, as GET shows that.

    `stored` is the record that has the key now, if there is one.
    """
    record, mark, defining = _RECORDS[section]
    before = {name: _fields(getattr(stored, name)) for name in defining} if stored else {}
    if mark not in body:
        return dict(_restored(body, before.get("options", {}) | before))
    refuse_unknown(body, record.__dataclass_fields__, "field")
    sent = {name: _restored(body[name], before.get(name)) for name in defining if name in body}
    if stored and _text(sent) == _text(before):
        return None
    fields: dict[str, Any] = {}
    for name in ("calendar", "schedule", "options"):
        if not isinstance(part := sent.pop(name, {}), dict):
            raise InvalidInput(f"{name} is not an object; send it as GET shows it")
        fields |= _stated(part, stored) if section == "jobs" and stored else part
    if "jobs" in sent:
        sent["job"] = sent.pop("jobs")
    if "handler" in fields and sent.get("handler") == before.get("handler"):
        # A record shows the handler twice, and it may have been edited among the options.
        sent.pop("handler", None)
    return fields | {name: value for name, value in sent.items() if value is not None}


def without_anchor(store: Store, key: str, fields: dict[str, Any]) -> dict[str, Any]:
    """A record shows the start that a trigger was given when it stated none. Leave that out."""
    with store.read() as tx:
        rows = triggers.get(tx, [parse_key(key, "trigger")])
    for row in rows:
        shown, stated = (listed_schedule(each).to_fields() for each in (row.anchored, row.schedule))
        return {k: v for k, v in fields.items() if k in stated or k not in shown or v != shown[k]}
    return fields


def _fields(value: Any) -> Any:
    return value.to_fields() if hasattr(value, "to_fields") else value


def _stated(options: dict[str, Any], job: JobRecord) -> dict[str, Any]:
    """Leave out what was not edited and is a default or the decorator's, so it stays that way."""
    defaults = JobOptions.parse({"handler": "any"}).to_fields() | {"handler": None}

    def is_inherited(name: str, value: Any) -> bool:
        origin = job.origins.get(name)
        is_default = origin is None and _text(value) == _text(defaults.get(name))
        return value == job.options.get(name) and (origin == "decorator" or is_default)

    return {name: value for name, value in options.items() if not is_inherited(name, value)}


def _text(value: Any) -> str:
    return json.dumps(to_plain(value), sort_keys=True)


def _restored(sent: Any, stored: Any) -> Any:
    """Put the stored value back wherever `sent` has just what was shown of it."""
    if isinstance(sent, dict) and isinstance(stored, Mapping):
        return {
            key: _restored_field(key, item, stored[key]) if key in stored else item
            for key, item in sent.items()
        }
    if isinstance(sent, list) and isinstance(stored, list | tuple):
        return _restored_list(sent, list(stored))
    is_same = isinstance(sent, bool) == isinstance(stored, bool) and sent == _shown(stored)
    return stored if is_same else sent


def _restored_field(key: str, sent: Any, stored: Any) -> Any:
    is_mask = sent == MASK == masked({key: stored})[key]
    return stored if is_mask else _restored(sent, stored)


def _restored_list(sent: list[Any], stored: list[Any]) -> list[Any]:
    """Items are matched by content, so that one that has moved never gets another's secret."""
    places: defaultdict[str, list[int]] = defaultdict(list)
    for place, content in reversed(list(enumerate(_contents(_shown(stored))))):
        places[content].append(place)
    found = [each.pop() if (each := places[content]) else None for content in _contents(sent)]
    items = [item if at is None else stored[at] for item, at in zip(sent, found, strict=True)]
    left = [place for each in places.values() for place in each]
    if found.count(None) == len(left) == 1:
        edited = found.index(None)
        items[edited] = _restored(sent[edited], stored[left[0]])
    return items


def _contents(items: list[Any]) -> list[str]:
    """Masks all look alike, so each is known by the flag before it."""
    return [_text([flag if item == MASK else "", item]) for flag, item in with_flags(items)]


def _shown(value: Any) -> Any:
    return masked(to_plain(value))
