"""Finds how wanted definitions differ from the stored ones, and checks that they are valid."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dispatcher.common.chunks import chunks
from dispatcher.common.data import fingerprint, merge_data
from dispatcher.common.keys import group_of
from dispatcher.common.models import about
from dispatcher.common.times import from_micros
from dispatcher.common.values import EMPTY_MAP, unpack
from dispatcher.definitions.announcement import declarer_of
from dispatcher.definitions.feed import FeedDefinition, stored_feed
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.job import stored_options as job_options
from dispatcher.definitions.layers import is_stated, origins_of
from dispatcher.definitions.limit import LimitDefinition, stored_limit
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.stored import StoredOptions, TooNew
from dispatcher.definitions.trigger import (
    TriggerDefinition,
    stored_options,
    timeline_of,
)
from dispatcher.operations.apply.outcome import Applied, Change
from dispatcher.operations.apply.ownership import Ownership
from dispatcher.operations.apply.references import Removals, check_references, removal_changes
from dispatcher.operations.apply.renames import Renames
from dispatcher.operations.apply.trigger_timing import anchoring, new_cursor
from dispatcher.schedules import Timeline
from dispatcher.store import definition_index, jobs, triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.named_options import NamedOptions, calendars, feeds, limits, queues
from dispatcher.store.triggers import TriggerRow


class Comparison:
    """The checked differences, ready to be written. Making one changes nothing in the store."""

    def __init__(
        self, tx: Transaction, wanted: Definitions, removals: Removals, take_over: bool = False
    ) -> None:
        self.tx = tx
        self.renames = renames = Renames(tx, wanted, removals)
        removals = replace(
            removals, jobs=removals.jobs - renames.moves.keys(), triggers=set(removals.triggers)
        )
        self.removals = removals
        self._ownership = Ownership(wanted.source, take_over)
        # This has the source that each changed definition had.
        self.former_sources: dict[tuple[str, str], str | None] = {}
        # This has the earlier key of each trigger that is renamed with its job.
        self.former_triggers: dict[str, str] = {}
        # These triggers are new here, but an export says that another store has fired them.
        self.restored: set[str] = set()
        self._owners = wanted.owners
        self.changes: list[Change] = []
        self.source = wanted.source
        self.declarations = wanted.declarations
        # These jobs behave as before, but their options now come from elsewhere.
        self.restated: list[tuple[JobDefinition, str | None]] = []
        # These definitions are unchanged, but this file becomes their source.
        self.adopted: dict[str, list[str]] = defaultdict(list)
        # These are the kind, key and unknown options of each newer definition that is replaced.
        self.downgraded: list[tuple[str, str, tuple[str, ...]]] = []
        self._unchanged = 0
        self.calendars = self._compare_calendars(wanted)
        self.queues = self._compare_queues(wanted)
        self.limits = self._compare_named("limit", wanted.limits, limits, stored_limit)
        wanted_feeds = list(map(renames.in_feed, wanted.feeds))
        self.feeds = self._compare_named("feed", wanted_feeds, feeds, stored_feed)
        self.jobs = self._compare_jobs()
        # These hold the old row, if there is one, and the new row of each trigger to be written.
        self.before: dict[str, TriggerRow] = {}
        self.after: dict[str, TriggerRow] = {}
        self._redefined = self._compare_triggers(renames.in_triggers(wanted.triggers))
        self._ownership.check()
        for kind, keys in removals.items():
            gone = keys - self.renamed.triggers if kind == "trigger" else keys
            self.changes += removal_changes(tx, kind, gone)
        named = (self._job_definitions, self._redefined, wanted_feeds)
        aliases = (renames.aliases, renames.stored_aliases)
        check_references(tx, self.calendars, self.limits, *named, removals, *aliases)
        self.before |= {row.key: row for row in triggers.get(tx, removals.triggers)}
        self._add_dependents()
        self._check_triggers()

    @property
    def outcome(self) -> Applied:
        return Applied(self.changes, self._unchanged)

    @property
    def renamed(self) -> Removals:
        """The keys that renaming does away with."""
        return Removals(jobs=set(self.renames.moves), triggers=set(self.former_triggers.values()))

    @property
    def _job_definitions(self) -> list[JobDefinition]:
        return [job for job, _ in self.jobs.values()]

    def timeline(self, row: TriggerRow) -> Timeline:
        """Return the timeline that the trigger will have once the changes are written."""
        return timeline_of(row.anchored, stored_options(row.options), self._all_calendars)

    def _note(self, kind: str, key: str, stored: Any, differ: Any) -> tuple[bool, str | None]:
        """Record what becomes of one definition. Return whether to write it, and its source.

        `differ` holds its fields before and after, if they differ.
        """
        if stored is None:
            self.changes.append(Change(kind, key, "added"))
            return True, self._owners.get((kind, key), self.source)
        source = stored.source
        # A decorator's options also reach jobs that the file does not have.
        if kind != "job" or key in self.renames.defined:
            source = self._ownership.source_for(kind, stored.key, source, bool(differ))
        differences = _differences(*differ) if differ else {}
        if (kind, stored.key) in self._ownership.taken:
            differences["source"] = (stored.source, source)
        if differ or differences:
            self.changes.append(Change(kind, key, "changed", differences))
            self.former_sources[kind, key] = stored.source
            return True, source
        self._unchanged += 1
        if kind != "job" and source not in (None, stored.source):
            self.adopted[kind].append(key)
        return False, source

    def _options_differ(self, kind: str, key: str, old: StoredOptions, new: StoredOptions) -> bool:
        """Compare by meaning, because release 0.1.0 stored every default."""
        differ = not _is_same(old.packed_in_full, new.packed_in_full)
        if differ and old.unknown:
            self.downgraded.append((kind, key, old.unknown))
        return differ

    def _compare_calendars(self, wanted: Definitions) -> dict[str, tuple[bytes, str | None]]:
        stored = calendars.stored(self.tx, (each.key for each in wanted.calendars))
        written = {}
        for calendar in wanted.calendars:
            old, packed = stored.get(calendar.key), calendar.packed
            differ = old and old.definition != packed and (unpack(old.definition), unpack(packed))
            is_written, source = self._note("calendar", calendar.key, old, differ)
            if is_written:
                written[calendar.key] = (packed, source)
                notes = calendar.calendar.notes(from_micros(self.tx.now))
                self.changes[-1] = replace(self.changes[-1], notes=notes)
        return written

    def _compare_queues(self, wanted: Definitions) -> list[tuple[str, str, str | None]]:
        stored = queues.stored(self.tx, [queue.key for queue in wanted.queues])
        written: list[tuple[str, str, str | None]] = []
        for queue in wanted.queues:
            old, ahead = stored.get(queue.key), queue.options.ahead
            differ = old and old.ahead != ahead and ({"ahead": old.ahead}, {"ahead": ahead})
            is_written, source = self._note("queue", queue.key, old, differ)
            if is_written:
                written.append((queue.key, ahead, source))
        return written

    def _compare_named(
        self,
        kind: str,
        wanted: Sequence[LimitDefinition | FeedDefinition],
        table: NamedOptions,
        read: Callable[[bytes], StoredOptions],
    ) -> dict[str, tuple[bytes, str | None]]:
        stored, written = table.stored(self.tx, [each.key for each in wanted]), {}
        for each in wanted:
            old, new, differ = stored.get(each.key), each.options, None
            if old and self._options_differ(kind, old.key, was := read(old.options), new):
                differ = (unpack(was.packed_in_full), unpack(new.packed_in_full))
            is_written, source = self._note(kind, each.key, old, differ)
            if is_written:
                written[each.key] = (new.packed, source)
        return written

    def _compare_jobs(self) -> dict[str, tuple[JobDefinition, str | None]]:
        written, former = {}, defaultdict(list)
        for old_key, key in sorted(self.renames.moves.items()):
            former[key].append(row := self.renames.stored[old_key])
            self._ownership.source_for("job", old_key, row.source, is_changed=True)
        for chunk in chunks(self.renames.jobs):
            stored = jobs.stored(self.tx, (job.key for job in chunk))
            for job in chunk:
                renamed = former.get(job.key, [])
                old = stored.get(job.key) or next(iter(renamed), None)
                differ = old and self._job_differs(old, job, [row.key for row in renamed])
                is_written, source = self._note("job", job.key, old, differ)
                # A job that only its decorator defines belongs to no file.
                owner = source if is_stated(job.layers) else None
                if is_written:
                    written[job.key] = (job, owner)
                    self.changes[-1] = replace(self.changes[-1], origins=origins_of(job.layers))
                elif old and (old.layers, old.source) != (job.layers, owner):
                    self.restated.append((job, owner))
        return written

    def _job_differs(self, old: Any, job: JobDefinition, former_keys: list[str]) -> Any:
        if not former_keys and (old.options, old.data) == (job.packed_options, job.data):
            return None
        was = job_options(old.options)
        before, after = _with_data(was, old.data), _with_data(job.options, job.data)
        differs = self._options_differ("job", job.key, was, job.options)
        if not (former_keys or was.unknown) and self.renames.only_respell_chains(before, after):
            return None
        if former_keys:
            return {"key": ", ".join(former_keys), **before}, {"key": job.key, **after}
        return (differs or not _is_same(old.data, job.data)) and (before, after)

    def _compare_triggers(self, wanted: Sequence[TriggerDefinition]) -> list[TriggerDefinition]:
        redefined, former = [], self.renames.former_triggers(wanted, self.removals)
        for chunk in chunks(wanted):
            stored = {row.key: row for row in triggers.get(self.tx, (each.key for each in chunk))}
            for trigger in chunk:
                old = stored.get(trigger.key) or former.get(trigger.key)
                if old and self.renames.moves:
                    old = self._with_new_job_keys(old)
                new = self._row_for(trigger, old)
                differ = old and _defined(old) != _defined(new) and (_fields(old), _fields(new))
                if old and old.key != new.key:
                    differ = ({"key": old.key, **_fields(old)}, {"key": new.key, **_fields(new)})
                    self.former_triggers[new.key] = old.key
                    self.removals.triggers.add(old.key)
                elif old and not differ and declarer_of(old.source) != declarer_of(trigger.source):
                    differ = ({"source": old.source}, {"source": trigger.source or self.source})
                is_written, source = self._note("trigger", trigger.key, old, differ)
                if is_written:
                    new.source = trigger.source or source
                    redefined.append(trigger)
                    self.after[trigger.key] = new
                    if old is not None:
                        self.before[old.key] = old
        return redefined

    def _with_new_job_keys(self, row: TriggerRow) -> TriggerRow:
        return replace(row, jobs="\n".join(self.renames.resolve(row.job_keys)))

    def earlier(self, key: str) -> TriggerRow | None:
        """Return the stored row of a trigger that is to be written, if it has one."""
        return self.before.get(self.former_triggers.get(key, key))

    def _row_for(self, trigger: TriggerDefinition, old: TriggerRow | None) -> TriggerRow:
        schedule, anchored, anchored_at = anchoring(trigger, old, self.tx.now)
        if old is None and trigger.first_defined is not None:
            self.restored.add(trigger.key)
        options = trigger.packed_options
        if old is not None and old.options != options:
            was = stored_options(old.options)
            # An export has `paused` on a trigger that has ended, which changes nothing here.
            has_ended = old.wake_at is None and old.schedule == schedule and trigger.options.paused
            new = replace(trigger.options, paused=was.paused) if has_ended else trigger.options
            if not self._options_differ("trigger", trigger.key, was, new):
                options = old.options
        return TriggerRow(
            trigger.key,
            group_of(trigger.key),
            "\n".join(trigger.jobs),
            schedule,
            options,
            old.data if old and _is_same(old.data, trigger.data) else trigger.data,
            0,
            None,
            anchored,
            anchored_at,
            self.tx.now,
        )

    def _add_dependents(self) -> None:
        """Include the triggers that use a changed job or calendar, as they must settle first."""
        keys = {
            trigger
            for relation, targets in (
                (Relation.OBSERVES, self.calendars),
                (Relation.FIRES, self.jobs.keys() | self.renames.moves.keys()),
            )
            for _, trigger in definition_index.owners(self.tx, relation, targets)
        }
        for row in triggers.get(self.tx, keys - self.before.keys()):
            self.before[row.key], self.after[row.key] = row, self._with_new_job_keys(row)
        fed = {
            feed for _, feed in definition_index.owners(self.tx, Relation.FEEDS, self.renames.moves)
        }
        for key, row in feeds.stored(self.tx, list(fed - self.feeds.keys())).items():
            feed = self.renames.in_feed(FeedDefinition(key, stored_feed(row.options)))
            self.feeds[key] = (feed.options.packed, row.source)

    def _check_triggers(self) -> None:
        tx, rows = self.tx, list(self.after.values())
        used = {
            name
            for each in {row.options for row in rows}
            for name in stored_options(each).calendars
        }
        self._all_calendars = definition_index.packed_calendars(tx, used)
        self._all_calendars |= {name: packed for name, (packed, _) in self.calendars.items()}
        known = {job.key: job for job in self._job_definitions}
        known |= jobs.definitions(tx, {key for row in rows for key in row.job_keys} - known.keys())
        checked = set()
        for row in rows:
            options = stored_options(row.options)
            fired = [known[key] for key in row.job_keys]
            row.priority = options.priority or 0
            if options.priority is None:
                row.priority = max(job.options.priority for job in fired)
            is_plain = row.data == EMPTY_MAP and not any(job.options.per for job in fired)
            if is_plain and (row.anchored, row.options) in checked:
                continue
            with about(f"trigger {row.key!r}"):
                for job in fired:
                    job.check_run_data(data := merge_data(job.data, row.data))
                    if job.options.per and not job.options.lane_of(data):
                        raise job.lacks_lane()
                if (row.anchored, row.options) not in checked and self.is_retimed(row):
                    with suppress(TooNew):
                        self.timeline(row).check(from_micros(tx.now))
                    checked.add((row.anchored, row.options))

    def is_retimed(self, row: TriggerRow) -> bool:
        old, observed = self.earlier(row.key), stored_options(row.options).calendars
        same = old is not None and (old.anchored, old.options) == (row.anchored, row.options)
        return not same or not self.calendars.keys().isdisjoint(observed)

    def cursor_for(self, row: TriggerRow) -> int:
        if row.key in self.restored:
            return self.tx.now
        removed = (self.before[key] for key in self.removals.triggers)
        return new_cursor(row, self.earlier(row.key), self.tx.now, removed)


def _is_same(one: bytes, other: bytes) -> bool:
    """The order of a table's names does not count, since a file cannot always keep it."""
    return one == other or fingerprint(one) == fingerprint(other)


def _defined(row: TriggerRow) -> tuple[object, ...]:
    return row.jobs, row.schedule, row.options, row.data


def _fields(row: TriggerRow) -> dict[str, Any]:
    rest = _with_data(stored_options(row.options), row.data)
    return {"job": row.job_keys, **unpack(row.schedule), **rest}


def _with_data(options: StoredOptions, data: bytes) -> dict[str, Any]:
    return {**unpack(options.packed_in_full), "data": unpack(data)}


def _differences(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (before.get(name), after.get(name)) for name in {**before, **after}}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
