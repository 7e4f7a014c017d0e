"""Writes what a comparison found. Triggers keep their progress."""

import logging
from collections.abc import Callable

from dispatcher.common.chunks import chunks
from dispatcher.common.times import parse_duration, to_micros
from dispatcher.common.values import unpack
from dispatcher.definitions.feed import stored_feed
from dispatcher.definitions.stored import TooNew
from dispatcher.definitions.trigger import stored_options
from dispatcher.lifecycle import firing, transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.changed_limits import apply_changed_limits, wake_shared_limits
from dispatcher.operations.apply.change_log import log_changes
from dispatcher.operations.apply.defined_pauses import write_defined_pauses
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.apply.write_renames import write_renames
from dispatcher.operations.leftover_runs import cancel_runs_of
from dispatcher.store import (
    answers,
    backlog,
    declarations,
    definition_index,
    jobs,
    limit_queues,
    pauses,
    triggers,
    waiting_runs,
)
from dispatcher.store.definition_index import Relation
from dispatcher.store.named_options import calendars, feeds, limits, queues
from dispatcher.store.run_row import Reason
from dispatcher.store.triggers import TriggerRow

log = logging.getLogger("dispatcher")

Progress = Callable[[int, int], object]


def write_changes(comparison: Comparison, progress: Progress | None = None) -> None:
    tx = comparison.tx
    for chunk in chunks(sorted(comparison.before)):
        # A scheduler may have fired these since the comparison, so read them again under a lock.
        current = triggers.lock(tx, chunk)
        firing.settle_overdue(tx, current)
        firing.skip_overdue(
            tx, [row for row in current if row.error and _loses_schedule(comparison, row)]
        )
        comparison.before |= {row.key: row for row in current}
    log_changes(comparison)
    write_renames(comparison)
    calendars.put(tx, [(name, *rest) for name, rest in comparison.calendars.items()])
    queues.put(tx, comparison.queues)
    limits.put(tx, [(name, *rest) for name, rest in comparison.limits.items()])
    wake_shared_limits(tx, comparison.limits)
    _write_feeds(comparison)
    _write_declarations(comparison)
    _write_jobs(comparison)
    _write_triggers(comparison, progress)
    write_defined_pauses(comparison)
    _remove(comparison)
    for kind, keys in comparison.adopted.items():
        definition_index.set_source(tx, kind, keys, comparison.source)
    for kind, key, names in comparison.downgraded:
        log.warning("%s %r loses what a newer release set: %s", kind, key, ", ".join(names))


def _loses_schedule(comparison: Comparison, row: TriggerRow) -> bool:
    return row.key not in comparison.after or comparison.after[row.key].schedule != row.schedule


def _write_feeds(comparison: Comparison) -> None:
    tx, written, removed = comparison.tx, comparison.feeds, comparison.removals.feeds
    feeds.put(tx, [(name, *rest) for name, rest in written.items()])
    feeds.delete(tx, removed)
    pairs = [(name, stored_feed(packed).job) for name, (packed, _) in written.items()]
    definition_index.set_references(tx, Relation.FEEDS, [*written, *removed], pairs)


def _write_declarations(comparison: Comparison) -> None:
    rows = comparison.declarations
    declarations.put(comparison.tx, rows)
    declares = [(row.key, key) for row in rows for key in unpack(row.triggers)]
    handlers = [row.key for row in rows]
    definition_index.set_references(comparison.tx, Relation.DECLARES, handlers, declares)


def _write_jobs(comparison: Comparison) -> None:
    tx = comparison.tx
    for chunk in chunks(sorted(comparison.jobs)):
        written = [comparison.jobs[key] for key in chunk]
        jobs.put(tx, written)
        definition_index.index_jobs(tx, [job for job, _ in written])
    for restated in chunks(comparison.restated):
        jobs.put(tx, restated)
        definition_index.index_jobs(tx, [job for job, _ in restated])
    changed = {
        each.key: each.differences
        for each in comparison.changes
        if (each.kind, each.action) == ("job", "changed")
    }
    for key, differences in changed.items():
        if differences.keys() & {"queue", "handler"}:
            backlog.move(tx, key, comparison.jobs[key][0].options.job_queue)
        if "timeout" in differences and all(pair := differences["timeout"]):
            before, after = (to_micros(parse_duration(each)) for each in pair)
            answers.shift_timeouts(tx, key, after - before)
        old_limit = differences.get("limit", (None,))[0]
        apply_changed_limits(tx, key, comparison.jobs[key][0].options, differences, old_limit)


