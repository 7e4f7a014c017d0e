"""The changes of a run's state. Each function takes a row that the transaction has locked.

docs/run-states.md has the diagram, and says who makes each change.
"""

import logging
import random

from dispatcher.common.times import SECOND, to_micros
from dispatcher.common.values import pack, unpack
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.limit import RATE_HEADROOM, Rated
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import (
    has_expired,
    join_backlog,
    run_for,
    set_first_state,
    take_turn,
)
from dispatcher.protocol.messages import PackedRequest
from dispatcher.store import backlog
from dispatcher.store.attempts import AttemptRow
from dispatcher.store.backlog import READY_FRONT
from dispatcher.store.ids import new_id
from dispatcher.store.lanes import BATCHES, SHARED_LIMITS, Note
from dispatcher.store.run_row import Cancel, Lane, Origin, Reason, RunRow, State

log = logging.getLogger("dispatcher")

MOST_LOSSES = 3
MOST_SUSPECTS = 100
SPREAD_PER_RUN = SECOND // 50
# Workers without the handler may take some of the offers.
OFFERS_PER_FREE_SLOT = 4
LONGEST_BACKOFF = 3600 * SECOND


def hold(
    changes: ChangeSet, run: RunRow, reason: Reason, detail: str | None, until: int | None
) -> None:
    """Make the run wait until an instant or, if that is None, in its lane's queue."""
    run.state, run.reason, run.detail, run.next_action_at = State.WAITING, reason, detail, until
    run.sent_at = None
    _leave_shared_limit(changes, run)
    # Only an overlap policy keeps a place for a run that waits.
    run.limited = (job := changes.options(run.job)) is not None and job.is_exclusive
    if until is None:
        changes.lanes_to_wake.add((run.job, run.lane))
    changes.update(run)


def admit(changes: ChangeSet, run: RunRow, job: JobOptions) -> None:
    """Give the run its place in its lane. It then waits under its shared limit, if it has one."""
    run.limited = job.is_limited
    if job.limit is None:
        let_go(changes, run, job)
        return
    run.admitted, run.next_action_at, run.shared_limit = True, None, job.limit
    run.reason, run.detail = Reason.LIMIT, job.limit
    take_turn(run, changes.now)
    changes.lanes_to_wake.add((SHARED_LIMITS, job.limit))
    changes.update(run)


def let_go(changes: ChangeSet, run: RunRow, job: JobOptions) -> None:
    """Put a run that no limit holds any longer in its queue's backlog."""
    if run.reason == Reason.LIMIT and changes.now - (run.ready_at or 0) > RATE_HEADROOM:
        _slow_down(changes, (run.job, run.lane), job, changes.now)
    if run.reason in (Reason.PAUSED, Reason.OPEN_CALL, Reason.HELD) and run.ready_at is not None:
        _rejoin_backlog(changes, run, job)
    else:
        join_backlog(run, job, changes.now)
    run.reason = run.detail = None
    changes.update(run)


def reschedule(changes: ChangeSet, run: RunRow, job: JobOptions, due_at: int) -> None:
    """Have an unpublished run wait for another time. The caller stores `scheduled_for`."""
    free_places(changes, run)
    run.scheduled_for, run.detail = due_at, None
    changes.update(set_first_state(run, job, due_at, changes.now))


def free_places(changes: ChangeSet, run: RunRow) -> None:
    """Wake whatever may have waited for this run: its lane and its shared limit."""
    _leave_shared_limit(changes, run)
    job = changes.options(run.job)
    # A run that was enqueued while its job was being removed may still be in the lane's queue.
    if run.limited if job is None else job.ordered or (run.admitted and job.is_exclusive):
        changes.lanes_to_wake.add((run.job, run.lane))


def _leave_shared_limit(changes: ChangeSet, run: RunRow) -> None:
    if run.shared_limit is not None:
        changes.lanes_to_wake.add((SHARED_LIMITS, run.shared_limit))
        run.shared_limit = None


def held_with(job: str, lane: str, options: JobOptions | None) -> Lane:
    """What `Retry(hold=True)` holds back in such a run: its shared limit, or else its lane."""
    return (SHARED_LIMITS, options.limit) if options and options.limit else (job, lane)


