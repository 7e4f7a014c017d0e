"""The schedule file that an importer builds, with notes on what is not carried over exactly."""

import re
import textwrap
import tomllib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

import tomli_w

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.keys import DEFAULT_GROUP, MAX_KEY_LENGTH, parse_key
from dispatcher.common.models import without_none
from dispatcher.scheduler import Scheduler
from dispatcher.schedules.wording import quantity

Section = Literal["calendars", "jobs", "triggers"]

MAX_ENTRIES = 20_000

_SECTIONS: tuple[Section, ...] = ("calendars", "jobs", "triggers")
# Room is left for the number that tells two alike keys apart.
_LONGEST_KEY = MAX_KEY_LENGTH - 6


class NotCarried(Exception):
    """The other scheduler has something with no equivalent here. The message says what to do."""


@dataclass(slots=True)
class Entry:
    section: Section
    key: str
    #: Where it came from, such as "line 7".
    place: str
    fields: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: The imported file's comments. Unlike notes, they are copied but not printed.
    comments: list[str] = field(default_factory=list)
    left_out_because: str | None = None

    @property
    def remarks(self) -> list[str]:
        reason = [f"LEFT OUT: {self.left_out_because}"] if self.left_out_because else []
        return reason + [f"NOTE: {note}" for note in self.notes]

    def to_toml(self) -> str:
        return tomli_w.dumps({self.section: {self.key: without_none(self.fields)}})


@dataclass(frozen=True, slots=True)
class Imported:
    """A finished import. `text` is the schedule file, and `messages` repeats its notes."""

    text: str
    messages: list[str]
    summary: str


class Draft:
    def __init__(self, title: str, now: datetime) -> None:
        self.now = now
        self.closing_comments: list[str] = []
        self._title = title
        self._notes: dict[str, None] = {}
        self._entries: list[Entry] = []
        self._taken: set[tuple[Section, str]] = set()
        self._repeats: Counter[tuple[Section, str]] = Counter()

    def note(self, text: str) -> None:
        """Add a note about the whole file, unless it is already there."""
        self._notes[text] = None

    def add(
        self, section: Section, group: str | None, name: str, place: str, *, named: bool = True
    ) -> Entry:
        """Start an entry under a free, valid key. If the user `named` it, note any renaming."""
        if len(self._entries) >= MAX_ENTRIES:
            raise InvalidInput(f"{place}: over {MAX_ENTRIES:,} jobs and triggers; split the source")
        parts = [name] if group in (None, DEFAULT_GROUP) else [str(group), name]
        valid = [_key_part(part)[: _LONGEST_KEY // len(parts) - 1] for part in parts]
        key = wanted = parse_key(re.sub("^tag:", "tag-", "/".join(valid)))
        while (section, key) in self._taken:
            self._repeats[section, wanted] += 1
            key = f"{wanted}-{self._repeats[section, wanted] + 1}"
        self._taken.add((section, key))
        entry = Entry(section, key, place)
        if named and key != "/".join(parts):
            why = "is not a valid key" if key == wanted else "would share a key with another"
            entry.notes.append(f"Renamed, since {short_repr('/'.join(parts))} {why}.")
        self._entries.append(entry)
        return entry

    def finish(self) -> Imported:
        """Try the entries on an empty store, comment out those it refuses, and write the file."""
        with Scheduler("memory", "embedded") as scheduler:
            for section in _SECTIONS:
                _try_out(scheduler, [each for each in self._carried() if each.section == section])
            text = self._text()
            scheduler.apply(tomllib.loads(text))
        messages = [f"NOTE: {note}" for note in self._notes] + [
            f"{entry.place}, {entry.section[:-1]} {entry.key!r}: {remark}"
            for entry in self._entries
            for remark in entry.remarks
        ]
        return Imported(text, list(map(_printable, messages)), self._summary())

    def _carried(self) -> list[Entry]:
        return [entry for entry in self._entries if not entry.left_out_because]

    def _summary(self) -> str:
        counts = Counter(entry.section for entry in self._carried())
        jobs, triggers = quantity(counts["jobs"], "job"), quantity(counts["triggers"], "trigger")
        return f"Imported {jobs} and {triggers}; {len(self._entries) - counts.total()} left out."

    def _text(self) -> str:
        blocks = [_commented(_wrapped([self._title, *(f"NOTE: {n}" for n in self._notes)]))]
        for entry in self._entries:
            table = entry.to_toml()
            if entry.left_out_because:
                table = _commented(table.rstrip("\n").split("\n"))
            blocks.append(_commented([*entry.comments, *_wrapped(entry.remarks)]) + table)
        return "\n".join(filter(None, [*blocks, _commented(self.closing_comments)]))


def _try_out(scheduler: Scheduler, entries: Sequence[Entry]) -> None:
    """Apply the entries, halving a batch that fails until each bad entry is alone."""
    try:
        scheduler.apply(tomllib.loads("".join(entry.to_toml() for entry in entries)))
    except InvalidInput as error:
        if len(entries) == 1:
            entries[0].left_out_because = str(error)
        else:
            _try_out(scheduler, entries[: len(entries) // 2])
            _try_out(scheduler, entries[len(entries) // 2 :])


def _key_part(text: str) -> str:
    kept = "".join(char if char.isprintable() and char not in "/*" else "-" for char in text)
    return kept.strip() or "unnamed"


def _printable(text: str) -> str:
    """Escape characters that could end a comment early or control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def _wrapped(paragraphs: Iterable[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        98, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return [line for paragraph in paragraphs for line in wrapper.wrap(paragraph)]


def _commented(lines: Iterable[str]) -> str:
    return "".join(f"# {_printable(line.expandtabs())}".rstrip() + "\n" for line in lines)
