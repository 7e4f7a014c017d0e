"""Settles calls that have a key: each becomes a run, or is merged into one that the key has.

A key's unfinished runs form a line. The first holds the key, and those behind it are successors.
A call is a row whose `on_duplicate` is still set. It is stored like that when it cannot be settled
at once, as in a caller's transaction, and `AdmitRuns` then settles it.
"""

import time
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from dispatcher.common.data import fingerprint
from dispatcher.common.times import SECOND
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import expires_at, has_expired, set_first_state
from dispatcher.store import backlog, keyed_runs, runs
from dispatcher.store.run_row import JobAndKey, OnDuplicate, Reason, RunRow, State

# A run that ends wakes its successor, so this recheck is only a fallback.
SUCCESSOR_RECHECK = 30 * SECOND
LOCKED_PAUSE = SECOND // 20
# The engine locks a run for some milliseconds. A call waits that out, but not a caller's lock.
PAUSES_FOR_LOCKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.1)
# With pauses that double, this comes to eight seconds. Overlapping transactions could otherwise
# hold a run back for ever. A call that is still open after that gets a run of its own.
MOST_WAITS_FOR_CALLS = 5
PAYLOADS_AT_ONCE = 50

_MERGES = (OnDuplicate.MERGE, OnDuplicate.MERGE_AT)
_REPEATS = (*_MERGES, OnDuplicate.KEEP)


class Placed(NamedTuple):
    """The id by which a caller can follow its call, and whether the call made a run."""

    run_id: str
    created: bool


def place_calls(changes: ChangeSet, calls: Sequence[RunRow]) -> dict[str, Placed]:
    """Settle new calls if that blocks nobody, and store the rest to be settled later.

    A transaction of our own must have taken `keyed_runs.lock` on their keys.
    """
    tx = changes.tx
    placed: dict[str, Placed] = {}
    if tx.is_borrowed and not tx.excludes_writers:
        may_read = keyed_runs.note_open_calls(tx, calls, _REPEATS)
        return _store_unsettled(changes, calls, may_read)
    for pause in (0, *PAUSES_FOR_LOCKS):
        if pause:
            time.sleep(pause)
        placed |= _settle(changes, {call.job_and_key for call in calls}, calls)[1]
        changes.write()
        if not (calls := [call for call in calls if call.id not in placed]):
            return placed
    return placed | _store_unsettled(changes, calls, may_read=True)


def settle_stored(changes: ChangeSet, due: Sequence[RunRow]) -> None:
    """Settle the lines of these stored calls and successors, or have them looked at again soon."""
    keys = keyed_runs.lock(changes.tx, {run.job_and_key for run in due}, wait=False)
    settled = _settle(changes, keys, ())[0]
    for run in due:
        if run.job_and_key not in settled:
            run.next_action_at = changes.now + LOCKED_PAUSE
            changes.update(run)


def hold_for_open_calls(changes: ChangeSet, due: Iterable[RunRow]) -> None:
    """Keep back each run that a call may yet be merged into, so that it sees that call's commit."""
    fresh = [run for run in due if run.key and not run.was_published]
    fresh = [run for run in fresh if run.setbacks < MOST_WAITS_FOR_CALLS]
    awaiting = keyed_runs.awaiting_calls(changes.tx, fresh)
    for run in fresh:
        if run.id in awaiting:
            until = changes.now + transitions.setback_pause(run)
            transitions.hold(changes, run, Reason.OPEN_CALL, None, until)


def _effect(
    changes: ChangeSet, call: RunRow, last: RunRow | None
) -> Literal["own_run", "nothing", "changes_run"]:
    """Say what a call does, given the last run in its key's line."""
    # A follow-up meets its own parent if that has succeeded late, and has yet to end.
    if last is None or last.cancel is not None or last.id == call.parent:
        return "own_run"
    if last.state != State.RUNNING and has_expired(last, changes.options(last.job), changes.now):
        return "own_run"
    if call.unique_for:
        return "nothing"
    if not last.was_published:
        return "nothing" if call.on_duplicate == OnDuplicate.KEEP else "changes_run"
    # A run that set out between a stored call and its commit has not seen what that committed.
    missed_it = not call.data and (last.started_at or last.sent_at or 0) > call.created_at
    return "nothing" if _is_repeat(call, last) and not missed_it else "own_run"


