"""Reads runs and definitions from the store, and returns them as records."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from math import inf
from typing import Any, cast
from uuid import UUID

from dispatcher.common.errors import InvalidInput, did_you_mean, short_repr
from dispatcher.common.keys import Selector, parse_key
from dispatcher.common.times import aware_instant, to_micros
from dispatcher.common.values import unpack
from dispatcher.definitions.job import stored_options as job_options
from dispatcher.definitions.layers import origins_of
from dispatcher.definitions.trigger import listed_calendar, listed_schedule, stored_options
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.firing import UNSCHEDULED, timeline_for
from dispatcher.lifecycle.heartbeats import progress_of
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.operations.batches import checked_batch_id
from dispatcher.operations.records import (
    Attempt,
    CalendarRecord,
    JobRecord,
    LoggedChange,
    Pause,
    Progress,
    RunRecord,
    RunState,
    TriggerRecord,
    TriggerState,
    instant,
)
from dispatcher.operations.run_targets import checked_run_id, no_such_run
from dispatcher.schedules import Timeline
from dispatcher.store import aliases, attempts, definition_index
from dispatcher.store import triggers as trigger_store
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.pauses import PauseRow
from dispatcher.store.queries import definitions
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.queries.run_pages import page_of_runs
from dispatcher.store.queries.runs_by_id import whole_run
from dispatcher.store.run_row import RunRow, State
from dispatcher.store.triggers import TriggerRow


def checked_limit(limit: object, field: str = "limit") -> int:
    if type(limit) is not int or not 1 <= limit <= 1_000_000:
        raise InvalidInput(
            f"{field} is {short_repr(limit)}; use a whole number from 1 to 1,000,000"
        )
    return limit


def parse_states(state: str | Iterable[str]) -> list[RunState]:
    names = [
        str(name).strip().lower() for name in ([state] if isinstance(state, str) else state or ())
    ]
    known = [each.value for each in State]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; use {', '.join(known)}"
            raise InvalidInput(f"there is no state {short_repr(name)}{hint}")
    return cast(list[RunState], list(dict.fromkeys(names)))


def run_filter(
    job: str | None,
    trigger: str | None,
    state: str | Iterable[str],
    since: datetime | None,
    until: datetime | None,
) -> RunFilter:
    return RunFilter(
        Selector.unless_everything(job),
        None if trigger is None else parse_key(trigger, "trigger"),
        list(map(State, parse_states(state))),
        None if since is None else to_micros(aware_instant(since, "since")),
        None if until is None else to_micros(aware_instant(until, "until")),
    )


def related_to(wanted: RunFilter, batch: object, parent: object, lane: object) -> RunFilter:
    if isinstance(lane, int | float | UUID):
        lane = str(lane)
    if lane is not None and not (isinstance(lane, str) and lane and lane.isprintable()):
        raise InvalidInput(f"lane is {short_repr(lane)}; give a lane's name, as a run shows it")
    return replace(
        wanted,
        batch=None if batch is None else checked_batch_id(batch),
        parent=None if parent is None else checked_run_id(parent),
        lane=lane,
    )


def parse_position(after: str | None) -> tuple[int, str] | None:
    if after is None:
        return None
    if not (match := re.fullmatch(r"(-?[0-9]{1,18})_([0-9a-f-]{36})", str(after))):
        raise InvalidInput(f"after is {short_repr(after)}; give the position of a listed run")
    return int(match[1]), match[2]


def under_present_name(tx: Transaction, wanted: RunFilter) -> RunFilter:
    """A renamed job's runs have its new key."""
    if wanted.job_key is None:
        return wanted
    return replace(wanted, job=Selector("key", aliases.resolve(tx, wanted.job_key)))


def runs(tx: Transaction, wanted: RunFilter, after: str | None, limit: int) -> list[RunRecord]:
    position = parse_position(after)
    return run_records(tx, page_of_runs(tx, under_present_name(tx, wanted), position, limit))


def run_records(tx: Transaction, found: Sequence[RunRow]) -> list[RunRecord]:
    heard = run_progress(tx, found)
    return [RunRecord.of(run, (), heard.get(run.id)) for run in found]


def run_progress(tx: Transaction, found: Sequence[RunRow]) -> dict[str, Progress]:
    return {run_id: Progress(*values) for run_id, values in progress_of(tx, found).items()}


