"""Settles triggers: every instant up to now becomes a run, or part of a skipped range."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from dispatcher.common.data import merge_data
from dispatcher.common.times import SECOND, from_micros, to_micros
from dispatcher.common.values import EMPTY_MAP
from dispatcher.definitions.job import JobDefinition
from dispatcher.definitions.starting_now import StartingNow
from dispatcher.definitions.stored import TooNew
from dispatcher.definitions.trigger import (
    TriggerOptions,
    listed_schedule,
    stored_options,
    timeline_of,
)
from dispatcher.formats.placeholders import filling_for_fire
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.job_for_request import not_found
from dispatcher.lifecycle.new_runs import set_first_state
from dispatcher.schedules import Timeline, jitter_offset, settle
from dispatcher.store import definition_index, finished_runs, logged_changes, triggers, waiting_runs
from dispatcher.store.backlog import BATCH_BYTES
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.ids import instant_id, new_id
from dispatcher.store.logged_changes import LogEntry
from dispatcher.store.pauses import PauseRow
from dispatcher.store.run_row import Origin, Reason, RunRow, State
from dispatcher.store.triggers import TriggerRow

FIRES_PER_TURN = 100
RUNS_PER_BATCH = 2000
SET_ASIDE_FOR = 60 * SECOND
# A smaller step back of the clock is simply waited out.
CLOCK_TOLERANCE = 30 * SECOND

# A trigger that a handler has unscheduled gets this cursor, which is past every possible instant.
UNSCHEDULED = to_micros(datetime.fromisoformat("9000-01-01T00:00Z"))


class _Range(NamedTuple):
    first: int
    last: int
    reason: str
    detail: str | None


class _Settled(NamedTuple):
    timeline: Timeline
    options: TriggerOptions
    # This is the policy for runs that wait too long, or None if they are never skipped.
    misfire: str | None
    one_off: bool
    fires: list[int]
    skipped: list[_Range]
    cursor_at: int
    next_fire_at: int | None
    wake_at: int | None


class Firing:
    """Settles locked triggers into a `ChangeSet`. The caller saves the triggers and writes it."""

    def __init__(self, changes: ChangeSet, rows: Sequence[TriggerRow]) -> None:
        self._changes = changes
        self._rows = rows
        names = {
            name for each in {r.options for r in rows} for name in stored_options(each).calendars
        }
        self._calendars = definition_index.packed_calendars(changes.tx, names)
        pairs = [(row.key, job) for row in rows for job in row.job_keys]
        changes.load_definitions(job for _, job in pairs)
        self._pauses = ActivePauses(
            changes, pairs, min(min(row.cursor_at for row in rows), changes.now)
        )
        stale = waiting_runs.stale(changes.tx, (row.key for row in rows))
        self._backed_up = {(trigger, job) for trigger, job, _, _ in stale}
        # Triggers with the same schedule, options and cursor share one search.
        self._searched: dict[tuple[bytes, bytes, int], _Settled] = {}
        self._bytes = 0

    def settle(self) -> Sequence[TriggerRow]:
        """Settle as many as fit in one batch, in order, and return those."""
        made, count = self._changes.new_runs, 0
        for row in self._rows:
            self._settle(row)
            count += 1
            if len(made) >= RUNS_PER_BATCH or self._bytes >= BATCH_BYTES:
                break
        # A pending run may go straight to the publisher, which does not look for holds.
        for run in self._pauses.held_among(each for each in made if each.state == State.PENDING):
            run.state, run.admitted, run.next_action_at = State.WAITING, False, self._changes.now
        return self._rows[:count]

    def _settle(self, row: TriggerRow) -> None:
        changes, alike = self._changes, (row.anchored, row.options, row.cursor_at)
        if (settled := self._searched.get(alike)) is None:
            try:
                settled = self._searched[alike] = self._search(row)
            except TooNew as error:
                set_aside(row, str(error), changes.now)
                return
        for key in row.job_keys:
            if (job := changes.definition(key)) is None:
                raise not_found(changes.tx, "job", key)
            self._record(row, job, settled)
        if row.wake_at is not None and settled.wake_at is None:
            changes.triggers_finished.append(row.key)
        row.cursor_at, row.next_fire_at = settled.cursor_at, settled.next_fire_at
        row.wake_at, row.error = settled.wake_at, None

    def _search(self, row: TriggerRow) -> _Settled:
        options, now = stored_options(row.options), self._changes.now
        due = row.next_fire_at
        if due is not None and 0 <= now - due <= options.threshold_micros and not options.calendars:
            on_time = _settle_on_time(row.anchored, row.options, due)
            if on_time.wake_at is None or on_time.wake_at > now:
                return on_time._replace(cursor_at=now)
        timeline = timeline_of(row.anchored, options, self._calendars)
        return _settle(timeline, options, row.cursor_at, due, now)

    def _record(self, row: TriggerRow, job: JobDefinition, settled: _Settled) -> None:
        changes, now, options = self._changes, self._changes.now, settled.options
        pauses = self._pauses.of(row.key, job.key)
        ranges = [
            part for each in settled.skipped for part in _split(each, pauses, settled.timeline)
        ]
        held = (row.key, job.key) in self._backed_up and settled.misfire is not None
        held = held or bool(pauses and _covering(pauses, now))
        data = merge_data(job.data, row.data)
        priority = job.options.priority if options.priority is None else options.priority
        for instant in settled.fires:
            # Like a one-off, the first fire of a trigger that is defined as paused is not skipped.
            is_first = options.paused and instant == row.anchored_at and is_starting(row)
            waits = settled.one_off or is_first
            if pauses and not waits and (pause := _covering(pauses, instant)):
                ranges.append(_Range(instant, instant, Reason.PAUSED, pause.reason))
                continue
            due_at = instant
            if options.jitter:
                due_at += to_micros(jitter_offset(row.key, from_micros(instant), options.jitter))
            run_id = instant_id(changes.tx.store_id, row.key, job.key, instant)
            run = RunRow(run_id, job.key, row.key, Origin.TRIGGER, instant, now, priority)
            run.data = data
            if job.options.publish is not None:
                run.filling = filling_for_fire(instant, settled.timeline.schedule.zone)
            if settled.misfire is not None and not waits:
                run.misfire = settled.misfire
                run.stale_at = max(due_at, now) + options.threshold_micros
            changes.new_runs.append(set_first_state(run, job.options, due_at, now, held))
            self._bytes += len(data)
        changes.new_runs += [_range_row(now, row.key, job.key, each) for each in ranges]


def is_starting(row: TriggerRow) -> bool:
    """Whether the trigger has `start = "now"`, and has yet to make that fire."""
    return row.cursor_at < row.anchored_at and isinstance(
        listed_schedule(row.schedule), StartingNow
    )


@lru_cache(maxsize=4096)
def _settle_on_time(anchored: bytes, packed_options: bytes, due: int) -> _Settled:
    """Settle one instant that is on time. Equal triggers get equal results, so they are cached."""
    options = stored_options(packed_options)
    return _settle(timeline_of(anchored, options, {}), options, due - 1, due, due)


def _settle(
    timeline: Timeline, options: TriggerOptions, cursor: int, first: int | None, now: int
) -> _Settled:
    found = settle(
        timeline,
        from_micros(cursor),
        from_micros(now),
        misfire=options.misfire,
        threshold=options.misfire_threshold,
        limit=FIRES_PER_TURN,
        first=None if first is None else from_micros(first),
    )
    one_off = timeline.schedule.kind == "at"
    return _Settled(
        timeline,
        options,
        None if one_off or options.misfire == "fire_all" else options.misfire,
        one_off,
        [to_micros(fire) for fire in found.fires],
        [_Range(to_micros(s.first), to_micros(s.last), s.reason, s.detail) for s in found.skipped],
        to_micros(found.cursor),
        _micros(found.next_fire_at),
        # A trigger that is still catching up goes behind whatever else is due.
        None if found.wake_at is None else max(to_micros(found.wake_at), now),
    )


def _range_row(now: int, trigger: str, job: str, skipped: _Range) -> RunRow:
    run = RunRow(new_id(now), job, trigger, Origin.TRIGGER, skipped.first, now, data=EMPTY_MAP)
    run.state, run.until, run.finished_at, run.attempt = State.SKIPPED, skipped.last, now, 0
    run.reason, run.detail = skipped.reason, skipped.detail
    return run


def _micros(instant: datetime | None) -> int | None:
    return None if instant is None else to_micros(instant)


def _covering(pauses: Sequence[PauseRow], instant: int) -> PauseRow | None:
    return next((pause for pause in pauses if pause.covers(instant)), None)


def _split(missed: _Range, pauses: Sequence[PauseRow], timeline: Timeline) -> Iterator[_Range]:
    """Split a misfired range, so that the parts which fell in a pause are recorded as paused."""
    if not pauses or missed.reason != Reason.MISFIRE:
        yield missed
        return
    # A range holds both the schedule's own instants and those that a calendar moved.
    sources = (timeline, timeline.schedule)
    first = missed.first
    while first <= missed.last:
        pause = _covering(pauses, first)
        edges = [pause.until] if pause else [each.paused_at for each in pauses]
        end = from_micros(
            min([missed.last, *(e - 1 for e in edges if e is not None and e > first)])
        )
        lasts = [_micros(source.last_between(from_micros(first), end)) for source in sources]
        last = max([first, *filter(None, lasts)])
        if pause:
            yield _Range(first, last, Reason.PAUSED, pause.reason)
        else:
            yield missed._replace(first=first, last=last)
        following = [_micros(source.next_after(end)) for source in sources]
        first = min([missed.last + 1, *filter(None, following)])


def set_aside(row: TriggerRow, reason: str, now: int) -> None:
    """Put a trigger off. Its cursor stays, so its instants are accounted for once it can fire."""
    row.error = reason
    if row.wake_at is not None and row.wake_at <= now:
        row.wake_at = now + SET_ASIDE_FOR


def settle_overdue(tx: Transaction, rows: Sequence[TriggerRow]) -> None:
    """Account for every instant up to now, before a definition changes under these triggers."""

    def is_active(row: TriggerRow) -> bool:
        return row.wake_at is not None and row.error is None

    overdue = list(filter(is_active, rows))
    while overdue:
        changes = ChangeSet(tx)
        settled = Firing(changes, overdue[:500]).settle()
        changes.write()
        unfinished = [row for row in settled if is_active(row) and row.cursor_at < tx.now]
        overdue[: len(settled)] = unfinished


def skip_overdue(tx: Transaction, rows: Sequence[TriggerRow]) -> None:
    """Record one skipped range for each set-aside trigger that is about to lose its schedule."""
    finished_runs.insert(
        tx,
        [
            _range_row(
                tx.now, row.key, job, _Range(first, tx.now, Reason.MISFIRE, Reason.SET_ASIDE)
            )
            for row in rows
            for job in row.job_keys
            if (first := row.next_fire_at) is not None and first <= tx.now
        ],
    )


def set_next_fire(row: TriggerRow, timeline: Timeline) -> None:
    """Work out when a trigger next fires and wakes, after its cursor or its definition changed."""
    cursor, options = from_micros(row.cursor_at), stored_options(row.options)
    row.next_fire_at = row.wake_at = row.error = None
    if row.cursor_at != UNSCHEDULED:
        threshold = options.misfire_threshold
        found = settle(timeline, cursor, cursor, misfire="fire_all", threshold=threshold, limit=1)
        row.next_fire_at, row.wake_at = _micros(found.next_fire_at), _micros(found.wake_at)


def timeline_for(tx: Transaction, row: TriggerRow) -> Timeline:
    options = stored_options(row.options)
    return timeline_of(
        row.anchored, options, definition_index.packed_calendars(tx, options.calendars)
    )


def unschedule(tx: Transaction, keys: Sequence[str], why: str) -> None:
    """End these triggers. They stay, so that applying their file again doesn't revive them."""
    rows = [row for row in triggers.lock(tx, keys) if row.wake_at is not None]
    for row in rows:
        row.cursor_at, row.next_fire_at, row.wake_at = UNSCHEDULED, None, None
    triggers.save_progress(tx, rows)
    logged_changes.log(tx, [LogEntry("trigger", row.key, "unscheduled", why) for row in rows])