def expire(changes: ChangeSet, run: RunRow, begins_at: int | None = None) -> bool:
    """End an unsent run if it could not begin before it expires. Say whether it has ended."""
    if run.sends or not has_expired(run, changes.options(run.job), begins_at or changes.now):
        return False
    if run.failures or run.losses:
        run.reason, run.detail = Reason.EXPIRED, None
        finish(changes, run, State.FAILED)
        log_failure(run)
    else:
        skip(changes, run, Reason.EXPIRED, None)
    return True


def return_to_backlog(changes: ChangeSet, run: RunRow) -> None:
    """Put a run that was admitted before back in its old place, under its job's present queue."""
    if (job := changes.options(run.job)) is None:
        run.reason, run.detail = Reason.JOB_REMOVED, None
        finish(changes, run, State.CANCELLED)
    else:
        _rejoin_backlog(changes, run, job)
        changes.update(run)


def _rejoin_backlog(changes: ChangeSet, run: RunRow, job: JobOptions) -> None:
    join_backlog(run, job, None)
    # Below the floor, the run would not be found for some time. At the floor, it is still first.
    run.ready_at = max(run.ready_at or 0, READY_FRONT.floor(changes.tx, run.queue, run.priority))


def lease_for_publishing(run: RunRow, job: JobOptions, now: int) -> None:
    """Reserve the run for this scheduler. Once this commits, the broker may hold a copy."""
    run.sends += 1
    run.sent_at, run.needs_permit, run.limited = now, job.needs_permit, job.is_limited
    run.shared_limit = job.limit
    run.lease = None if job.publish else job.lease_micros


def queue(changes: ChangeSet, run: RunRow, answer_by: int | None = None) -> None:
    run.state, run.queued_at, run.next_action_at = State.QUEUED, changes.now, answer_by
    _note_sent(changes, run)
    _clear_reason(run)
    if answer_by is not None:
        # Someone else's consumer never reports a start, so its runs must not count as stale.
        _clear_stale_at(changes, run)
    changes.update(run)


def send_again(
    changes: ChangeSet,
    run: RunRow,
    reason: Reason | None,
    detail: str | None = None,
    at_once: bool = False,
) -> None:
    """Publish the same attempt again: at once, or after a pause that grows with each setback."""
    if run.cancel is not None and (run.sends == 0 or run.queue is None):
        finish(changes, run, State.CANCELLED)
    elif run.cancel is not None:
        queue(changes, run)
    elif expire(changes, run):
        return
    elif at_once:
        run.reason, run.detail = reason, detail
        return_to_backlog(changes, run)
    else:
        run.state, run.reason, run.detail, run.sent_at = State.PENDING, reason, detail, None
        run.next_action_at = changes.now + setback_pause(run)
        changes.update(run)