def run(tx: Transaction, run_id: str) -> RunRecord:
    if (found := whole_run(tx, run_id)) is None:
        raise no_such_run(run_id)
    if found.merged_into:
        return run(tx, found.merged_into)
    tried = [Attempt.of(row) for row in attempts.of_run(tx, run_id)]
    return RunRecord.of(found, tried, run_progress(tx, [found]).get(run_id))


def _paging(
    selector: str | None, after: str | None, limit: int | None
) -> tuple[Selector | None, str | None, int | None]:
    return (
        Selector.unless_everything(selector),
        None if after is None else parse_key(after, "after"),
        None if limit is None else checked_limit(limit),
    )


def job(tx: Transaction, key: str) -> JobRecord:
    for found in jobs(tx, aliases.resolve(tx, key), None, None):
        return found
    raise not_found(tx, "job", key)


def jobs(
    tx: Transaction, selector: str | None, after: str | None, limit: int | None
) -> list[JobRecord]:
    return _job_records(tx, definitions.page_of_jobs(tx, *_paging(selector, after, limit)))


def jobs_with_keys(tx: Transaction, keys: Iterable[str]) -> list[JobRecord]:
    return _job_records(tx, sorted(definition_index.rows_of(tx, "job", keys)))


def _job_records(tx: Transaction, rows: Sequence[Any]) -> list[JobRecord]:
    changes = ChangeSet(tx)
    changes.know_options({row.key: job_options(row.options) for row in rows})
    pauses = ActivePauses(changes, [(None, row.key) for row in rows], tx.now)
    return [
        JobRecord(
            row.key,
            job_options(row.options).handler,
            unpack(job_options(row.options).packed_in_full),
            unpack(row.data),
            None if row.state is None else unpack(row.state),
            _last_to_end(pauses.of(None, row.key)),
            row.source,
            origins_of(row.layers),
            tuple(map(Pause.of, pauses.of(None, row.key))),
        )
        for row in rows
    ]


def trigger_row(tx: Transaction, key: str) -> TriggerRow:
    key = parse_key(key, "trigger")
    for row in trigger_store.get(tx, [key]):
        return row
    raise not_found(tx, "trigger", key)


def timeline(tx: Transaction, key: str) -> Timeline:
    return timeline_for(tx, trigger_row(tx, key))


def triggers(
    tx: Transaction, selector: str | None, job: str | None, after: str | None, limit: int | None
) -> list[TriggerRecord]:
    job = None if job is None else parse_key(job, "job")
    return trigger_records(
        tx, definitions.page_of_triggers(tx, *_paging(selector, after, limit), job)
    )


def trigger_records(tx: Transaction, rows: Sequence[TriggerRow]) -> list[TriggerRecord]:
    changes = ChangeSet(tx)
    pairs = [(row.key, job) for row in rows for job in row.job_keys]
    changes.load_options(job for _, job in pairs)
    pauses = ActivePauses(changes, pairs, tx.now)
    return [_trigger(row, pauses) for row in rows]


def _trigger(row: TriggerRow, pauses: ActivePauses) -> TriggerRecord:
    # A trigger counts as paused only if none of its jobs would run.
    by_job = [pauses.of(row.key, job) for job in row.job_keys]
    pause = _last_to_end(by_job[0]) if all(by_job) else None
    state: TriggerState
    if row.error is not None:
        state = "set_aside"
    elif row.wake_at is None:
        state = "unscheduled" if row.cursor_at == UNSCHEDULED else "finished"
    else:
        state = "paused" if pause else "active"
    return TriggerRecord(
        row.key,
        row.job_keys,
        listed_schedule(row.anchored),
        unpack(stored_options(row.options).packed_in_full),
        unpack(row.data),
        state,
        instant(row.next_fire_at),
        pause,
        row.error,
        row.source,
        tuple(map(Pause.of, dict.fromkeys(each for of_job in by_job for each in of_job))),
    )


def _last_to_end(pauses: Sequence[PauseRow]) -> Pause | None:
    return Pause.of(max(pauses, key=lambda each: each.until or inf)) if pauses else None


def calendars(tx: Transaction) -> list[CalendarRecord]:
    return [
        CalendarRecord(row.key, listed_calendar(row.definition), row.source)
        for row in definitions.all_calendars(tx)
    ]


def changes(tx: Transaction, key: str | None, after: str | None, limit: int) -> list[LoggedChange]:
    return [
        LoggedChange(
            row.kind,
            row.key,
            row.action,
            row.detail,
            instant(row.changed_at),
            row.id,
            row.who,
            row.origin,
            None if row.old is None else unpack(row.old),
        )
        for row in definitions.recent_changes(tx, key, limit, after)
    ]