def _is_repeat(call: RunRow, run: RunRow) -> bool:
    is_equal = call.fingerprint == run.fingerprint
    return call.on_duplicate == OnDuplicate.KEEP or (call.on_duplicate in _MERGES and is_equal)


def _successes(changes: ChangeSet, rows: Iterable[RunRow]) -> dict[JobAndKey, RunRow]:
    """Find the last success of each key for which one could stand for a call."""
    wanted = (
        run.job_and_key
        for run in rows
        if not run.holds_key and (run.unique_for or (run.on_duplicate in _REPEATS and not run.data))
    )
    return keyed_runs.last_successes(changes.tx, wanted)


def _success_for(call: RunRow, success: RunRow | None, last: RunRow | None) -> RunRow | None:
    """Return the success if it stands for this call: it is recent, or was running at the time."""
    if success is None or call.holds_key or call.was_published or success.id == call.parent:
        return None
    began, ended = success.started_at or 0, success.finished_at or 0
    if call.unique_for:
        return success if call.created_at - call.unique_for < ended else None
    was_running = last is None and began <= call.created_at < ended
    return success if was_running and _is_repeat(call, success) else None


def _store_unsettled(
    changes: ChangeSet, calls: Sequence[RunRow], may_read: bool
) -> dict[str, Placed]:
    """Only read and insert. What each call will come to is judged by the runs that can be seen."""
    visible = calls if may_read else ()
    lasts = keyed_runs.last_unfinished(changes.tx, (call.job_and_key for call in visible))
    successes, placed = _successes(changes, visible), {}
    for call in calls:
        last = lasts.get(pair := call.job_and_key)
        effect = _effect(changes, call, last)
        success = _success_for(call, successes.get(pair), last)
        if call.unique_for and (served_by := last if effect == "nothing" else success):
            placed[call.id] = Placed(served_by.id, False)
            continue
        # Even a repeat is stored, as a call that cannot be seen from here may come before it.
        changes.new_runs.append(call)
        if last and effect != "own_run" and _is_repeat(call, last):
            placed[call.id] = Placed(last.id, False)
        else:
            # The call's own id leads to whichever run it ends up in.
            lasts[pair], placed[call.id] = call, Placed(call.id, effect == "own_run")
    changes.write()
    return placed


def _settle(
    changes: ChangeSet, keys: set[JobAndKey], new_calls: Sequence[RunRow]
) -> tuple[set[JobAndKey], dict[str, Placed]]:
    """Settle each of these keys whose runs can all be locked. Return those, and what calls did."""
    in_line = keyed_runs.ids_in_line(changes.tx, keys)
    # A long line is settled in parts, and a new call must wait for the last part.
    if len(in_line) >= keyed_runs.MOST_IN_LINE:
        keys, new_calls = set(in_line.values()), ()
    stored = {run.id: run for run in changes.track(runs.claim(changes.tx, in_line))}
    keys = keys - {pair for run_id, pair in in_line.items() if run_id not in stored}
    rows = sorted(
        (stored[run_id] for run_id, pair in in_line.items() if pair in keys),
        key=lambda run: not run.holds_key,
    )
    # Otherwise expired successors would pile up behind a run that is stuck.
    rows = [run for run in rows if run.holds_key or not transitions.expire(changes, run)]
    # Release 0.1.0 stored no fingerprints.
    backlog.load_payloads(changes.tx, old := [run for run in rows if run.fingerprint is None])
    for run in old:
        run.fingerprint = fingerprint(run.data)
    rows += [call for call in new_calls if call.job_and_key in keys]
    lines = _Lines(changes, _successes(changes, rows), set(stored))
    placed = {run.id: lines.add(run) for run in rows}
    lines.finish()
    return keys, placed


