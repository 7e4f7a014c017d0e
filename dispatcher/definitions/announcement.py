"""What a worker announces of its handlers, and what the store keeps of each one's declaration."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from dispatcher.common.keys import parse_key
from dispatcher.common.values import EMPTY_MAP, pack, unpack

# A declared trigger's source is this, followed by its handler's name.
DECLARED_BY = "@handler "


def declarer_of(source: str | None) -> str | None:
    """Return the handler that declares the trigger with this source, if one does."""
    return source.removeprefix(DECLARED_BY) if source and source.startswith(DECLARED_BY) else None


def digest_of(packed: bytes) -> str:
    return hashlib.blake2b(packed, digest_size=16).hexdigest()


def _with_checked_key(trigger: Mapping[str, Any]) -> dict[str, Any]:
    return {**trigger, "key": parse_key(trigger["key"])} if "key" in trigger else dict(trigger)


class Declared(NamedTuple):
    """One handler's declaration. Its values are unchecked, as they may be a newer release's."""

    module: str
    options: Mapping[str, Any] = {}
    triggers: tuple[Mapping[str, Any], ...] = ()
    # Whether it has a job before anything is enqueued.
    makes_job: bool = False
    # The module no longer has the handler.
    is_retired: bool = False

    def to_fields(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value}

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "Declared":
        return cls(
            str(fields["module"]),
            dict(fields.get("options", {})),
            tuple(map(_with_checked_key, fields.get("triggers", ()))),
            bool(fields.get("makes_job")),
            bool(fields.get("is_retired")),
        )


@dataclass(frozen=True, slots=True)
class Announcement:
    handlers: Mapping[str, Declared]
    # These include the modules that have no handler, since one's last may have been deleted.
    modules: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()

    @property
    def packed(self) -> bytes:
        handlers = {name: each.to_fields() for name, each in sorted(self.handlers.items())}
        return pack(
            {"handlers": handlers, "modules": sorted(self.modules), "queues": sorted(self.queues)}
        )

    def names_in(self, module: str) -> set[str]:
        return {name for name, each in self.handlers.items() if each.module == module}


@lru_cache(maxsize=64)
def read_announcement(packed: bytes) -> Announcement:
    """Read an announcement. One that is malformed declares nothing and retires nothing."""
    try:
        fields = unpack(packed)
        return Announcement(
            {
                name: Declared.from_fields(each)
                for name, each in fields["handlers"].items()
                if isinstance(name, str) and name.isprintable() and len(name) <= 200
            },
            frozenset(fields.get("modules", ())),
            frozenset(fields.get("queues", ())),
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return Announcement({})


class DeclarationRow(NamedTuple):
    """The declaration that stands for one handler."""

    key: str
    # These are the options that could be used, and the fields of each trigger, by its key.
    options: bytes = EMPTY_MAP
    triggers: bytes = EMPTY_MAP
    # This is what was announced, and the digest of the announcement. Without them, the row gives
    # way to any worker.
    announced: bytes | None = None
    origin: str | None = None
    # This says why a part of it could not be applied.
    problem: str | None = None

    @property
    def declared(self) -> Declared | None:
        return None if self.announced is None else Declared.from_fields(unpack(self.announced))
