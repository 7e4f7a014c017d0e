"""A named calendar. An `.ics` file is read here, once, and its events are stored."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from dispatcher.common.errors import InvalidInput, refuse_unknown
from dispatcher.common.keys import parse_name
from dispatcher.common.models import about
from dispatcher.common.values import pack
from dispatcher.definitions.read_file import MEBIBYTE, read_file
from dispatcher.schedules import CALENDAR_FIELDS, Calendar, calendar_from_fields

MAX_ICS_BYTES = 16 * MEBIBYTE


@dataclass(frozen=True, slots=True)
class CalendarDefinition:
    key: str
    calendar: Calendar

    @classmethod
    def parse(cls, name: object, fields: Mapping[str, Any], folder: Path | None) -> Self:
        """Read the fields. A path in `ics` is relative to `folder`, and refused without one."""
        name = parse_name(name, "calendar name")
        with about(f"calendar {name!r}"):
            refuse_unknown(fields, CALENDAR_FIELDS)
            if isinstance(text := fields.get("ics"), str) and _is_content(text):
                fields = {**fields, "ics": text.encode(errors="replace")}
            elif isinstance(path := fields.get("ics"), str | os.PathLike):
                if folder is None:
                    raise InvalidInput("ics cannot name a file here; send the file's content")
                content = read_file(folder / os.fspath(path).strip(), MAX_ICS_BYTES)
                fields = {**fields, "ics": content}
            return cls(name, calendar_from_fields(fields))

    @property
    def packed(self) -> bytes:
        return pack(self.calendar.to_fields())


def _is_content(text: str) -> bool:
    return "\n" in text.strip() or "BEGIN:VCALENDAR" in text[:100].upper()
