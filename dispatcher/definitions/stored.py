"""How options are stored, and how a definition from a newer release is read."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import UTC
from functools import cached_property
from typing import Any, Self

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.models import Model
from dispatcher.common.values import pack, unpack
from dispatcher.schedules import Calendar, Schedule, calendar_from_fields


class TooNew(InvalidInput):
    """A stored trigger or calendar has an option or a value that this release doesn't know."""

    # Schedulers of every release find such triggers by this start of their error. Never change it.
    PREFIX = "it needs a newer release of Dispatcher: "

    def __init__(self, reason: str) -> None:
        super().__init__(reason if self.PREFIX in reason else self.PREFIX + reason)


@contextmanager
def reading_stored(subject: str) -> Iterator[None]:
    """What is stored was valid for the release that stored it, so a refusal means it is newer."""
    try:
        yield
    except InvalidInput as error:
        raise TooNew(f"this one cannot read {subject} ({error})") from None


class StoredOptions(Model):
    """Options that are stored without their defaults, which an older release may not know."""

    @cached_property
    def unknown(self) -> tuple[str, ...]:
        """The stored options whose name or value this release doesn't know."""
        return ()

    @cached_property
    def packed(self) -> bytes:
        return pack(self._stated())

    @cached_property
    def packed_in_full(self) -> bytes:
        """The defaults and the unknown options too. This is what is listed and compared."""
        stored = unpack(self.packed)
        return pack(self.to_fields() | {name: stored.get(name) for name in self.unknown})

    @classmethod
    def from_stored(cls, packed: bytes) -> Self:
        fields = unpack(packed)
        unknown: list[str] = []
        try:
            options = cls.parse(fields)
        except InvalidInput:
            options, unknown = cls._understood(fields)
        # These fill the cached properties. Writing the options back then loses nothing.
        vars(options).update(packed=packed, unknown=tuple(unknown))
        return options

    def _stated(self) -> dict[str, Any]:
        return self.to_fields(defaults=False)

    @classmethod
    def _understood(cls, fields: Mapping[str, Any], **kept: Any) -> tuple[Self, list[str]]:
        """Add to `kept` each option that is valid with it. Also return the names of the rest."""
        kept |= cls.valid_with(kept, fields)
        return cls.parse(kept), [name for name in fields if kept.get(name) != fields[name]]

    @classmethod
    def valid_with(cls, kept: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return as many of `fields` as can be added to the options in `kept`."""
        valid: dict[str, Any] = {}
        # An option may need one that comes after it, so each gets a second try.
        for name in (*fields, *fields):
            if name not in valid:
                with suppress(InvalidInput):
                    cls.parse({**kept, **valid, name: fields[name]})
                    valid[name] = fields[name]
        return valid


class UnknownSchedule(Schedule):
    """Stands in for a schedule that is too new, to be listed or written back. It never fires."""

    def __init__(self, packed: bytes) -> None:
        super().__init__(UTC, None, None, None)
        self._fields, self._hash = tuple(unpack(packed).items()), hash(packed)
        self.is_anchored = True

    def first(self, earliest: int) -> None:
        return None

    def last(self, latest: int) -> None:
        return None

    def describe(self) -> str:
        return self._describe()

    def _describe(self) -> str:
        return f"A schedule that needs a newer release: {short_repr(self.to_fields(), 200)}"


def unknown_calendar(packed: bytes) -> Calendar:
    """Return a stand-in for a calendar that is too new, to be listed. It allows no day."""
    every_day = calendar_from_fields({"weekdays": "mon-sun"}).rule
    fields = json.dumps(unpack(packed), default=str)
    return Calendar(fields, None, False, every_day, "times that only a newer release can work out")
