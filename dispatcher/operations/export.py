"""Writes the stored definitions as a schedule file, which applies as no change.

What only decorators declare is left out, since the code is its source.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from dispatcher.common.chunks import CHUNK
from dispatcher.common.errors import InvalidInput, NotFound, did_you_mean
from dispatcher.common.times import from_micros, to_micros
from dispatcher.common.values import unpack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.definitions.job import CHAINS
from dispatcher.definitions.layers import is_stated
from dispatcher.definitions.tagged_values import HOLD_VALUES, tagged
from dispatcher.definitions.trigger import anchor, listed_schedule
from dispatcher.formats.delays import DELAY_OPTIONS, delay_name
from dispatcher.lifecycle.firing import UNSCHEDULED
from dispatcher.operations.apply.ownership import is_named
from dispatcher.operations.apply.stored_fields import fields_of
from dispatcher.store import aliases, definition_index
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries.definitions import recent_changes

_KINDS = ("calendar", "limit", "queue", "job", "trigger", "feed")
_MOST_TRIES = 3


def export(tx: Transaction, source: str | None) -> str:
    # A read sees each commit as it happens, so one that overlaps a change is done again.
    for _ in range(_MOST_TRIES):
        last_change = recent_changes(tx, None, 1)
        text = _Export(tx, source).text()
        if last_change == recent_changes(tx, None, 1):
            break
    return text


class _Export:
    def __init__(self, tx: Transaction, source: str | None) -> None:
        self._tx, self._source = tx, source
        self._sources: set[str | None] = set()
        self._owned: dict[str, dict[str, list[str]]] = {}
        self._aliases = aliases.every(tx)
        self._used_jobs: set[str] = set()
        self._unstated: set[str] = set()

    def text(self) -> str:
        tables = {kind: list(self._tables(kind)) for kind in _KINDS}
        if self._source is None:
            # An empty store would refuse the entries that name these.
            needed = sorted(self._unstated & self._used_jobs)
            tables["job"] += [_toml({"jobs": {key: {"handler": key}}}) for key in needed]
        elif self._source not in self._sources:
            hint = did_you_mean(self._source, filter(None, self._sources)) or "; check the name"
            raise NotFound(f"nothing has the source {self._source!r}{hint}")
        [source, *others] = [self._source] if self._source else self._sources or [None]
        head = [_toml({"source": source})] if is_named(source) and not others else []
        tail = [_toml({"owners": self._owned})] if self._owned and not head else []
        return "\n".join([*head, *(table for kind in _KINDS for table in tables[kind]), *tail])

    def _tables(self, kind: str) -> Iterator[str]:
        after = ""
        while rows := definition_index.page_of(self._tx, kind, after, CHUNK):
            after = rows[-1].key
            for row in rows:
                if kind == "job" and not is_stated(row.layers):
                    self._unstated.add(row.key)
                elif not declarer_of(row.source):
                    self._sources.add(row.source)
                    if self._source in (None, row.source):
                        yield self._table(kind, row)

    def _table(self, kind: str, row: Any) -> str:
        fields = {"job": _job_fields, "trigger": _trigger_fields}.get(kind, fields_of)(kind, row)
        if is_named(row.source):
            self._owned.setdefault(row.source, {}).setdefault(f"{kind}s", []).append(row.key)
        for name in fields.keys() & {"job", *CHAINS}:
            keys = [fields[name]] if isinstance(fields[name], str) else fields[name]
            if not self._aliases.keys().isdisjoint(keys):
                # Another store lacks the aliases that a rollback or a decorator has made.
                keys = fields[name] = [self._aliases.get(key, key) for key in keys]
            self._used_jobs.update(keys)
        if (publish := fields.get("publish", {})).get("format") == "forward":
            options = {name: fields[name] for name in DELAY_OPTIONS if name in fields}
            delay = {"forward_to": publish.get("exchange", ""), **options}
            return _toml({"delays": {delay_name(row.key): delay}})
        fields |= {name: tagged(fields[name]) for name in fields.keys() & HOLD_VALUES}
        return _toml({f"{kind}s": {row.key: fields}})


def _job_fields(kind: str, row: Any) -> dict[str, Any]:
    """Leave out the decorator's options, or the file would override later edits to them."""
    stored, layers = fields_of(kind, row), unpack(row.layers)
    layers.pop("decorator", None)
    stated = {name: value for layer in layers.values() for name, value in layer.items()}
    return stated | {name: stored[name] for name in ("publish", "data") if name in stored}


def _trigger_fields(kind: str, row: Any) -> dict[str, Any]:
    fields = fields_of(kind, row)
    is_anchored = row.anchored != row.schedule
    if is_anchored and not _follows_from_first_defined(row):
        is_anchored = False
        # With its origin, an interval fires at the same times in another store.
        rest = {name: fields[name] for name in fields if name not in unpack(row.schedule)}
        fields = {"job": fields["job"], **listed_schedule(row.anchored).to_fields(), **rest}
    if is_anchored or _has_fires_to_repeat(row, fields):
        fields["first_defined"] = from_micros(row.anchored_at)
    if row.cursor_at == UNSCHEDULED:
        # Another store does not know that it has ended, and would fire it.
        fields["paused"] = True
    return fields


def _follows_from_first_defined(row: Any) -> bool:
    with suppress(InvalidInput):
        return bool(anchor(row.schedule, row.anchored_at) == row.anchored)
    return False


def _has_fires_to_repeat(row: Any, fields: dict[str, Any]) -> bool:
    """Whether it has made past fires that a new trigger would make too."""
    if "at" in fields:
        return row.wake_at is None
    start = listed_schedule(row.anchored).start if fields.get("catch_up") else None
    return start is not None and row.cursor_at >= to_micros(start)


def _toml(document: dict[str, Any]) -> str:
    import tomli_w  # Few processes export.

    return tomli_w.dumps(document)
