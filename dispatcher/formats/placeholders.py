"""Fills placeholders such as `{run_id}`. They work only in text that a definition holds.

A run's `filling` has what is known only when the run is made: `as_given`, the fields of its data
that a caller gave, and `offset`, the seconds by which its trigger's zone is ahead of UTC.
"""

import re
from datetime import timedelta, timezone, tzinfo
from functools import lru_cache
from typing import Any

from dispatcher.common.times import from_micros
from dispatcher.common.values import pack, unpack
from dispatcher.common.zones import parse_zone
from dispatcher.formats.plain_json import fit_for_json, rfc3339, to_json

# Each placeholder has the most characters that it can be known to take.
_LONGEST = {
    "run_id": 36,
    "scheduled_for": len("2027-01-01T09:00:00.000001Z"),
    "local_scheduled_for": len("2027-01-01T09:00:00.000001+01:00"),
    "local_date": 10,
    "local_time": 8,
    "previous.run_id": 36,
    **{f"previous.{name}": 0 for name in ("job", "data", "result", "error", "batch")},
}
_NAMES = "|".join(map(re.escape, _LONGEST))
# The first group is a placeholder in doubled braces, which stands for itself.
PLACEHOLDER = re.compile(rf"\{{(\{{(?:{_NAMES})\}})\}}|\{{({_NAMES})\}}")
_IN_TEXT = re.compile(rf"\{{(?:{_NAMES})\}}")
_IN_BYTES = re.compile(_IN_TEXT.pattern.encode())


def at_its_longest(text: str) -> str:
    return PLACEHOLDER.sub(lambda match: match[1] or "x" * _LONGEST[match[2]], text)


def escaped(value: Any) -> Any:
    """Return what a definition must hold for its messages to have exactly this value."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return _IN_TEXT.sub(r"{\g<0>}", value) if isinstance(value, str) else value


def may_have_placeholder(packed: bytes) -> bool:
    return _IN_BYTES.search(packed) is not None


def filling_for_call(data: bytes) -> bytes | None:
    """Nothing is stored unless the caller's data has text that would pass for a placeholder."""
    return pack({"as_given": list(unpack(data))}) if may_have_placeholder(data) else None


@lru_cache(maxsize=256)
def filling_for_fire(instant: int, zone: tzinfo) -> bytes | None:
    offset = from_micros(instant).astimezone(zone).utcoffset()
    return pack({"offset": int(offset.total_seconds())}) if offset else None


class Filler:
    def __init__(
        self,
        run_id: str,
        scheduled_for: int,
        previous: bytes | None,
        filling: bytes | None,
        zone: str | None,
    ) -> None:
        known = unpack(filling) if filling else {}
        self.as_given: frozenset[str] = frozenset(known.get("as_given", ()))
        self._run_id, self._scheduled_for, self._previous = run_id, scheduled_for, previous
        self._zone, self._offset = zone, known.get("offset", 0)

    def data(self, data: dict[str, Any]) -> dict[str, Any]:
        return {k: item if k in self.as_given else self.value(item) for k, item in data.items()}

    def value(self, value: Any) -> Any:
        """A text that is just one placeholder becomes its value, which may be a map or null."""
        if isinstance(value, str):
            if "{" not in value:
                return value
            whole = PLACEHOLDER.fullmatch(value)
            return self._find(whole[2]) if whole and whole[2] else self.text(value)
        if isinstance(value, dict):
            return {key: self.value(item) for key, item in value.items()}
        return list(map(self.value, value)) if isinstance(value, list) else value

    def text(self, text: str) -> str:
        return PLACEHOLDER.sub(lambda match: match[1] or _as_text(self._find(match[2])), text)

    def _find(self, name: str) -> Any:
        if name == "run_id":
            return self._run_id
        if name == "scheduled_for":
            return rfc3339(from_micros(self._scheduled_for))
        if name.startswith("previous."):
            previous = unpack(self._previous) if self._previous else {}
            return fit_for_json(previous.get(name.removeprefix("previous.")))
        zone = parse_zone(self._zone) if self._zone else timezone(timedelta(seconds=self._offset))
        local = from_micros(self._scheduled_for).astimezone(zone).isoformat()
        return {"local_date": local[:10], "local_time": local[11:19]}.get(name, local)


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else to_json(value).decode()
