"""A named calendar. An `.ics` file is read here, once, and its events are stored."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from consumers.errors import InvalidInput
from consumers.protocol.values import pack
from dispatcher.definitions.keys import parse_name
from dispatcher.schedules import CALENDAR_FIELDS, Calendar, calendar_from_fields
from dispatcher.validation import about, refuse_unknown

MEBIBYTE = 1024 * 1024
MAX_ICS_BYTES = 16 * MEBIBYTE


def read_bounded(path: Path, limit: int) -> bytes:
    """Read a user's file, refusing one over `limit` without reading it all."""
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise InvalidInput(f"cannot read {str(path)!r}: {error.strerror}; check the path") from None
    if len(content) > limit:
        raise InvalidInput(f"{str(path)!r} is over the limit of {limit // MEBIBYTE} MiB; split it")
    return content


@dataclass(frozen=True, slots=True)
class CalendarDefinition:
    key: str
    calendar: Calendar

    @classmethod
    def parse(cls, name: object, fields: Mapping[str, Any], folder: Path | None) -> Self:
        """Read the fields. A path in `ics` starts at `folder`; with none, paths are refused."""
        name = parse_name(name, "calendar name")
        with about(f"calendar {name!r}"):
            refuse_unknown(fields, CALENDAR_FIELDS)
            if isinstance(path := fields.get("ics"), str | os.PathLike):
                if folder is None:
                    raise InvalidInput("ics cannot name a file here; send the file's content")
                content = read_bounded(folder / os.fspath(path).strip(), MAX_ICS_BYTES)
                fields = {**fields, "ics": content}
            return cls(name, calendar_from_fields(fields))

    @property
    def packed(self) -> bytes:
        return pack(self.calendar.to_fields())