def _write_triggers(comparison: Comparison, progress: Progress | None) -> None:
    tx, done = comparison.tx, 0
    first_of_kind: dict[tuple[bytes, bytes, int], TriggerRow] = {}
    for chunk in chunks(sorted(comparison.after)):
        rows = [comparison.after[key] for key in chunk]
        for row in rows:
            row.cursor_at = comparison.cursor_for(row)
            kind = (row.anchored, row.options, row.cursor_at)
            try:
                if kind not in first_of_kind:
                    firing.set_next_fire(row, comparison.timeline(row))
                alike = first_of_kind.setdefault(kind, row)
                row.next_fire_at, row.wake_at, row.error = alike.next_fire_at, alike.wake_at, None
            except TooNew:
                _leave_to_a_newer_scheduler(comparison, row)
        triggers.put(tx, rows)
        fires = [(row.key, job) for row in rows for job in row.job_keys]
        observes = [(r.key, name) for r in rows for name in stored_options(r.options).calendars]
        stored = [key for key in chunk if key in comparison.before]
        definition_index.set_references(tx, Relation.FIRES, stored, fires)
        readable = [
            k
            for k in stored
            if "calendars" not in stored_options(comparison.after[k].options).unknown
        ]
        definition_index.set_references(tx, Relation.OBSERVES, readable, observes)
        done += len(rows)
        if progress is not None:
            progress(done, len(comparison.after))


def _leave_to_a_newer_scheduler(comparison: Comparison, row: TriggerRow) -> None:
    if not comparison.is_retimed(row):
        old = comparison.earlier(row.key)
        assert old is not None
        row.next_fire_at, row.wake_at, row.error = old.next_fire_at, old.wake_at, old.error
    elif row.cursor_at != firing.UNSCHEDULED:
        # The scheduler that takes it will search for its next fire.
        row.next_fire_at, row.wake_at, row.error = None, comparison.tx.now, None


def _cancel_what_pauses_hold(comparison: Comparison) -> None:
    """Cancel a removed trigger's paused runs, which would start when its pause is removed."""
    own = pauses.matching(comparison.tx, comparison.removals.triggers, comparison.tx.now)
    paused = [pause.selector for pause in own if pause.kind == "trigger"]
    changes = ChangeSet(comparison.tx)
    for run in changes.track(waiting_runs.lock_unstarted(comparison.tx, paused)):
        transitions.cancel(changes, run, Reason.REQUESTED, "its trigger was removed while paused")
    changes.write()


def _remove(comparison: Comparison) -> None:
    tx, removals = comparison.tx, comparison.removals
    if removals.triggers:
        _cancel_what_pauses_hold(comparison)
        triggers.delete(tx, removals.triggers)
        for relation in (Relation.FIRES, Relation.OBSERVES):
            definition_index.set_references(tx, relation, removals.triggers, [])
    # Jobs go first, so that `AdmitRuns` cannot add a run to a limit queue that we have emptied.
    if removals.jobs:
        jobs.delete(tx, removals.jobs)
        limit_queues.release_lanes_of(tx, removals.jobs)
        cancel_runs_of(tx, removals.jobs)
        definition_index.forget_jobs(tx, removals.jobs)
    calendars.delete(tx, removals.calendars)
    queues.delete(tx, removals.queues)
    limits.delete(tx, removals.limits)
    for kind, keys in removals.items():
        own = pauses.matching(tx, keys, tx.now) if keys else []
        pauses.end(tx, [pause for pause in own if pause.kind == kind])
