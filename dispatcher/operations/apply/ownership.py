"""A named source owns its keys. No other file changes them, unless it is told to take them over."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.announcement import declarer_of
from dispatcher.store.triggers import TriggerRow

_MOST_NAMED = 5


@lru_cache(maxsize=1024)
def is_named(source: str | None) -> bool:
    """A file that gives no `source` is known by its absolute path, which may differ each time."""
    if source is None or declarer_of(source):
        return False
    return not (PurePosixPath(source).is_absolute() or PureWindowsPath(source).is_absolute())


class Ownership:
    def __init__(self, source: str | None, take_over: bool) -> None:
        self._source, self._take_over = source, take_over
        # This has the owner of each definition that the source takes from another.
        self.taken: dict[tuple[str, str], str] = {}

    def source_for(self, kind: str, key: str, stored: str | None, is_changed: bool) -> str | None:
        """Return the source that a stored definition has once this one has stated it."""
        if self._source in (None, stored):
            return None if declarer_of(stored) else stored
        if stored is not None and is_named(stored):
            # A file with no name, such as an export, may repeat what others own.
            if not (is_changed or self._take_over or is_named(self._source)):
                return stored
            self.taken[kind, key] = stored
        return self._source

    def check(self) -> None:
        if self._take_over or not self.taken:
            return
        raise InvalidInput(
            f"{_listed(self.taken)}; nothing was changed. Use keys of your own, or pass "
            f"--take-over (take_over in Python and HTTP) to make {self._source!r} the owner"
        )


def refuse_others_triggers(removed_jobs: Mapping[str, Any], rows: Iterable[TriggerRow]) -> None:
    """A job takes with it only the triggers of its own source, and those that nobody owns."""
    others = {
        ("trigger", row.key): row.source
        for row in rows
        if row.source and is_named(row.source)
        for job in row.job_keys
        if job in removed_jobs and removed_jobs[job].source != row.source
    }
    if others:
        raise InvalidInput(
            f"that would remove or edit triggers of another source: {_listed(others)}; nothing "
            "was changed. Have their owner change them first, or pass --take-over "
            "(take_over in Python and HTTP)"
        )


def _listed(owners: Mapping[tuple[str, str], str]) -> str:
    named = [
        f"{kind} {key!r} belongs to the source {owner!r}"
        for (kind, key), owner in list(owners.items())[:_MOST_NAMED]
    ]
    if more := len(owners) - len(named):
        named.append(f"and {more:,} more belong to other sources")
    return ", ".join(named)
