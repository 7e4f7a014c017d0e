"""The schedule file, and the set of definitions that it or one API call holds."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time
from itertools import chain, starmap
from pathlib import Path
from typing import Any, Self

from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.keys import parse_name
from dispatcher.common.models import about
from dispatcher.common.values import MAX_NESTING
from dispatcher.definitions.announcement import DeclarationRow
from dispatcher.definitions.calendar import CalendarDefinition
from dispatcher.definitions.feed import FeedDefinition
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.limit import LimitDefinition
from dispatcher.definitions.queue import QueueDefinition
from dispatcher.definitions.read_file import MEBIBYTE, read_file, refuse_long_keys
from dispatcher.definitions.tagged_values import HOLD_VALUES, untagged
from dispatcher.definitions.trigger import TriggerDefinition
from dispatcher.formats.delays import delay_job

MAX_FILE_BYTES = 256 * MEBIBYTE

_SECTIONS = ("calendars", "jobs", "triggers", "delays", "queues", "limits", "feeds")


@dataclass(frozen=True, slots=True)
class Definitions:
    """Definitions that are applied together. `--prune` removes others with the same `source`."""

    calendars: Sequence[CalendarDefinition] = ()
    jobs: Sequence[JobDefinition] = ()
    triggers: Sequence[TriggerDefinition] = ()
    queues: Sequence[QueueDefinition] = ()
    limits: Sequence[LimitDefinition] = ()
    feeds: Sequence[FeedDefinition] = ()
    source: str | None = None
    declarations: Sequence[DeclarationRow] = ()
    # An export of several sources has the owner of each kind and key. It counts for what is added.
    owners: Mapping[tuple[str, str], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for kind, keys in self.keys().items():
            for key, count in Counter(keys).items():
                if count > 1:
                    raise InvalidInput(f"{kind} {key!r} is defined in two spellings; remove one")

    def keys(self) -> dict[str, list[str]]:
        return {
            "calendar": [each.key for each in self.calendars],
            "job": [each.key for each in self.jobs],
            "trigger": [each.key for each in self.triggers],
            "queue": [each.key for each in self.queues],
            "limit": [each.key for each in self.limits],
            "feed": [each.key for each in self.feeds],
        }

    @classmethod
    def given(cls, file: str | os.PathLike[str] | Mapping[str, Any] | Self) -> Self:
        if isinstance(file, cls):
            return file
        if not isinstance(file, Mapping | str | os.PathLike):
            raise InvalidInput(f"the schedule file is {short_repr(file)}; give its path, or a dict")
        return cls.parse(file) if isinstance(file, Mapping) else cls.read(file)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        import tomllib  # A process that only enqueues reads no file.

        file = Path(path)
        content = read_file(file, MAX_FILE_BYTES)
        with about(os.fspath(path)):
            try:
                text = content.decode("utf-8-sig")
            except UnicodeDecodeError as error:
                line = content.count(b"\n", 0, error.start) + 1
                raise InvalidInput(f"line {line} is not UTF-8; save the file as UTF-8") from None
            refuse_long_keys(text)
            try:
                document = tomllib.loads(text)
            except RecursionError:
                raise InvalidInput("values are nested too deeply; flatten them") from None
            except ValueError as error:
                raise InvalidInput(
                    f"not valid TOML: {error}; {_toml_hint(error, content)}"
                ) from None
            return cls.parse(document, file.parent, os.path.abspath(file))

    @classmethod
    def parse(
        cls, document: Mapping[str, Any], folder: Path | None = None, source: str | None = None
    ) -> Self:
        """Read a file's content, already decoded."""
        refuse_unknown(document, (*_SECTIONS, "source", "owners"), "section")
        calendars, jobs, triggers, delays, queues, limits, feeds = (
            _entries(document, name) for name in _SECTIONS
        )
        return cls(
            [CalendarDefinition.parse(name, fields, folder) for name, fields in calendars],
            list(JobDefinition.parse_all(chain(jobs, starmap(delay_job, delays)))),
            list(TriggerDefinition.parse_all(triggers)),
            [QueueDefinition.parse(name, fields) for name, fields in queues],
            [LimitDefinition.parse(name, fields) for name, fields in limits],
            [FeedDefinition.parse(name, fields) for name, fields in feeds],
            parse_name(document["source"], "source") if "source" in document else source,
            owners=dict(_owners(document)),
        )


def _owners(document: Mapping[str, Any]) -> Iterator[tuple[tuple[str, str], str]]:
    if "owners" in document and "source" in document:
        raise InvalidInput("the file has both source and owners; remove one")
    for source, sections in _entries(document, "owners"):
        name = parse_name(source, "source")
        refuse_unknown(sections, set(_SECTIONS) - {"delays"}, "section")
        for section, keys in sections.items():
            if not isinstance(keys, list) or not all(isinstance(key, str) for key in keys):
                raise InvalidInput(
                    f"the {section} of the owner {name!r} are {short_repr(keys)}; list their keys"
                )
            yield from (((section.removesuffix("s"), key), name) for key in keys)


def _toml_hint(error: ValueError, content: bytes) -> str:
    if place := re.search(r"at line (\d+), column (\d+)", str(error)):
        line = content.decode("utf-8-sig").split("\n")[int(place[1]) - 1]
        found = line[int(place[2]) - 1 :][:1]
        if found and not found.isascii() and not found.isprintable():
            return f"an invisible character, U+{ord(found):04X}, stands there; retype the line"
        if found == "\r":
            return "its lines end in CR alone; save the file with LF or CRLF"
        if line.startswith("```"):
            return "that is Markdown's fence; remove the lines with ```"
    if "table declaration" in str(error):
        return 'a key with "/", a space or an accent needs quotes, as in [jobs."ops/dump"]'
    if "Invalid value" in str(error) or "Expected newline" in str(error):
        return 'text needs straight quotes, as in every = "30s", and dates read 2027-01-31'
    return "mend that line"


def _entries(document: Mapping[str, Any], section: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    entries = document.get(section, {})
    if not isinstance(entries, Mapping):
        raise InvalidInput(f'{section} is not a table; start each entry with [{section}."NAME"]')
    for key, fields in entries.items():
        if not isinstance(fields, Mapping):
            raise InvalidInput(
                f"{short_repr(key)} stands directly under [{section}]; "
                f'put it under [{section}."NAME"]'
            )
        if len(fields) == 1 and not {"data", "publish"} & fields.keys():
            [(inner, value)] = fields.items()
            if isinstance(value, Mapping):
                raise InvalidInput(
                    f"TOML splits the key {short_repr(f'{key}.{inner}')} at its dot; "
                    f'put it in quotes, as in [{section}."a.b"]'
                )
        if values := {name: untagged(fields[name]) for name in HOLD_VALUES if name in fields}:
            if "data" in values:
                values["data"] = _dates_as_text(values["data"])
            fields = {**fields, **values}
        yield key, fields


def _dates_as_text(value: Any, depth: int = 0) -> Any:
    """msgpack has no dates or local times. A worker converts this text by annotation."""
    if isinstance(value, date | time) and not (isinstance(value, datetime) and value.tzinfo):
        return value.isoformat()
    if isinstance(value, dict) and depth < MAX_NESTING:
        return {key: _dates_as_text(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list) and depth < MAX_NESTING:
        return [_dates_as_text(item, depth + 1) for item in value]
    return value