class _Lines:
    """Takes each key's rows in order: its holder, its successors, and then its calls."""

    def __init__(
        self, changes: ChangeSet, successes: dict[JobAndKey, RunRow], stored: set[str]
    ) -> None:
        self._changes = changes
        self._successes = successes
        self._stored = stored
        self._lasts: dict[JobAndKey, RunRow] = {}
        # Each run that does not hold its key yet, with the run ahead of it.
        self._unplaced: dict[RunRow, RunRow | None] = {}
        # Each run that calls have changed, with the call whose data it takes.
        self._sources: dict[RunRow, RunRow] = {}
        # The same for the calls whose meta and trace it takes, which a merge leaves alone.
        self._replacers: dict[RunRow, RunRow] = {}

    def add(self, row: RunRow) -> Placed:
        last = self._lasts.get(pair := row.job_and_key)
        effect = _effect(self._changes, row, last) if row.on_duplicate else "own_run"
        success = _success_for(row, self._successes.get(pair), last)
        if (served_by := success or (None if effect == "own_run" else last)) is None:
            row.on_duplicate, self._lasts[pair] = None, row
            if not row.holds_key:
                self._unplaced[row] = last
            if row.id not in self._stored:
                self._changes.new_runs.append(row)
            return Placed(row.id, True)
        if success is None:
            served_by.merged_calls += 1
            self._save(served_by)
            if effect == "changes_run":
                self._change(served_by, row)
        if row.id in self._stored:
            transitions.skip(self._changes, row, Reason.MERGED, served_by.id)
        return Placed(served_by.id, False)

    def _change(self, run: RunRow, call: RunRow) -> None:
        changes, due_at, queue = self._changes, call.scheduled_for, run.own_queue
        job = changes.options(run.job)
        if call.on_duplicate == OnDuplicate.MERGE:
            due_at = min(due_at, run.scheduled_for)
        elif call.on_duplicate == OnDuplicate.DEBOUNCE and job and job.max_wait_micros:
            due_at = min(due_at, max(run.created_at + job.max_wait_micros, call.created_at))
        if call.on_duplicate not in _MERGES:
            run.priority, run.own_queue, run.expires = call.priority, call.own_queue, call.expires
            self._replacers[run] = call
        run.fingerprint, run.checked, run.unique_for = call.fingerprint, call.checked, None
        if has_moved := run.lane != call.lane:
            transitions.free_places(changes, run)
            run.lane = call.lane
        self._sources[run] = call
        # A run that is due keeps its place, or a stream of calls could keep it from ever starting.
        keeps_place = max(due_at, run.scheduled_for) <= changes.now and queue == run.own_queue
        if not keeps_place or expires_at(call, job) is not None:
            run.scheduled_for = due_at
        if run.holds_key and job and (has_moved or not keeps_place):
            transitions.reschedule(changes, run, job, due_at)

    def finish(self) -> None:
        changes = self._changes
        # The data comes first, because a new run's lane is read from it.
        remaining = iter(self._sources.items())
        while some := list(islice(remaining, PAYLOADS_AT_ONCE)):
            self._rewrite([(run, call, self._replacers.get(run, run)) for run, call in some])
        for run, ahead in self._unplaced.items():
            if (job := changes.options(run.job)) is None:
                transitions.cancel(changes, run, Reason.JOB_REMOVED)
            elif ahead is None:
                run.holds_key, run.detail = True, None
                # A run that is retried by hand is due at once, whenever it was due before.
                due_at = run.scheduled_for if run.attempt == 1 else changes.now
                set_first_state(run, job, due_at, changes.now)
            else:
                run.reason, run.detail = Reason.SUCCESSOR, ahead.id
                run.next_action_at = changes.now + SUCCESSOR_RECHECK
            self._save(run)

    def _rewrite(self, some: list[tuple[RunRow, RunRow, RunRow]]) -> None:
        read = [row for _, *rows in some for row in rows if row.id in self._stored]
        backlog.load_payloads(self._changes.tx, read)
        for run, source, replacer in some:
            run.data, run.filling = source.data, source.filling
            run.trace, run.meta = replacer.trace, replacer.meta
        runs.rewrite(
            self._changes.tx, stored := [run for run, *_ in some if run.id in self._stored]
        )
        for row in (*read, *stored):
            # Payloads may be large, so only a few are in memory at once.
            row.data = b""

    def _save(self, run: RunRow) -> None:
        if run.id in self._stored:
            self._changes.update(run)
