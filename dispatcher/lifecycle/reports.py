"""Applies workers' reports and heartbeats to runs. They may come twice, late or out of order."""

from collections.abc import Sequence

from dispatcher.common.errors import InvalidInput
from dispatcher.common.times import SECOND
from dispatcher.handlers.request import check_request
from dispatcher.lifecycle import firing, transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.lifecycle.permits import Permits, denial
from dispatcher.protocol.messages import Command, Heartbeat, Report, Reports
from dispatcher.store import definition_index, lease_renewals, runs
from dispatcher.store.definition_index import Relation
from dispatcher.store.run_row import Origin, Reason, RunRow, State

UNHANDLED_FOR_AT_MOST = 24 * 3600 * SECOND
LONGEST_DELAY = 100 * 366 * 24 * 3600 * SECOND


class ReportBatch:
    """One batch of reports and heartbeats. Send `commands` once it has committed."""

    def __init__(
        self,
        changes: ChangeSet,
        messages: Sequence[Reports | Heartbeat],
        wait_for_locks: bool = False,
    ) -> None:
        self._changes = changes
        self.commands: dict[str, list[Command]] = {}
        # For each queue and priority, this is the latest `sent_at` of the runs that have started.
        self.latest_started: dict[tuple[str, int], int] = {}
        reported = {
            r.run_id for each in messages if isinstance(each, Reports) for r in each.reports
        }
        held = {h.run_id for each in messages if isinstance(each, Heartbeat) for h in each.held}
        awaited = reported if wait_for_locks else set()
        rows = runs.lock(changes.tx, awaited) + runs.claim(changes.tx, (reported | held) - awaited)
        self._runs = {run.id: run for run in changes.track(rows)}
        self._permits = Permits(changes, self._runs)
        # Another transaction has locked these runs. It may be a caller's, and stay open for long.
        self.locked = runs.existing(changes.tx, (reported | held) - awaited - self._runs.keys())
        lease_renewals.note(changes.tx, self.locked)

    def knows(self, run_id: str) -> bool:
        return run_id in self._runs

    def heartbeat(self, beat: Heartbeat) -> None:
        changes = self._changes
        for run_id, attempt, delivery in beat.held:
            # An unknown run belongs to another store that shares this worker.
            if (run := self._runs.get(run_id)) is None:
                continue
            current = run.attempt == attempt and run.finished_at is None
            if not current or run.cancel is not None:
                self._send(beat.worker, Command("stop", run_id, attempt, delivery))
            if not current:
                continue
            if run.state == State.RUNNING and (run.delivery == delivery or not run.needs_permit):
                run.next_action_at = changes.now + (run.lease or 0)
                changes.update(run)
            elif run.state == State.QUEUED and run.next_action_at is not None:
                run.next_action_at = None
                changes.update(run)
        if beat.hello:
            for run_id, attempt in runs.cancel_requests(changes.tx):
                self._send(beat.worker, Command("stop", run_id, attempt))
            self._send(beat.worker, Command("welcome"))

    def report(self, worker: str, report: Report) -> None:
        run = self._runs.get(report.run_id)
        # A reply may name only the run. It is then about the attempt that was last published.
        attempt = report.attempt or (run.attempt if run and run.sends else 0)
        if run is None or run.attempt != attempt or run.finished_at is not None:
            if report.type == "started" and report.needs_permit:
                self._send(worker, denial(report))
        elif report.type == "result":
            self._result(run, worker, report)
        elif report.type == "started":
            self._started(run, worker, report)
        elif report.type == "returned":
            if run.state == State.QUEUED:
                transitions.queue(self._changes, run)
        # A parked run needs no change, since its worker's heartbeats show that it is not lost.
        elif report.type != "parked":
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
            transitions.retry(changes, run, Reason.RETRY, pause)
        elif report.outcome == "cancelled" and (run.cancel is not None or run.queue is None):
            if run.started_at is not None:
                transitions.record_attempt(changes, run, "cancelled", report.error, at=at)
            transitions.finish(changes, run, State.CANCELLED, at)
        elif report.outcome in ("crashed", "cancelled"):
            transitions.lose(changes, run, error)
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
        changes = self._changes
        try:
            follow_ups = [
                run_for(changes, check_request(each), Origin.ENQUEUE, run.id)
                for each in report.follow_ups or ()
            ]
        except InvalidInput as error:
            problem = f"the handler returned, but its follow-up cannot be enqueued: {error}"
            transitions.fail(changes, run, problem, final=True, at=at)
            return
        changes.new_runs += follow_ups
        # A run that was sent before its job kept state never got the state, so must not replace it.
        job = changes.options(run.job)
        if report.state is not None and run.needs_permit and job and job.persist_state:
            changes.states[run.job] = report.state
        transitions.succeed(changes, run, report.result, at)

    def _released(self, run: RunRow, report: Report) -> None:
        changes = self._changes
        ours, running = run.delivery == report.delivery, run.state == State.RUNNING
        if ours != running or run.state == State.WAITING:
            return
        # The delivery is remembered so that a repeat of its reports changes nothing.
        run.delivery, run.worker, run.started_at = report.delivery, None, None
        run.sends = max(0, run.sends - 1)
        job = changes.options(run.job)
        if report.type == "released" or run.cancel is not None or job is None:
            transitions.send_again(changes, run, None)
            return
        run.unhandled_since = run.unhandled_since or changes.now
        if changes.now - run.unhandled_since < UNHANDLED_FOR_AT_MOST:
            until = changes.now + transitions.setback_pause(run)
            transitions.hold(changes, run, Reason.NO_HANDLER, job.handler, until)
            return
        error = f"for a day, no worker of queue {run.queue!r} had the handler {job.handler!r}"
        transitions.record_attempt(changes, run, "failed", error)
        run.reason, run.detail = Reason.NO_HANDLER, job.handler
        transitions.finish(changes, run, State.FAILED)

    def _start(self, run: RunRow, worker: str, report: Report, began: int) -> None:
        if run.sends == 1 and run.queue is not None and run.sent_at is not None:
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