def setback_pause(run: RunRow) -> int:
    run.setbacks += 1
    return min(SECOND // 8 << run.setbacks, 30 * SECOND) if run.setbacks < 24 else 300 * SECOND


def start(changes: ChangeSet, run: RunRow, worker: str, delivery: str, started_at: int) -> None:
    """Make the run running, under its worker's lease."""
    is_first_report = run.state != State.RUNNING
    run.state, run.worker, run.delivery, run.next_action_at = State.RUNNING, worker, delivery, None
    changes.update(run)
    if is_first_report:
        run.started_at = started_at
        _note_sent(changes, run)
        if run.queue is not None:
            changes.taken[run.queue] += 1
        _clear_reason(run)
        _clear_stale_at(changes, run)
        changes.emit("run.started", run)
        if started_at - (run.ready_at or started_at) > RATE_HEADROOM:
            _slow_down(changes, (run.job, run.lane), changes.options(run.job), started_at)
            if name := run.shared_limit:
                _slow_down(changes, (SHARED_LIMITS, name), changes.limit(name), started_at)


def _slow_down(changes: ChangeSet, lane: Lane, limit: Rated | None, started_at: int) -> None:
    """Runs that sat in a queue start together, so their rate's next turn must make up for it."""
    if limit is not None and limit.spacing_micros:
        next_at = started_at + limit.most_unstarted * limit.spacing_micros
        changes.notes.append(Note(*lane, next_at, next_at))


def finish(changes: ChangeSet, run: RunRow, state: State, at: int | None = None) -> None:
    if run.result is not None and state != State.SUCCEEDED:
        # An earlier attempt has succeeded, and the run was only waiting for this one to end.
        state, run.error, run.reason, run.detail = State.SUCCEEDED, None, None, None
    if run.setbacks and run.worker:
        # A worker that has the handler now has a free slot.
        changes.unhandled_to_wake[run.job] += OFFERS_PER_FREE_SLOT
    job = changes.options(run.job)
    free_places(changes, run)
    run.holds_lane = state == State.FAILED and job is not None and job.ordered
    if run.batch is not None:
        changes.lanes_to_wake.add((BATCHES, run.batch))
    _clear_stale_at(changes, run)
    run.state, run.finished_at = state, at or changes.now
    run.next_action_at = run.cancel = None
    changes.update(run)
    changes.emit(f"run.{state}", run)
    if job is not None and state in (State.SUCCEEDED, State.FAILED):
        _chain(changes, run, job.on_success if state == State.SUCCEEDED else job.on_failure)


def skip(changes: ChangeSet, run: RunRow, reason: Reason, detail: str | None) -> None:
    run.reason, run.detail = reason, detail
    # A range keeps no attempts, so a run that has begun stays a record of its own.
    if run.origin == Origin.TRIGGER and run.attempt == 1 and run.started_at is None:
        run.until = run.scheduled_for
    finish(changes, run, State.SKIPPED)


def fail(
    changes: ChangeSet,
    run: RunRow,
    error: str,
    *,
    traceback: str | None = None,
    final: bool = False,
    timed_out: bool = False,
    at: int | None = None,
) -> None:
    """End this attempt in failure, and retry if the job has retries left."""
    record_attempt(changes, run, "timed_out" if timed_out else "failed", error, traceback, at)
    job = changes.options(run.job)
    run.failures += 1
    if final or job is None or run.failures > job.retries:
        run.reason, run.detail = Reason.TIMEOUT if timed_out else None, None
        finish(changes, run, State.FAILED, at)
        return
    first = to_micros(job.backoff)
    pause = min(first << min(run.failures - 1, 40), max(first, LONGEST_BACKOFF))
    # Jitter only lengthens the pause, so that `backoff` is a minimum.
    retry(changes, run, Reason.RETRY, int(pause * random.uniform(1, 1.25)))


def lose(
    changes: ChangeSet,
    run: RunRow,
    error: str,
    with_worker: bool = False,
    handed_back: bool = False,
) -> None:
    """End an attempt whose process or whole worker died, so that its outcome is unknown."""
    job, worker = changes.options(run.job), changes.worker(run.worker or "")
    crowd = worker.details.get("busy", 0) if worker is not None and with_worker else 0
    # Thousands of runs would take hours to run alone. Spread out once, few meet the culprit again.
    is_spread = crowd > MOST_SUSPECTS and run.losses == 1 and run.attempt == run.failures + 2
    # A worker that was told to stop was probably killed for being slow to, through no run's fault.
    if not (is_spread or handed_back or (worker is not None and worker.details.get("draining"))):
        run.losses += 1
        # Any run on that worker may have killed it. The last attempt shows whether this one does.
        run.alone = with_worker and run.losses == MOST_LOSSES - 1
    if job is not None and not job.recover:
        error = f"{error}; the outcome is unknown, and with recover = false it is not run again"
    elif run.losses >= MOST_LOSSES:
        error = f"{error}; gave up after {MOST_LOSSES} lost attempts"
    record_attempt(changes, run, "handed_back" if handed_back else "lost", error)
    if run.cancel is None and (job is None or not job.recover or run.losses >= MOST_LOSSES):
        run.reason, run.detail = Reason.WORKER_LOST, None
        finish(changes, run, State.FAILED)
    else:
        pause = random.randrange(crowd * SPREAD_PER_RUN) if is_spread else 0
        retry(changes, run, Reason.WORKER_LOST, pause)


def retry(changes: ChangeSet, run: RunRow, reason: Reason, pause: int) -> None:
    """Go on to the next attempt, keeping the run's place."""
    if run.cancel is not None or run.result is not None:
        finish(changes, run, State.CANCELLED)
        return
    run.sends = 0
    if expire(changes, run, changes.now + pause):
        return
    run.reason = reason
    changes.emit("run.retrying", run)
    _clear_stale_at(changes, run)
    begin_attempt(run)
    run.recovering = reason == Reason.WORKER_LOST
    if run.alone and not run.recovering:
        # It had a worker to itself and did not kill it, so the earlier losses were not its doing.
        run.alone, run.losses = False, 0
    hold(changes, run, reason, None, changes.now + pause)


def begin_attempt(run: RunRow) -> None:
    run.attempt += 1
    run.sends = run.setbacks = 0
    run.delivery = run.worker = run.refused_by = run.progress = None
    run.sent_at = run.queued_at = run.started_at = run.unhandled_since = None


def cancel(changes: ChangeSet, run: RunRow, reason: Reason, detail: str | None = None) -> None:
    """Cancel the run if no worker can still run it. Otherwise ask workers to stop it."""
    run.reason, run.detail = reason, detail
    # Someone else's consumer can't be asked, so waiting for it would only block the job.
    awaits_reply = run.queue is None and run.state in (State.QUEUED, State.RUNNING)
    if awaits_reply or (run.state != State.RUNNING and (run.sends == 0 or run.needs_permit)):
        finish(changes, run, State.CANCELLED)
        return
    run.cancel = run.cancel or Cancel.ASKED
    if run.queue is not None and run.state in (State.WAITING, State.PENDING):
        # A copy may be in the queue. If none is, `RecoverRuns` finds that and ends the run.
        queue(changes, run)
    changes.update(run)


def refused_follow_up(changes: ChangeSet, request: PackedRequest, parent: str, why: str) -> RunRow:
    """Make the record of a follow-up that cannot run. Its parent has still succeeded."""
    now = changes.now
    run = RunRow(new_id(now), request.job, None, Origin.ENQUEUE, now, now, parent=parent)
    run.state, run.finished_at, run.meta, run.data = State.FAILED, now, request.meta, request.data
    run.reason = Reason.REFUSED
    record_attempt(changes, run, "failed", f"the follow-up was refused: {why}")
    changes.emit("run.failed", run)
    log_failure(run)
    return run


def log_failure(run: RunRow) -> None:
    """Log a final failure that no worker knows to be one."""
    about = {"run_id": run.id, "job": run.job, "attempt": run.attempt}
    log.error("run %s of %s failed for good: %s", run.id, run.job, run.error, extra=about)


def record_attempt(
    changes: ChangeSet,
    run: RunRow,
    outcome: str,
    error: str | None = None,
    traceback: str | None = None,
    at: int | None = None,
) -> None:
    run.error = error
    ended_at = at or changes.now
    changes.attempts.append(
        AttemptRow(
            run.id, run.attempt, outcome, run.worker, run.started_at, ended_at, error, traceback
        )
    )


def _note_sent(changes: ChangeSet, run: RunRow) -> None:
    # A copy that was sent earlier can turn up after the run has gone back to waiting.
    run.admitted, run.sent_at = True, run.sent_at or run.started_at or changes.now
    run.ready_at = run.ready_at or run.sent_at


def _clear_reason(run: RunRow) -> None:
    if run.cancel is None:
        run.reason = run.detail = None


def _clear_stale_at(changes: ChangeSet, run: RunRow) -> None:
    if run.trigger and run.admitted and run.stale_at is not None and run.stale_at < changes.now:
        changes.triggers_unblocked.add(run.trigger)
    run.stale_at = None


def _chain(changes: ChangeSet, run: RunRow, followers: tuple[str, ...]) -> None:
    if not followers:
        return
    result = None if run.result is None else unpack(run.result)
    backlog.load_payloads(changes.tx, [run])
    about = {"run_id": run.id, "job": run.job, "data": unpack(run.data)}
    previous = pack({**about, "result": result, "error": run.error})
    for key in followers:
        if (job := changes.definition(key)) is not None:
            follower = run_for(changes, PackedRequest(key), Origin.CHAIN, run.id)
            follower.previous = previous
            # A chained run has only its job's data, so its lane may have to come from its parent.
            follower.lane = follower.lane or job.options.lane_of(run.data)
        else:
            why = f"there is no job {key!r}"
            follower = refused_follow_up(changes, PackedRequest(key), run.id, why)
            follower.origin = Origin.CHAIN
        changes.new_runs.append(follower)
