"""Recovers runs whose leases have ended, or whose messages are lost or in an abandoned queue."""

from collections import deque
from collections.abc import Iterable
from datetime import timedelta

from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable, QueueStatus
from dispatcher.common.times import SECOND, format_duration
from dispatcher.engine.abandoned_queues import AbandonedQueues
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.run_batches import work_on_runs
from dispatcher.engine.service import AT_ONCE, IDLE, Service
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import lease_renewals, leases, runs
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.run_row import Reason, RunRow, State
from dispatcher.store.store import Store

BATCH = 500
SUSPECTS_PER_BATCH = 5000
# A worker does not report a delivery during its first second.
GRACE = 2 * SECOND
# RabbitMQ 4.0 to 4.2 have two priority classes, which they interleave. The high one starts here.
HIGH_PRIORITY = 5


class RecoverRuns(Service):
    def __init__(
        self,
        store: Store,
        control: ReconnectingLink,
        latest_started: deque[dict[tuple[str, int], int]],
    ) -> None:
        super().__init__()
        self._store = store
        self._control = control
        self._latest_started = latest_started
        self._abandoned = AbandonedQueues(store)

    def step(self) -> timedelta:
        expired = work_on_runs(self._store, _claim_expired, _expire_unless_heard)
        with self._store.read() as tx:
            before = _heard_until(tx) - GRACE
            overdue = {queue: at for queue, at in leases.oldest_by_queue(tx) if at < before}
        statuses = self._look_at(overdue)
        empty = [queue for queue, status in statuses.items() if not status.ready]
        suspected = self._suspect_lost_messages(overdue, empty, before)
        moved = self._move_abandoned(
            [queue for queue, status in statuses.items() if status.ready and not status.consumers]
        )
        return AT_ONCE if expired or moved or suspected == SUSPECTS_PER_BATCH else IDLE

    def _look_at(self, queues: Iterable[str]) -> dict[str, QueueStatus]:
        """Return each queue's status. Leave out any that gives none, as when its node is down."""
        statuses = {}
        for queue in queues:
            link = self._control.link()
            try:
                status = link.queue_status(self._control.namespace.jobs(queue))
            except (BrokerRefused, BrokerUnavailable):
                if not link.is_open:
                    raise
            else:
                statuses[queue] = status or QueueStatus(0, 0)
        return statuses

    def _move_abandoned(self, unconsumed: list[str]) -> bool:
        """Treat runs in abandoned queues as lost, which sends them to their jobs' new queues."""
        abandoned = self._abandoned.find(unconsumed)

        def claim(tx: Transaction) -> list[RunRow]:
            return [
                run
                for run in runs.claim(tx, abandoned)
                if (run.state, run.queue) == (State.QUEUED, abandoned[run.id])
            ]

        return bool(abandoned and work_on_runs(self._store, claim, expire))

    def _suspect_lost_messages(self, overdue: dict[str, int], empty: list[str], before: int) -> int:
        latest_started: dict[tuple[str, int], int] = {}
        while self._latest_started:
            for kind, sent_at in self._latest_started.popleft().items():
                latest_started[kind] = max(sent_at, latest_started.get(kind, 0))
        # Runs that were confirmed before a later one was sent should have started before it did.
        evidence = [
            (queue, min(sent_at, before), range(priority, _class_end(priority)))
            for (queue, priority), sent_at in latest_started.items()
            if overdue.get(queue, sent_at) < sent_at
        ]
        evidence += [(queue, before, range(256)) for queue in empty]
        if not evidence:
            return 0
        with self._store.work() as tx:
            return max(leases.suspect(tx, *each, SUSPECTS_PER_BATCH) for each in evidence)


def _class_end(priority: int) -> int:
    return HIGH_PRIORITY if priority < HIGH_PRIORITY else 256


def _heard_until(tx: Transaction) -> int:
    """Return the time up to which reports are applied, or zero if the marker is in the future."""
    marker_at = leases.marker_at(tx)
    return marker_at if marker_at <= tx.now else 0


def _claim_expired(tx: Transaction) -> list[RunRow]:
    return leases.claim_expired(tx, _heard_until(tx), BATCH)


def _expire_unless_heard(changes: ChangeSet, expired: list[RunRow]) -> None:
    heard_at = lease_renewals.heard_at(changes.tx, [run.id for run in expired])
    silent = []
    for run in expired:
        # A run that awaits a reply has no lease, and its reply is about to be applied.
        renewed = heard_at.get(run.id, 0) + (run.lease or GRACE)
        if (run.next_action_at or 0) < renewed and heard_at.get(run.id, 0) <= changes.now:
            run.next_action_at = renewed
            changes.update(run)
        else:
            silent.append(run)
    expire(changes, silent)


def expire(changes: ChangeSet, expired: list[RunRow]) -> None:
    for run in expired:
        if run.state == State.RUNNING:
            transitions.lose(changes, run, f"worker {run.worker} went silent while running it")
        elif run.queue is None:
            waited = timedelta(microseconds=(run.next_action_at or 0) - (run.queued_at or 0))
            error = f"no reply came within the timeout of {format_duration(waited)}"
            transitions.fail(changes, run, error, timed_out=True)
        elif run.cancel is not None:
            transitions.finish(changes, run, State.CANCELLED)
        else:
            transitions.admit(changes, run)
            run.reason = Reason.MESSAGE_LOST


def reclaim_everything(store: Store) -> None:
    """Recover every queued and running run, since an embedded broker ends with its process."""
    while work_on_runs(store, lambda tx: leases.claim_held(tx, BATCH), _reclaim):
        pass


def _reclaim(changes: ChangeSet, held: list[RunRow]) -> None:
    for run in held:
        if run.state == State.QUEUED and run.queue is None:
            run.next_action_at = changes.now
    expire(changes, held)
