"""Runs that no trigger makes: enqueued calls, fires by hand, and backfills."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.keys import parse_key, parse_name
from dispatcher.common.times import Duration, aware_instant, from_micros, parse_duration, to_micros
from dispatcher.definitions.data import merge_data, pack_data
from dispatcher.definitions.trigger import stored_options
from dispatcher.handlers.registry import handler_name
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import Call, not_found, place, run_for
from dispatcher.operations.chunks import chunks
from dispatcher.schedules import Timeline
from dispatcher.store import runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import new_id
from dispatcher.store.run_row import Origin, RunRow
from dispatcher.store.triggers import TriggerRow

MAX_BACKFILL = 100_000

JobOrHandler = str | Callable[..., Any]


@dataclass(frozen=True, slots=True)
class RunRequest:
    """One item for `enqueue_many`, with the options of `enqueue`."""

    data: Mapping[str, Any] | None = None
    after: Duration | None = None
    at: datetime | None = None
    key: str | None = None
    priority: int | None = None


def checked_timing(after: Duration | None, at: datetime | None) -> tuple[int | None, int | None]:
    if after is not None and at is not None:
        raise InvalidInput("give after or at, not both")
    if at is not None and not 1970 <= aware_instant(at, "at").year < 2200:
        raise InvalidInput(f"at {at.isoformat()} is out of range; use the years 1970 to 2199")
    return (
        None if after is None else to_micros(parse_duration(after, "after")),
        None if at is None else to_micros(at),
    )


def checked_calls(
    job: JobOrHandler, items: Iterable[Mapping[str, Any] | RunRequest], trace: bytes | None
) -> list[Call]:
    if isinstance(items, Mapping | str) or not isinstance(items, Iterable):
        raise InvalidInput(f"items is {short_repr(items)}; give a list, with the data of each run")
    handler = handler_name(job) if callable(job) else None
    job_key = parse_key(handler or job, "job")
    calls = []
    for item in items:
        if not isinstance(item, RunRequest):
            calls.append(Call(job_key, pack_data(item), handler, trace=trace))
            continue
        priority = item.priority
        if priority is not None and (type(priority) is not int or not 0 <= priority <= 255):
            raise InvalidInput(
                f"priority is {short_repr(priority)}; use a whole number from 0 to 255"
            )
        after, at = checked_timing(item.after, item.at)
        key = None if item.key is None else parse_name(item.key, "key")
        calls.append(Call(job_key, pack_data(item.data), handler, after, at, key, priority, trace))
    return calls


def enqueue(tx: Transaction, calls: Sequence[Call], origin: Origin) -> list[str]:
    """Return a run's id for each call: a new one, or the unfinished run that has its key."""
    changes = ChangeSet(tx)
    # Everything that can be refused comes first, since the transaction may be the caller's.
    made = [run_for(changes, call, origin) for call in calls]
    ids: dict[str, str] = {}
    for unplaced in chunks(made):
        # The run that has a key may finish between our two statements.
        while unplaced:
            changes.new_runs = list(unplaced)
            ids |= {run.id: run.id for run in changes.write()}
            if unplaced := [run for run in unplaced if run.id not in ids]:
                holders = runs.unfinished_by_key(tx, [run.key for run in unplaced])
                ids |= {run.id: holders[run.key] for run in unplaced if run.key in holders}
                unplaced = [run for run in unplaced if run.id not in ids]
    return [ids[run.id] for run in made]


def backfill_instants(
    timeline: Timeline, start: datetime, end: datetime, now: int
) -> list[datetime]:
    """The fires from `start` to `end`, both included, that are not in the future."""
    start, end = aware_instant(start, "start"), aware_instant(end, "end")
    if end < start:
        raise InvalidInput(
            f"the backfill ends at {end.isoformat()}, before its start; swap the two"
        )
    instants: list[datetime] = []
    cursor, last = max(start, from_micros(0)) - timedelta.resolution, min(end, from_micros(now))
    while (fire := timeline.next_after(cursor)) is not None and fire <= last:
        instants.append(cursor := fire)
        if len(instants) > MAX_BACKFILL:
            raise InvalidInput(
                f"that is over {MAX_BACKFILL:,} fires, the limit for one backfill; "
                f"end it before {fire.isoformat()}"
            )
    return instants


def backfill(tx: Transaction, row: TriggerRow, instants: Sequence[datetime]) -> list[str]:
    changes, now, ids = ChangeSet(tx), tx.now, []
    own_priority = stored_options(row.options).priority
    for key in row.job_keys:
        if (job := changes.definition(key)) is None:
            raise not_found(tx, "job", key)
        data = merge_data(job.data, row.data)
        priority = job.options.priority if own_priority is None else own_priority
        for chunk in chunks(instants):
            for at in map(to_micros, chunk):
                run = RunRow(
                    new_id(now), key, row.key, Origin.BACKFILL, at, now, priority, data=data
                )
                changes.new_runs.append(place(run, job.options, now, now))
            ids += [run.id for run in changes.write()]
    return ids
