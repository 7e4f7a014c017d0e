"""Makes runs of a trigger by hand: for its past instants, or for the present."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from dispatcher.common.data import merge_data
from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import aware_instant, from_micros, to_micros
from dispatcher.definitions.trigger import stored_options
from dispatcher.formats.placeholders import filling_for_fire
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.lifecycle.new_runs import set_first_state
from dispatcher.schedules import Timeline
from dispatcher.store import aliases, job_times, renamed_triggers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import new_id
from dispatcher.store.queries import instants as instant_queries
from dispatcher.store.run_row import Origin, RunRow
from dispatcher.store.triggers import TriggerRow

MAX_BACKFILL = 100_000


def instants(timeline: Timeline, start: datetime, end: datetime, now: int) -> list[datetime]:
    """The fires from `start` to `end`, both included, that are not in the future."""
    start, end = aware_instant(start, "start"), aware_instant(end, "end")
    if end < start:
        raise InvalidInput(
            f"the backfill ends at {end.isoformat()}, before its start; swap the two"
        )
    found: list[datetime] = []
    cursor, last = max(start, from_micros(0)) - timedelta.resolution, min(end, from_micros(now))
    while (fire := timeline.next_after(cursor)) is not None and fire <= last:
        found.append((cursor := fire).astimezone(timeline.schedule.zone))
        if len(found) > MAX_BACKFILL:
            raise InvalidInput(
                f"that is over {MAX_BACKFILL:,} fires, the limit for one backfill; "
                f"end it before {fire.isoformat()}"
            )
    return found


def missing(tx: Transaction, row: TriggerRow, due: Sequence[datetime]) -> dict[str, list[datetime]]:
    """For each job, return those of these instants that were skipped or never fired."""
    # After a rename, runs move from the earlier keys. Read in that order, none is missed.
    names = [old for key, old in renamed_triggers.unmoved(tx) if key == row.key] + [row.key]
    period, job_of = (to_micros(due[0]), to_micros(due[-1])), aliases.every(tx)
    taken = {
        (job_of.get(job, job), at)
        for name in names
        for job, at in instant_queries.with_runs(tx, name, *period)
    }
    if row.wake_at is not None:
        # A scheduler has yet to settle the later ones, and may still fire them.
        due = [at for at in due if to_micros(at) <= row.cursor_at]
    found = {job: [at for at in due if (job, to_micros(at)) not in taken] for job in row.job_keys}
    for job, times in job_times.of(tx, row.job_keys).items():
        if found[job] and to_micros(first := found[job][0]) < times.pruned_before:
            known = from_micros(times.pruned_before).astimezone(first.tzinfo).isoformat()
            raise InvalidInput(
                f"old runs of job {job!r} have been pruned, so {first.isoformat()} may have run; "
                f"start at {known}, or backfill every fire, without --missing"
            )
    return found


def make_runs(
    tx: Transaction,
    row: TriggerRow,
    due: Sequence[datetime],
    only_missing: bool = False,
    origin: Origin = Origin.BACKFILL,
) -> list[str]:
    changes, now = ChangeSet(tx), tx.now
    own_priority = stored_options(row.options).priority
    if only_missing:
        # Two backfills at once would otherwise both find the same instants missing.
        tx.lock("backfill")
    by_job = missing(tx, row, due) if only_missing else dict.fromkeys(row.job_keys, due)
    for key, its_instants in by_job.items():
        if (job := changes.definition(key)) is None:
            raise not_found(tx, "job", key)
        data = merge_data(job.data, row.data)
        priority = job.options.priority if own_priority is None else own_priority
        for instant in its_instants:
            at = to_micros(instant)
            run = RunRow(new_id(now), key, row.key, origin, at, now, priority, data=data)
            run.filling = filling_for_fire(at, instant.tzinfo or UTC)
            changes.new_runs.append(set_first_state(run, job.options, now, now))
    return [run.id for run in changes.write()]
