"""Makes runs for a trigger's past instants."""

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
from dispatcher.operations.chunks import chunks
from dispatcher.schedules import Timeline
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import new_id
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


def make_runs(tx: Transaction, row: TriggerRow, due: Sequence[datetime]) -> list[str]:
    changes, now, ids = ChangeSet(tx), tx.now, []
    own_priority = stored_options(row.options).priority
    for key in row.job_keys:
        if (job := changes.definition(key)) is None:
            raise not_found(tx, "job", key)
        data = merge_data(job.data, row.data)
        priority = job.options.priority if own_priority is None else own_priority
        for chunk in chunks(due):
            for instant in chunk:
                at = to_micros(instant)
                run = RunRow(
                    new_id(now), key, row.key, Origin.BACKFILL, at, now, priority, data=data
                )
                run.filling = filling_for_fire(at, instant.tzinfo or UTC)
                changes.new_runs.append(set_first_state(run, job.options, now, now))
            ids += [run.id for run in changes.write()]
    return ids
