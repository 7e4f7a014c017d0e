"""Publishes pending runs: leases them, publishes outside any transaction, and then marks them."""

import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

from dispatcher.broker.interface import Unsent
from dispatcher.common.errors import StoreBusy
from dispatcher.definitions.job import JobOptions
from dispatcher.engine.backlog_claimer import BacklogClaimer
from dispatcher.engine.publish_handoff import Batch, Handoff
from dispatcher.engine.sender import Sender, Verdict, Vetoed
from dispatcher.engine.service import AT_ONCE, IDLE, OUTAGES, Service
from dispatcher.engine.windows import Windows
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import backlog, jobs, runs
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

# During a long burst of fires, enqueued runs get a turn this often.
CLAIM_EVERY_SECONDS = 0.1
# An older batch is not published, because its lease could end during the publish.
FRESH_FOR_SECONDS = 4.0

_NOT_TRIED = Unsent("refused", "the broker was out of reach or busy")


class PublishRuns(Service):
    def __init__(self, store: Store, sender: Sender, windows: Windows) -> None:
        super().__init__()
        self.handoff = Handoff(self.wakeup)
        self._store = store
        self._sender = sender
        self._claimer = BacklogClaimer(store, windows)
        self._in_flight: deque[tuple[Batch, Callable[[], Sequence[Verdict]]]] = deque()
        # These runs were published, but a caller had them locked when they were to be marked.
        self._unmarked: deque[tuple[Batch, Sequence[Verdict]]] = deque()
        self._claimed = 0.0
        self._was_handed = False

    def step(self) -> timedelta:
        try:
            self._sender.connect()
        except OUTAGES:
            self.close()
            raise
        if self._in_flight and not _is_fresh(self._in_flight[0][0]):
            # After an outage the batch's lease may have ended. Mark it before we claim it again.
            self._settle(keep=0)
        for _ in range(len(self._unmarked)):
            self._mark(*self._unmarked[0], pass_over_locked=True)
            self._unmarked.popleft()
        is_busy = bool(self._in_flight)
        turn_to_claim = is_busy and time.monotonic() - self._claimed >= CLAIM_EVERY_SECONDS
        batches = [] if turn_to_claim else self.handoff.take()
        # A worker's request for a permit would wait for a mark that came after a claim.
        marks_first = is_busy and self._was_handed and not turn_to_claim
        self._was_handed = bool(batches)
        is_last = False
        if not (batches or marks_first):
            batches = self._claim()
            is_last = bool(batches) and self._claimer.has_emptied
            batches = batches or self.handoff.take()
        worked = bool(batches or self._in_flight)
        self._send(batches)
        if is_last and self.handoff.is_empty:
            # Another claim would only slow these runs down. `WatchTimers` looks for more.
            self._settle(keep=0)
            self.after_work()
            return IDLE
        # While the broker works on the newest batch, we mark the one before it.
        self._settle(keep=min(1, len(batches)))
        return AT_ONCE if worked else IDLE

    def close(self) -> None:
        self.handoff.set_open(False)
        while batches := self.handoff.take():
            self._send(batches)
        self._settle(keep=0)

    def _claim(self) -> list[Batch]:
        batches = self._claimer.claim()
        self._claimed = time.monotonic()
        self.handoff.set_open(True)
        return batches

    def _send(self, batches: list[Batch]) -> None:
        for batch in batches:
            if not batch.runs:
                continue
            states = self._states_for(batch)
            can_send = _is_fresh(batch) and self._sender.is_connected and states is not None
            wait = self._sender.send(batch, states or {}) if can_send else _untried(batch)
            self._in_flight.append((batch, wait))

    def _states_for(self, batch: Batch) -> Mapping[str, bytes | None] | None:
        """Read the state that goes with publish jobs' messages. None means that it can't be."""
        keys = [key for key, job in batch.options.items() if job.publish and job.persist_state]
        if not keys:
            return {}
        with suppress(*OUTAGES), self._store.read() as tx:
            return jobs.states(tx, keys)
        return None

    def _settle(self, keep: int) -> None:
        while len(self._in_flight) > keep:
            # The batch stays until it is marked, since marking late is better than sending twice.
            batch, wait = self._in_flight[0]
            try:
                self._mark(batch, wait(), pass_over_locked=False)
            except StoreBusy:
                self._mark(batch, wait(), pass_over_locked=True)
            self._in_flight.popleft()

    def _mark(self, batch: Batch, verdicts: Sequence[Verdict], pass_over_locked: bool) -> None:
        queued, others, locked = [], {}, set()
        for run, verdict in zip(batch.runs, verdicts, strict=True):
            if verdict is None and run.queue is not None:
                queued.append(run.id)
            else:
                others[run.id] = verdict
        with self._store.work() as tx:
            if pass_over_locked:
                free = {run.id for run in runs.claim(tx, [run.id for run in batch.runs])}
                locked = runs.existing(tx, {run.id for run in batch.runs} - free)
                queued = [run_id for run_id in queued if run_id in free]
                others = {run_id: others[run_id] for run_id in others.keys() & free}
            if queued:
                backlog.mark_queued(tx, queued, batch.sent_at)
            if others:
                changes = ChangeSet(tx)
                changes.know_options(batch.options)
                places = {run.id: place for place, run in enumerate(batch.runs)}
                for run in runs.lock(tx, others):
                    if run.state == State.PENDING and run.sent_at == batch.sent_at:
                        # A reply's timeout depends on the order in which runs were sent.
                        run.sent_at += places[run.id] if run.queue is None else 0
                        _record(changes, run, batch.options[run.job], others[run.id])
                changes.write()
        if left := [index for index, run in enumerate(batch.runs) if run.id in locked]:
            rest = replace(batch, runs=[batch.runs[index] for index in left])
            self._unmarked.append((rest, [verdicts[index] for index in left]))


def _is_fresh(batch: Batch) -> bool:
    return time.monotonic() - batch.made < FRESH_FOR_SECONDS


def _untried(batch: Batch) -> Callable[[], Sequence[Verdict]]:
    return lambda: [_NOT_TRIED] * len(batch.runs)


def _record(changes: ChangeSet, run: RunRow, job: JobOptions, verdict: Verdict) -> None:
    if isinstance(verdict, Vetoed) and run.sends > 1:
        # A scheduler died while it had this run, and may have published it first.
        transitions.cancel(changes, run, Reason.VETOED, verdict.reason)
    elif isinstance(verdict, Vetoed):
        transitions.skip(changes, run, Reason.VETOED, verdict.reason)
    elif verdict is not None:
        if verdict.kind != "unknown":
            run.sends -= 1
        reason = Reason.UNCONFIRMED if verdict.kind == "unknown" else Reason(verdict.kind)
        transitions.send_again(changes, run, reason, verdict.detail)
    elif job.publish is not None and job.publish.replies:
        transitions.queue(changes, run, changes.now + (job.timeout_micros or 0))
        if run.cancel is not None:
            transitions.finish(changes, run, State.CANCELLED)
    else:
        run.queued_at, run.reason, run.detail = changes.now, None, None
        transitions.finish(changes, run, State.DELIVERED)
