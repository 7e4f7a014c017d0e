"""The schedule file that an importer builds, with notes on what is not carried over exactly."""

import re
import textwrap
import tomllib
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal

import tomli_w

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.keys import DEFAULT_GROUP, MAX_KEY_LENGTH, parse_key
from dispatcher.common.masking import MASK, masked
from dispatcher.common.models import without_none
from dispatcher.definitions.read_file import MEBIBYTE
from dispatcher.definitions.schedule_file import MAX_FILE_BYTES
from dispatcher.definitions.tagged_values import HOLD_VALUES, tagged
from dispatcher.scheduler import Scheduler
from dispatcher.schedules.wording import quantity

Section = Literal["calendars", "jobs", "triggers"]

MAX_ENTRIES = 500_000

_SECTIONS: tuple[Section, ...] = ("calendars", "jobs", "triggers")
# Room is left for the number that tells two alike keys apart.
_LONGEST_KEY = MAX_KEY_LENGTH - 6
_TRIED_AT_ONCE = 2000
_MOST_ALIKE_MESSAGES = 20
# A quotation that is cut short ends in three dots.
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|[^\\])*?(?:\1|\.\.\.(?![^\s;:,]))""")


class NotCarried(Exception):
    """The other scheduler has something with no equivalent here. The message says what to do."""


@dataclass(slots=True, kw_only=True)
class Remarks:
    """What the user must be told about one thing that is imported."""

    #: Where it came from, such as "line 7".
    place: str
    notes: list[str] = field(default_factory=list)
    #: The parts that it is carried over without, such as one value of its data.
    parts_left_out: list[str] = field(default_factory=list)
    left_out_because: str | None = None
    #: Whether it is left out for a mistake in the source, rather than for having no equivalent.
    is_faulty: bool = False

    @contextmanager
    def left_out_if_faulty(self) -> Iterator[None]:
        """Keep one bad entry from stopping the import."""
        try:
            yield
        except (NotCarried, InvalidInput) as reason:
            if not self.left_out_because:
                self.left_out_because = str(reason)
                self.is_faulty = isinstance(reason, InvalidInput)

    @property
    def remarks(self) -> list[str]:
        reasons = filter(None, [self.left_out_because, *self.parts_left_out])
        return [f"LEFT OUT: {each}" for each in reasons] + [f"NOTE: {n}" for n in self.notes]


@dataclass(slots=True)
class Entry(Remarks):
    section: Section
    key: str
    fields: dict[str, Any] = field(default_factory=dict)
    #: The imported file's comments. Unlike notes, they are copied but not printed.
    comments: Sequence[str] = ()

    def to_toml(self) -> str:
        fields = without_none(self.fields)
        fields |= {name: tagged(fields[name]) for name in fields.keys() & HOLD_VALUES}
        return tomli_w.dumps({self.section: {self.key: fields}})


@dataclass(frozen=True, slots=True)
class Imported:
    """A finished import. `text` is the schedule file, and `messages` repeats its notes."""

    text: str
    messages: list[str]
    summary: str
    #: How many entries and parts of entries are left out, and how many of them are faulty.
    left_out: int
    faulty: int


class Draft:
    def __init__(self, title: str, now: datetime) -> None:
        self.now = now
        self.closing_comments: list[str] = []
        #: Values that no remark may quote, though nothing in their text marks them as secret.
        self.secrets: set[str] = set()
        self._title = title
        self._notes: dict[str, None] = {}
        self._entries: list[Entry] = []
        self._unread: list[str] = []
        self._unread_faulty = 0
        self._taken: set[tuple[Section, str]] = set()
        self._repeats: Counter[tuple[Section, str]] = Counter()

    def note(self, text: str) -> None:
        """Add a note about the whole file, unless it is already there."""
        self._notes[text] = None

    def leave_out(self, place: str, reason: str, *, is_faulty: bool = False) -> None:
        """Name something of which no entry can be written."""
        self._unread.append(f"{place}: LEFT OUT: {reason}")
        self._unread_faulty += is_faulty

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
        entry = Entry(section, key, place=place)
        if named and key != unicodedata.normalize("NFC", "/".join(parts)):
            why = "is not a valid key" if key == wanted else "would share a key with another"
            entry.notes.append(f"Renamed, since {short_repr('/'.join(parts))} {why}.")
        self._entries.append(entry)
        return entry

    def finish(self) -> Imported:
        """Try the entries on an empty store, comment out those it refuses, and write the file."""
        tables = [entry.to_toml() for entry in self._entries]
        with Scheduler("memory", "embedded") as scheduler:
            for section in _SECTIONS:
                self._leave_out_dependents()
                carried = [
                    (entry, table)
                    for entry, table in zip(self._entries, tables, strict=True)
                    if entry.section == section and not entry.left_out_because
                ]
                for first in range(0, len(carried), _TRIED_AT_ONCE):
                    _try_out(scheduler, carried[first : first + _TRIED_AT_ONCE])
        text = self._text(tables)
        if len(text.encode()) > MAX_FILE_BYTES:
            raise InvalidInput(
                f"the schedule file would be over {MAX_FILE_BYTES // MEBIBYTE} MiB; "
                "split the source"
            )
        return self._imported(text)

    def _leave_out_dependents(self) -> None:
        missing = {(each.section, each.key) for each in self._entries if each.left_out_because}
        for entry in self._entries if missing else ():
            if entry.section != "triggers" or entry.left_out_because:
                continue
            if ("jobs", entry.fields["job"]) in missing:
                entry.left_out_because = "Its job is left out."
            for name in entry.fields.get("calendars") or ():
                if ("calendars", name) in missing:
                    entry.left_out_because = f"Its calendar {name!r} is left out."

    def _overall_remarks(self) -> list[str]:
        return self._hidden([*(f"NOTE: {note}" for note in self._notes), *self._unread])

    def _hidden(self, remarks: list[str]) -> list[str]:
        if not self.secrets:
            return remarks
        secret_words = {word for secret in self.secrets for word in _word_starts(secret)}

        # A message may quote one word of a value, cut it short, or change its case.
        def hide(quote: re.Match[str]) -> str:
            is_secret = _word_starts(quote[0]) & secret_words
            return MASK if is_secret or any(s in quote[0] for s in self.secrets) else quote[0]

        return [_QUOTED.sub(hide, remark) for remark in remarks]

    def _messages(self) -> Iterator[str]:
        yield from self._overall_remarks()
        seen: Counter[str] = Counter()
        for entry in self._entries:
            for remark in self._hidden(entry.remarks):
                seen[remark] += 1
                if seen[remark] <= _MOST_ALIKE_MESSAGES:
                    yield f"{entry.place}, {entry.section[:-1]} {entry.key!r}: {remark}"
        for remark, count in seen.items():
            if count > _MOST_ALIKE_MESSAGES:
                yield f"{count - _MOST_ALIKE_MESSAGES:,} more, each named in the file: {remark}"

    def _imported(self, text: str) -> Imported:
        carried = [entry for entry in self._entries if not entry.left_out_because]
        counts = Counter(entry.section for entry in carried)
        jobs, triggers = quantity(counts["jobs"], "job"), quantity(counts["triggers"], "trigger")
        left_out = len(self._entries) - len(carried) + len(self._unread)
        left_out += sum(len(entry.parts_left_out) for entry in carried)
        faulty = self._unread_faulty + sum(entry.is_faulty for entry in self._entries)
        summary = f"Imported {jobs} and {triggers}; {left_out} left out."
        messages = [_printable(masked(message)) for message in self._messages()]
        return Imported(text, messages, summary, left_out, faulty)

    def _text(self, tables: list[str]) -> str:
        blocks = ["".join(map(_paragraph, [self._title, *self._overall_remarks()]))]
        for entry, table in zip(self._entries, tables, strict=True):
            if entry.left_out_because:
                table = _commented(table.rstrip("\n").split("\n"))
            remarks = "".join(map(_paragraph, self._hidden(entry.remarks)))
            blocks.append(_commented(entry.comments) + remarks + table)
        return "\n".join(filter(None, [*blocks, _commented(self.closing_comments)]))


def catch_up(trigger: Entry) -> None:
    """Keep the fires between the old scheduler's stop and `apply`, for a `start` that is owed."""
    if "start" in trigger.fields and not trigger.fields.get("paused"):
        trigger.fields["catch_up"] = True


def _try_out(scheduler: Scheduler, entries: Sequence[tuple[Entry, str]]) -> None:
    """Apply the entries, halving a batch that fails until each bad entry is alone."""
    try:
        scheduler.apply(tomllib.loads("".join(table for _, table in entries)))
    except InvalidInput as error:
        if len(entries) == 1:
            entries[0][0].left_out_because = str(error)
        else:
            _try_out(scheduler, entries[: len(entries) // 2])
            _try_out(scheduler, entries[len(entries) // 2 :])


def _word_starts(text: str) -> set[str]:
    return {word[:8] for word in re.findall(r"\w+", text.casefold())}


def _key_part(text: str) -> str:
    kept = "".join(char if char.isprintable() and char not in "/*" else "-" for char in text)
    return kept.strip() or "unnamed"


def _printable(text: str) -> str:
    """Escape characters that could end a comment early or control a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


@lru_cache(maxsize=256)
def _paragraph(remark: str) -> str:
    wrapper = textwrap.TextWrapper(
        98, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
    )
    return _commented(wrapper.wrap(masked(remark)))


def _commented(lines: Iterable[str]) -> str:
    return "".join(f"# {_printable(line.expandtabs())}".rstrip() + "\n" for line in lines)
