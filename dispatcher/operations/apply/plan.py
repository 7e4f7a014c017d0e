"""Shows what applying a file would change, with each trigger's next fires before and after."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from dispatcher.common.times import from_micros
from dispatcher.definitions.announcement import Announcement
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.definitions.stored import TooNew
from dispatcher.lifecycle.changed_limits import lanes_of
from dispatcher.lifecycle.firing import UNSCHEDULED, timeline_for
from dispatcher.operations.apply.change_log import with_outside_changes
from dispatcher.operations.apply.declare import as_if_deployed
from dispatcher.operations.apply.diff import Comparison
from dispatcher.operations.apply.layering import pruning
from dispatcher.operations.apply.outcome import Applied, Change
from dispatcher.operations.apply.references import Removals, unpruned
from dispatcher.operations.apply.stranded_runs import (
    MOST_COUNTED,
    lacking_handlers,
    with_unfit_data,
)
from dispatcher.schedules import At, Timeline
from dispatcher.store import limit_queues
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.named_options import limits

FIRES_SHOWN = 3


def next_fires(timeline: Timeline, after: datetime, count: int) -> list[datetime]:
    """Return the next `count` fires, in the trigger's zone."""
    fires: list[datetime] = []
    while len(fires) < count and (fire := timeline.next_after(after)) is not None:
        fires.append(fire.astimezone(timeline.schedule.zone))
        after = fire
    return fires


def plan(
    tx: Transaction,
    wanted: Definitions,
    prune: bool,
    code: Announcement | None = None,
    take_over: bool = False,
) -> Applied:
    """With `code`, add what would change once every worker announced that."""
    wanted, removals = pruning(tx, wanted) if prune else (wanted, Removals())
    stranded: list[Change] = []
    if code is not None:
        declaring = as_if_deployed(tx, code, wanted)
        stranded = lacking_handlers(tx, declaring.retired_handlers, wanted, removals)
        stranded += with_unfit_data(tx, code.handlers)
        wanted = declaring.wanted
        removals.triggers.update(declaring.removals.triggers)
    comparison = Comparison(tx, wanted, removals, take_over)
    changes = [
        _explained(comparison, each)
        for each in with_outside_changes(comparison, comparison.changes)
    ]
    named = {change.key for change in changes if change.kind == "trigger"}
    stranded = [each for each in stranded if each.key not in comparison.renames.aliases]
    # These triggers are unchanged, but a changed calendar may move their fires.
    for key in sorted(comparison.after.keys() - named):
        change = _with_fires(comparison, Change("trigger", key, "moved"))
        if change.fires_before != change.fires_after:
            changes.append(change)
    changes += [
        Change("handler", row.key, "incomplete", notes=[row.problem])
        for row in wanted.declarations
        if row.problem
    ]
    left = [] if prune else unpruned(tx, wanted, comparison.renamed)
    return replace(comparison.outcome, changes=changes + stranded, unpruned=left)


def _explained(comparison: Comparison, change: Change) -> Change:
    if change.kind == "job" and change.key in comparison.jobs:
        job = comparison.jobs[change.key][0].options
        return replace(change, notes=list(_notes_on_job(comparison, change, job)))
    return _with_fires(comparison, change) if change.kind == "trigger" else change


def _notes_on_job(comparison: Comparison, change: Change, job: JobOptions) -> Iterator[str]:
    if change.action == "added" and job.renamed_from:
        yield f"No job is named {' or '.join(map(repr, job.renamed_from))}, so it starts afresh."
    yield from _notes_on_lanes(comparison.tx, change, job)
    own = [
        "ordered" if job.ordered else f"max_concurrent = {job.max_concurrent}"
    ] * job.is_exclusive
    own += [f'rate_limit = "{job.rate_limit}"'] * bool(job.rate_limit)
    if own and "per" in change.differences:
        scope = f"each value of {job.per!r}" if job.per else "the whole job"
        advice = " To limit the whole job too, give it a shared limit." * (not job.limit)
        yield f"{' and '.join(own)} will hold for {scope}." + advice * bool(job.per)
    # A limit that a file names has been checked already.
    name = job.limit if change.origins.get("limit") == "decorator" else None
    if name and name not in comparison.limits and not limits.stored(comparison.tx, [name]):
        yield f"The limit {name!r} is not defined. No run starts until it is."


def _notes_on_lanes(tx: Transaction, change: Change, job: JobOptions) -> Iterator[str]:
    if "per" in change.differences and job.per:
        ids = limit_queues.ids_of_job(tx, change.key)[:MOST_COUNTED]
        if lacking := sum(not lane for _, lane in lanes_of(tx, job, ids, finished=False)):
            yield f"Unfinished runs that lack {job.per!r} will share one lane: {lacking:,} or more."
    is_edited = not change.differences.keys().isdisjoint(("per", "ordered"))
    if is_edited and (holding := limit_queues.ids_holding_lanes(tx, change.key)):
        yield f"Runs that now wait behind a failed run, such as {holding[0]}, may start."


def _with_fires(comparison: Comparison, change: Change) -> Change:
    now = from_micros(comparison.tx.now)
    old, new = comparison.earlier(change.key), comparison.after.get(change.key)
    if old is not None and old.cursor_at != UNSCHEDULED:
        with suppress(TooNew):
            timeline = timeline_for(comparison.tx, old)
            change = replace(change, fires_before=next_fires(timeline, now, FIRES_SHOWN))
    if new is None:
        return change
    try:
        timeline = comparison.timeline(new)
    except TooNew as error:
        return replace(change, notes=[f"Its fires cannot be shown, as {error}."])
    schedule, cursor = timeline.schedule, comparison.cursor_for(new)
    notes = schedule.notes(now)
    fires = [] if cursor == UNSCHEDULED else next_fires(timeline, from_micros(cursor), FIRES_SHOWN)
    if isinstance(schedule, At) and fires and fires[0] <= now:
        notes = [*notes, "It is in the past, so it fires once, straight away."]
    elif old is None and fires and fires[0] < now:
        notes = [*notes, "It catches up on its past fires, even if another store has made them."]
    elif change.key in comparison.restored:
        notes = [*notes, "It has first_defined, so it makes no fire that is in the past."]
    if old is not None and change.differences.get("paused", (None,))[0]:
        notes = [*notes, "This lifts the pause that it was defined with."]
    return replace(change, fires_after=fires, description=schedule.describe(), notes=notes)
