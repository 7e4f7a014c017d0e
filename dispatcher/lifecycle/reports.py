"""Applies workers' reports to runs. They may come twice, late or out of order."""

from collections.abc import Set

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import SECOND
from dispatcher.common.values import pack
from dispatcher.formats.replies import Reply
from dispatcher.lifecycle import batches, firing, replies, transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.heartbeats import doubt_unless_heard, end_doubt
from dispatcher.lifecycle.late_runs import note_ready_in_time
from dispatcher.lifecycle.new_runs import has_expired, run_for
from dispatcher.lifecycle.permits import Permits, denial
from dispatcher.lifecycle.unhandled_runs import UnhandledRuns
from dispatcher.protocol.messages import Command, PackedBatch, PackedRequest, Report
from dispatcher.protocol.requests import check_request
from dispatcher.store import attempts, definition_index, finished_runs, runs
from dispatcher.store.attempts import AttemptRow
from dispatcher.store.definition_index import Relation
from dispatcher.store.lanes import Note
from dispatcher.store.run_row import Origin, Reason, RunRow, State

LONGEST_DELAY = 100 * 366 * 24 * 3600 * SECOND


# In `commands`, this stands for every worker.
EVERY_WORKER = ""


class ReportBatch:
    """One batch of reports. Send `commands` once it has committed."""

    def __init__(self, changes: ChangeSet, run_ids: Set[str], wait_for_locks: bool) -> None:
        self._changes = changes
        self.commands: dict[str, list[Command]] = {}
        # For each queue and priority, this is the latest `sent_at` of the runs that have started.
        self.latest_started: dict[tuple[str, int], int] = {}
        tx = changes.tx
        rows = runs.lock(tx, run_ids) if wait_for_locks else runs.claim(tx, run_ids)
        self._runs = {run.id: run for run in changes.track(rows)}
        self._permits = Permits(changes, self._runs)
        self._unhandled = UnhandledRuns(changes)
        missing = run_ids - self._runs.keys()
        # Reports on these runs must wait. A caller's transaction may keep one locked for long.
        self.blocked = runs.existing(tx, missing)
        self._runs |= {run.id: run for run in finished_runs.read(tx, missing - self.blocked)}
        # What a report leads to may depend on options that only a newer scheduler knows.
        self.blocked |= {
            run.id for run in rows if (job := changes.options(run.job)) and job.unknown
        }

    def knows(self, run_id: str) -> bool:
        return run_id in self._runs

    def report(self, worker: str, report: Report) -> None:
        run = self._runs.get(report.run_id)
        # A reply may name only the run. It is then about the attempt that was last published.
        attempt = report.attempt or (run.attempt if run and run.sends else 0)
        if run is not None and isinstance(report, Reply):
            replies.note_answer(self._changes, run, report, attempt)
            if report.outcome is None:
                return
        if run is None or run.attempt != attempt or run.finished_at is not None:
            if report.type == "started" and report.needs_permit:
                self._send(worker, denial(report))
            elif run is not None and report.outcome == "succeeded" and 0 < attempt <= run.attempt:
                self._late_success(run, worker, report, attempt)
        elif report.type == "result":
            self._result(run, worker, report)
        elif report.type == "started":
            self._started(run, worker, report)
        elif report.type == "returned":
            if run.state == State.QUEUED:
                transitions.queue(self._changes, run)
        elif report.type == "parked":
            end_doubt(self._changes, run, worker, report.delivery)
        else:
            self._released(run, report)
        if run is not None:
            self._permits.note_state(run)

    def _started(self, run: RunRow, worker: str, report: Report) -> None:
        if report.needs_permit:
            if (refusal := self._permits.refusal(run, report)) is None:
                self._start(run, worker, report, self._changes.now)
            self._send(worker, refusal or self._permits.grant(run, report))
        # A delivery that the worker has since released must not start the run again.
        elif run.state == State.RUNNING or run.delivery != report.delivery:
            self._start(run, worker, report, self._clamp(report.started_at, run))
            if run.cancel is not None:
                self._send(worker, Command("stop", run.id, run.attempt))
        if run.state == State.RUNNING and run.worker == worker:
            doubt_unless_heard(self._changes, run)

    def _result(self, run: RunRow, worker: str, report: Report) -> None:
        changes = self._changes
        running = run.state == State.RUNNING
        ours = running and run.delivery == report.delivery
        if not ours and (run.needs_permit or (running and report.outcome == "cancelled")):
            return
        if report.outcome != "cancelled" or report.started_at is not None:
            self._start(run, worker, report, self._clamp(report.started_at, run))
        at = max(self._clamp(report.finished_at or changes.now, run), run.started_at or 0)
        error = report.error or f"the worker reported {report.outcome!r} and no error"
        if report.outcome == "succeeded":
            self._succeeded(run, report, at)
        elif report.outcome == "retry":
            transitions.record_attempt(changes, run, "retry", report.error, at=at)
            pause = min(max(report.retry_after or 0, 0), LONGEST_DELAY)
            if report.hold and pause:
                held = transitions.held_with(run.job, run.lane, changes.options(run.job))
                changes.notes.append(Note(*held, changes.now + pause, None, changes.now + pause))
            transitions.retry(changes, run, Reason.RETRY, pause)
        elif report.outcome == "cancelled" and (run.cancel is not None or run.queue is None):
            if run.started_at is not None:
                transitions.record_attempt(changes, run, "cancelled", report.error, at=at)
            transitions.finish(changes, run, State.CANCELLED, at)
        elif report.outcome in ("crashed", "cancelled"):
            transitions.lose(changes, run, error, handed_back=report.handed_back)
        else:
            transitions.fail(
                changes,
                run,
                error,
                traceback=report.traceback,
                final=report.final,
                timed_out=report.outcome == "timed_out",
                at=at,
            )
            if report.unschedule is not None:
                self._unschedule(run, report.unschedule, error)

    def _succeeded(self, run: RunRow, report: Report, at: int) -> None:
        changes, job = self._changes, self._changes.options(run.job)
        self._keep_effects(run, report)
        run.result, run.error = run.result or report.result, None
        run.reason = run.detail = None
        if run.result is None and report.error:
            run.reason, run.detail = Reason.NO_RESULT, report.error
        elif isinstance(report, Reply) and (problem := replies.unused_part(report, job)):
            run.reason, run.detail = Reason.BAD_REPLY, problem
        transitions.finish(changes, run, State.SUCCEEDED, at)

    def _keep_effects(self, run: RunRow, report: Report) -> None:
        """Save a success's state, and make its follow-ups."""
        changes, job = self._changes, self._changes.options(run.job)
        # A run that was sent before its job kept state never got the state, so must not replace it.
        had_state = run.needs_permit or (run.queue is None and run.limited)
        if report.state is not None and had_state and job and job.persist_state:
            changes.states[run.job] = report.state
        # If the run has a result already, an earlier attempt has made the follow-ups.
        if run.result is not None:
            return
        for key, why in report.refused if isinstance(report, Reply) else ():
            unread = PackedRequest(key or run.job)
            changes.new_runs.append(transitions.refused_follow_up(changes, unread, run.id, why))
        for request in report.follow_ups or ():
            if isinstance(request, PackedBatch):
                batches.follow_up(changes, request, run)
                continue
            try:
                made = run_for(changes, check_request(request), Origin.ENQUEUE, run.id)
            except InvalidInput as error:
                made = transitions.refused_follow_up(changes, request, run.id, str(error))
            changes.new_runs.append(made)

    def _late_success(self, run: RunRow, worker: str, report: Report, attempt: int) -> None:
        """Handle a success from an attempt that was given up, or for a run that has ended."""
        changes = self._changes
        if (run.state, run.attempt) == (State.SUCCEEDED, attempt):
            return
        if not worker and self._was_answered(run, attempt):
            # A reply names no delivery, so a consumer's first answer to an attempt stands.
            return
        began, at = (
            min(max(each or changes.now, run.created_at), changes.now)
            for each in (report.started_at, report.finished_at)
        )
        changes.attempts.append(
            AttemptRow(run.id, attempt, "succeeded", worker, began, at, None, None, at)
        )
        if run.finished_at is not None:
            return
        if run.needs_permit and run.state == State.RUNNING:
            # The later attempt has the job's place and state, so its outcome is the run's.
            return
        was_lost = run.recovering and attempt == run.attempt - 1
        if report.state is not None and run.queue is not None and not was_lost:
            # The run may have left its place since, and other runs may have changed the state.
            return
        if run.sends and run.queue is not None:
            self._send(EVERY_WORKER, Command("stop", run.id, run.attempt))
        # Someone else's consumer asks for no permit, so only the store keeps it within a limit.
        has_place = run.queue is None and (run.limited or run.shared_limit)
        if (run.state == State.RUNNING or run.sends) and (run.key or run.batch or has_place):
            # These must wait for the later attempt to end. `finish` does the rest.
            self._keep_effects(run, report)
            run.result = run.result or report.result or pack(None)
            changes.update(run)
            return
        transitions.start(changes, run, worker, report.delivery, began)
        self._succeeded(run, report, at)

    def _was_answered(self, run: RunRow, attempt: int) -> bool:
        ended = self._changes.attempts + attempts.of_run(self._changes.tx, run.id)
        return any(e[:2] == (run.id, attempt) and e.outcome in ("failed", "retry") for e in ended)

    def _released(self, run: RunRow, report: Report) -> None:
        changes = self._changes
        ours, running = run.delivery == report.delivery, run.state == State.RUNNING
        if ours != running or run.state == State.WAITING:
            return
        # The delivery is remembered so that a repeat of its reports changes nothing.
        run.delivery, run.worker, run.started_at = report.delivery, None, None
        job = changes.options(run.job)
        # No other copy of an expired run can begin either.
        run.sends = 0 if has_expired(run, job, changes.now) else max(0, run.sends - 1)
        if report.recalled:
            note_ready_in_time(run)
        if report.type == "released" or run.cancel is not None or job is None:
            transitions.send_again(changes, run, None, at_once=report.recalled)
        else:
            self._unhandled.wait_for_handler(run, job, report)
            if run.state == State.FAILED:
                transitions.log_failure(run)

    def _start(self, run: RunRow, worker: str, report: Report, began: int) -> None:
        # A time in the future is from before the clock was put back, and so shows no order.
        if run.sends == 1 and run.queue and run.sent_at and run.sent_at <= self._changes.now:
            kind = (run.queue, run.priority)
            self.latest_started[kind] = max(run.sent_at, self.latest_started.get(kind, 0))
        transitions.start(self._changes, run, worker, report.delivery, began)

    def _clamp(self, instant: int | None, run: RunRow) -> int:
        """Keep a worker's timestamp between our sending and now, since its clock may be wrong."""
        return min(max(instant or 0, run.sent_at or run.created_at), self._changes.now)

    def _unschedule(self, run: RunRow, scope: str, error: str) -> None:
        tx = self._changes.tx
        if scope == "job":
            keys = [
                trigger for _, trigger in definition_index.owners(tx, Relation.FIRES, [run.job])
            ]
        else:
            keys = [run.trigger] if run.trigger and run.origin == Origin.TRIGGER else []
        firing.unschedule(tx, keys, f"by run {run.id}: {error}")

    def _send(self, worker: str, command: Command) -> None:
        self.commands.setdefault(worker, []).append(command)
