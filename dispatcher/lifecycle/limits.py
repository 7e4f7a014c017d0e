"""Admits the runs that wait under limits: their lanes' first, and then a shared one's.

A job with no `per` has one lane, "". Any number of lanes are served with the same few statements.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from dispatcher.common.times import SECOND
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.limit import Rated
from dispatcher.lifecycle import batches, transitions
from dispatcher.lifecycle.active_pauses import ActivePauses
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.late_runs import is_too_late, skip_late_runs
from dispatcher.lifecycle.too_new import hold_if_too_new
from dispatcher.store import aliases, backlog, lanes, limit_queues, runs
from dispatcher.store.lanes import BATCHES, SHARED_LIMITS, Note
from dispatcher.store.run_row import Lane, Origin, Reason, RunRow, State

BATCH = 500
# All the lanes that are served together may admit about this many runs.
MOST_ADMITTED = 2000
# Nobody announces the end of a lock on a run, nor that a newer scheduler is needed.
LOCKED_RECHECK = SECOND
RECHECK = 10 * SECOND
# A turn that is up to this late does not delay the next ones, so that fast rates are reached.
RATE_SLACK = SECOND // 20


def serve_woken(changes: ChangeSet, due: Collection[Lane] = ()) -> list[RunRow]:
    """Write the changes, and serve these lanes and those that the changes woke.

    Return the runs that became pending. What this changes is left for the caller to write.
    """
    admitted = []
    for serve, kind in (
        (_serve_lanes, None),
        (_serve_shared, SHARED_LIMITS),
        (batches.serve, BATCHES),
    ):
        wanted = {*due, *changes.lanes_to_wake}
        own = {each for each in wanted if (each[0] if each[0].startswith("*") else None) == kind}
        if not own:
            continue
        woken, changes.lanes_to_wake = changes.lanes_to_wake, set()
        changes.write()
        notes = lanes.take(changes.tx, own)
        changes.has_served |= bool(notes)
        admitted += serve(changes, list(notes.values()))
        changes.notes += [note for note in notes.values() if _set_wake(note, changes.now)]
        # Each note says when to serve its lane next, so the wakes that serving caused are spent.
        changes.lanes_to_wake = (woken | changes.lanes_to_wake) - notes.keys()
    return [run for run in admitted if run.state == State.PENDING]


def _set_wake(note: Note, now: int) -> bool:
    """Have the lane served when the note runs out, if not before. Say whether it is needed."""
    rate = note.rate_next_at if (note.rate_next_at or 0) > now else None
    note.wake_at = note.held_until or note.wake_at or rate
    return note.wake_at is not None


class _Turns:
    """How many runs a rate limit and any hold allow now. It keeps its state in the note."""

    def __init__(self, limit: Rated, note: Note, unstarted: int, now: int) -> None:
        self._note, self._spacing = note, limit.spacing_micros or 0
        self.left = 0 if note.held_until else BATCH
        if not self._spacing:
            note.rate_next_at = None
            return
        most, next_at = limit.most_unstarted, note.rate_next_at or 0
        furthest = now + most * self._spacing
        if next_at < now - RATE_SLACK:
            next_at = now
        if unstarted >= most and next_at <= now:
            next_at = furthest
        note.rate_next_at = next_at = min(next_at, furthest)
        self.left = max(0, min(self.left, (now - next_at) // self._spacing + 1, most - unstarted))

    def take(self) -> None:
        self.left -= 1
        if self._note.rate_next_at is not None:
            self._note.rate_next_at += self._spacing

    def wait_for_next(self, now: int) -> None:
        self._note.wake_at = max(self._note.rate_next_at or now, now)


class _Lane:
    def __init__(self, changes: ChangeSet, job: JobOptions, note: Note, places: Any) -> None:
        self.job, self.note, self.id = job, note, (note.job, note.lane)
        self._changes, self._first_holder = changes, places.first
        self._turns = _Turns(job, note, places.unstarted, changes.now)
        self.free = self._room = BATCH
        self._retries = places.ready_to_retry
        if job.is_exclusive:
            self.free = max(0, job.max_concurrent - places.taken)
            # If the limit was just set or lowered, more runs than it allows may hold places.
            self._room = job.max_concurrent - places.taken + places.between_attempts
        self.drops = job.overlap in ("skip", "replace")
        self.asked = 0

    @property
    def capacity(self) -> int:
        return max(0, min(self.free + self._retries, self._room, self._turns.left))

    def rivals(self, head: Sequence[RunRow]) -> list[RunRow]:
        # Backfills and runs retried by hand were asked for explicitly, so they always wait.
        return [
            r for r in head if not r.admitted and r.origin != Origin.BACKFILL and r.attempt == 1
        ]

    def admit(self, head: Sequence[RunRow]) -> list[RunRow]:
        if self.job.overlap == "skip" and len(rivals := self.rivals(head)) > self.free:
            for run in rivals[self.free :]:
                winner = self._first_holder or rivals[0].id
                transitions.skip(self._changes, run, Reason.OVERLAP, winner)
        admitted = []
        for run in head:
            if run.state == State.WAITING and self.capacity and (run.admitted or self.free):
                self._retries -= run.admitted and self._retries > 0
                self.free -= not run.admitted
                self._room -= 1
                self._turns.take()
                transitions.admit(self._changes, run, self.job)
                admitted.append(run)
        if not self._turns.left:
            self._turns.wait_for_next(self._changes.now)
        return admitted


def _serve_lanes(changes: ChangeSet, notes: Sequence[Note]) -> list[RunRow]:
    tx, served = changes.tx, {}
    changes.load_options(note.job for note in notes)
    places = limit_queues.places(tx, [(note.job, note.lane) for note in notes])
    for note in notes:
        if (job := changes.options(note.job)) is None or job.unknown:
            _clear_queue(changes, note, job)
            continue
        if new_key := places[note.job, note.lane].renamed_to:
            _pass_on(changes, note, new_key)
            continue
        lane = served[note.job, note.lane] = _Lane(changes, job, note, places[note.job, note.lane])
        lane.asked = BATCH if lane.drops else min(lane.capacity, MOST_ADMITTED // len(notes) or 1)
    in_order = [lane for lane in served.values() if lane.job.ordered and lane.asked and lane.free]
    claimed = _claim_first_in_order(changes, in_order)
    wanted = [(*lane.id, lane.asked) for lane in served.values() if lane.asked]
    claimed = changes.track(claimed + limit_queues.claim_heads(tx, wanted))
    skip_late_runs(changes, claimed)
    heads, found = defaultdict(list), defaultdict[Lane, int](int)
    for run in claimed:
        found[run.job, run.lane] += 1
    for run in sorted(_still_waiting(changes, _in_right_lanes(changes, claimed)), key=_in_turn):
        heads[run.job, run.lane].append(run)
    _replace(changes, [each for each in served.values() if each.job.overlap == "replace"], heads)
    # Lanes go in the order of their first runs, and then those that have none.
    in_turn = dict.fromkeys([*heads, *served])
    admitted = [run for lane in in_turn for run in served[lane].admit(heads[lane])]
    unsure = []
    for lane in served.values():
        # With no free place, only a retry can go. If the claim went past those, they are locked.
        is_stuck = not lane.free and not all(run.admitted for run in heads[lane.id])
        if (lane.capacity and not is_stuck and found[lane.id] >= max(lane.asked, 1)) or (
            lane.drops and found[lane.id] == BATCH and any(r.finished_at for r in heads[lane.id])
        ):
            lane.note.wake_at = changes.now
        elif lane.capacity and lane.asked:
            unsure.append(lane.id)
    if unsure:
        # These lanes have room, so any run that is left in their queues was locked.
        woken, changes.lanes_to_wake = changes.lanes_to_wake, set()
        changes.write()
        changes.lanes_to_wake = woken
        for each in limit_queues.not_empty(tx, unsure):
            served[each].note.wake_at = changes.now + LOCKED_RECHECK
    return admitted


def _pass_on(changes: ChangeSet, note: Note, new_key: str) -> None:
    """A transaction that overlapped a rename has left this note, and perhaps runs, behind."""
    aliases.move_unfinished(changes.tx, note.job, new_key)
    changes.notes.append(replace(note, job=new_key, wake_at=changes.now))
    note.rate_next_at = note.held_until = None


def _in_right_lanes(changes: ChangeSet, claimed: list[RunRow]) -> list[RunRow]:
    """Move the runs whose callers committed after `per` was added or removed. Return the rest."""
    jobs = {run: job for run in claimed if (job := changes.options(run.job))}
    doubtful = [run for run, job in jobs.items() if bool(job.per) != bool(run.lane)]
    moved = set()
    for run in doubtful:
        backlog.load_payloads(changes.tx, [run])
        if (lane := jobs[run].lane_of(run.data)) != run.lane:
            limit_queues.set_lanes(changes.tx, [(run.id, lane)])
            run.lane = lane
            transitions.hold(changes, run, Reason.OVERLAP, None, changes.now)
            moved.add(run)
    return [run for run in claimed if run not in moved]


def _in_turn(run: RunRow) -> tuple[object, ...]:
    return not run.admitted, -run.priority, run.scheduled_for, run.id


def _still_waiting(changes: ChangeSet, claimed: Sequence[RunRow]) -> list[RunRow]:
    """Deal with the runs that have expired or are paused, and return the others."""
    if not claimed:
        return []
    pauses = ActivePauses.over_runs(changes, claimed)
    waiting = (run for run in claimed if run.state == State.WAITING)
    return [r for r in waiting if not (transitions.expire(changes, r) or pauses.hold_back(r))]


def _clear_queue(changes: ChangeSet, note: Note, job: JobOptions | None) -> None:
    """Empty the queue of a job that has been removed, or that needs a newer scheduler."""
    head = changes.track(limit_queues.claim_heads(changes.tx, [(note.job, note.lane, BATCH)]))
    for run in head:
        if job is None:
            transitions.cancel(changes, run, Reason.JOB_REMOVED)
        else:
            hold_if_too_new(changes, run, job)
    note.wake_at = changes.now if head else None


def _claim_first_in_order(changes: ChangeSet, ordered: Sequence[_Lane]) -> list[RunRow]:
    """Lock the next run of each ordered lane that has a free place, if that run is ready."""
    tx, by_id = changes.tx, {lane.id: lane for lane in ordered}
    # A retry by hand moves a run back from the history. Read in this order, it is in one or both.
    held = limit_queues.held_by_failure(tx, list(by_id))
    firsts = limit_queues.first_in_order(tx, [lane for lane in by_id if lane not in held])
    wanted = {run_id: by_id[lane] for lane, run_id in firsts.items()}
    claimed = runs.claim(tx, wanted)
    for run_id in wanted.keys() - {run.id for run in claimed}:
        wanted[run_id].note.wake_at = changes.now + LOCKED_RECHECK
    for lane in ordered:
        lane.asked = 0
    return [run for run in claimed if run.state == State.WAITING and run.next_action_at is None]


def _replace(
    changes: ChangeSet, replacing: Sequence[_Lane], heads: dict[Lane, list[RunRow]]
) -> None:
    rivals_in = {lane.id: rivals for lane in replacing if (rivals := lane.rivals(heads[lane.id]))}
    holders_in, replaced_by = defaultdict(list), {}
    for holder in limit_queues.holders(changes.tx, list(rivals_in)):
        if holder.cancel is None:
            holders_in[holder.job, holder.lane].append(holder)
    for lane in (each for each in replacing if each.id in rivals_in):
        rivals, most = (
            sorted(rivals_in[lane.id], key=attrgetter("scheduled_for", "id")),
            lane.job.max_concurrent,
        )
        for run in rivals[:-most]:
            transitions.skip(changes, run, Reason.OVERLAP, rivals[-1].id)
        staying = sorted(holders_in[lane.id], key=attrgetter("scheduled_for"))
        excess = max(0, len(staying) + min(len(rivals), most) - most)
        for holder in [each for each in staying if each.origin != Origin.BACKFILL][:excess]:
            replaced_by[holder.id] = rivals[-1].id
            lane.note.wake_at = changes.now + LOCKED_RECHECK
    for run in changes.track(runs.claim(changes.tx, replaced_by)):
        transitions.cancel(changes, run, Reason.REPLACED, replaced_by[run.id])
        if run.finished_at is not None:
            changes.notes.append(Note(run.job, run.lane, changes.now))


def _serve_shared(changes: ChangeSet, notes: Sequence[Note]) -> list[RunRow]:
    tx, admitted = changes.tx, []
    for note in notes:
        if (limit := changes.limit(note.lane)) is None or limit.unknown:
            is_needed = limit_queues.SHARED_QUEUES.shares(tx, note.lane, 1)
            note.wake_at = changes.now + RECHECK if is_needed else None
            continue
        places = limit_queues.shared_places(tx, note.lane)
        turns = _Turns(limit, note, places.unstarted, changes.now)
        free = min(
            turns.left, limit.max_concurrent - places.taken if limit.max_concurrent else BATCH
        )
        shares = limit_queues.SHARED_QUEUES.shares(tx, note.lane, free) if free > 0 else []
        claimed = changes.track(runs.read(tx, limit_queues.SHARED_QUEUES.claim(tx, shares)))
        for run in sorted(_still_waiting(changes, claimed), key=attrgetter("ready_at", "turn")):
            if (job := changes.options(run.job)) is None:
                transitions.cancel(changes, run, Reason.JOB_REMOVED)
                continue
            if run.attempt == 1 and run.sends == 0 and is_too_late(run, changes.now):
                transitions.skip(changes, run, Reason.MISFIRE, Reason.LIMIT)
                continue
            free -= 1
            turns.take()
            transitions.let_go(changes, run, job)
            admitted.append(run)
        if not turns.left:
            turns.wait_for_next(changes.now)
        elif shares and free > 0:
            note.wake_at = changes.now + (0 if claimed else LOCKED_RECHECK)
    return admitted
