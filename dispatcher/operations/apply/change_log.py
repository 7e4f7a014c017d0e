"""Logs changes with what they replaced, and finds those that were made outside a file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from dispatcher.common.chunks import chunks
from dispatcher.common.times import from_micros
from dispatcher.common.values import pack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.apply.outcome import Change, OutsideChange
from dispatcher.operations.apply.stored_fields import stored_fields
from dispatcher.store import logged_changes
from dispatcher.store.logged_changes import LogEntry

# An entry's detail ends in this if a file's definition was changed by anything but that file.
_OUTSIDE = "outside its file"


def log_changes(comparison: Comparison) -> None:
    """Call this before writing, while the store still has what is removed."""
    tx = comparison.tx
    for changes in chunks(comparison.changes):
        removed, keys = {}, defaultdict(list)
        for change in changes:
            if change.action == "removed":
                keys[change.kind].append(change.key)
        for kind in keys:
            removed[kind] = stored_fields(tx, kind, keys[kind])
        entries = []
        for change in changes:
            old = {name: before for name, (before, _) in change.differences.items()}
            owner = comparison.former_sources.get((change.kind, change.key))
            if change.action == "removed":
                owner, old = removed[change.kind][change.key]
            is_outside = owner not in (None, comparison.source) and not declarer_of(owner)
            # The detail reaches listeners and logs, so it has no values, which may be secrets.
            parts = [", ".join(change.differences), _OUTSIDE * is_outside]
            detail, packed = "; ".join(filter(None, parts)) or None, pack(old) if old else None
            entries.append(LogEntry(change.kind, change.key, change.action, detail, packed))
        logged_changes.log(tx, entries)


def with_outside_changes(comparison: Comparison, changes: Sequence[Change]) -> Iterator[Change]:
    """Say of each change which edits it would undo, of those that its file did not make."""
    # A rename by hand is logged under the key that it gave, which this change takes away.
    stored_keys = {("job", new): old for old, new in comparison.renames.moves.items()}
    stored_keys |= {("trigger", new): old for new, old in comparison.former_triggers.items()}
    for some in chunks(changes):
        entries = defaultdict(list)
        keys = [stored_keys.get((each.kind, each.key), each.key) for each in some]
        for entry in logged_changes.edits_of(comparison.tx, set(keys)):
            entries[entry.kind, entry.key].append(entry)
        for change, key in zip(some, keys, strict=True):
            found = list(_undone(comparison, change, entries.get((change.kind, key), [])))
            yield replace(change, outside=found) if found else change


def _undone(comparison: Comparison, change: Change, entries: list[Any]) -> Iterator[OutsideChange]:
    if comparison.source is None or change.action not in ("added", "changed"):
        return
    owner = comparison.former_sources.get((change.kind, change.key), comparison.source)
    for entry in entries:
        fields, _, mark = (entry.detail or "").rpartition("; ")
        if mark != _OUTSIDE:
            if owner is None:
                # No file has defined it, or it was removed and then defined again by hand.
                yield _outside(entry)
            return
        if entry.action != "changed" or change.differences.keys() & fields.split(", "):
            yield _outside(entry)


def _outside(entry: Any) -> OutsideChange:
    return OutsideChange(entry.action, entry.who, entry.origin, from_micros(entry.changed_at))
