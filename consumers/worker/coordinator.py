"""Decides which task gets a slot, and when. One thread runs it, and others post events to it."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from consumers.execution import unhandled
from consumers.pools.interface import Ending, Pool
from consumers.worker.heartbeats import Heartbeats
from consumers.worker.held_tasks import HeldTasks
from consumers.worker.permits import Permits
from consumers.worker.prefetch import Prefetch
from consumers.worker.report_sender import Entry, ReportSender
from consumers.worker.reporting import Reporter
from consumers.worker.subscriptions import Subscriptions
from consumers.worker.task import Task
from dispatcher.broker.interface import Delivery, Subscription
from dispatcher.common.times import SECOND
from dispatcher.handlers.context import StopReason
from dispatcher.handlers.registry import find_handler
from dispatcher.protocol.codec import MalformedMessage, decode_commands
from dispatcher.protocol.messages import Command

log = logging.getLogger(__name__)

TICK_SECONDS = 0.05
ANNOUNCE_AFTER_SECONDS = 1.0
GIVE_BACK_AFTER_SECONDS = 0.5
# A released task goes through the store to the back of its queue, so we wait longer to release one.
RELEASE_AFTER_SECONDS = 3.0
SHORTEST_FREEZE = 1.0
FLUSH_SECONDS = 30.0
HURRIED_FLUSH_SECONDS = 1.0


class Coordinator:
    def __init__(
        self,
        pool: Pool,
        subscriptions: Subscriptions,
        heartbeats: Heartbeats,
        held_tasks: HeldTasks,
        reporter: Reporter,
        sender: ReportSender,
    ) -> None:
        self.is_draining = False
        self._pool = pool
        self._subscriptions = subscriptions
        self._heartbeats = heartbeats
        self._held_tasks = held_tasks
        self._reporter = reporter
        self._sender = sender
        self._prefetch = Prefetch()
        self._permits = Permits()
        self._events: deque[Callable[[], None]] = deque()
        self._waiting: deque[Task] = deque()
        self._pooled: dict[str, Task] = {}
        # Tasks that keep a slot free while they wait for a confirm or a permit.
        self._reserving: set[Task] = set()
        self._applied_epoch = 0
        self._tick_at = 0.0
        self._exit_at = math.inf

    # Any thread may call the methods in this part.

    @property
    def busy(self) -> int:
        return min(len(self._pooled), self._pool.slots)

    @property
    def can_begin_jobs(self) -> bool:
        return not self.is_draining and self._pool.slots > 0

    def on_jobs(self, source: Subscription, queue: str, deliveries: list[Delivery]) -> None:
        self._post(partial(self._receive_jobs, source, queue, deliveries))

    def on_commands(self, source: Subscription, deliveries: list[Delivery]) -> None:
        self._post(partial(self._receive_commands, source, deliveries))

    def on_lost(self, source: Subscription) -> None:
        self._post(partial(self._forget_source, source))

    def on_subscriptions_settled(self) -> None:
        if self.is_draining:
            self._pool.wake()

    def on_reports_settled(self, entries: list[Entry], is_gone: bool) -> None:
        self._post(partial(self._settle, entries, is_gone))

    def drain(self) -> None:
        """Begin no more jobs, and end once the running ones have been reported."""
        self._post(self._drain)

    def abandon(self) -> None:
        self._post(self._abandon)

    def _post(self, event: Callable[[], None]) -> None:
        self._events.append(event)
        self._pool.wake()

    # Only the coordinator's own thread calls the methods below.

    def run(self) -> None:
        """Wait on the pool, step and check the timeouts, until the worker has drained."""
        self.step([])
        while not (self.is_draining and self._has_drained()):
            has_timers = self._pooled or self._waiting or self._permits or self.is_draining
            timeout = max(0, self._tick_at - time.monotonic()) if has_timers else None
            endings = self._pool.poll(timeout)
            if has_timers and (frozen := time.monotonic() - self._tick_at) > SHORTEST_FREEZE:
                self._distrust_permits(frozen)
            self.step(endings)
            if (now := time.monotonic()) >= self._tick_at:
                self._tick_at = now + TICK_SECONDS
                self._tick(now)
                self.step([])

    def step(self, endings: list[Ending]) -> None:
        """Act on the work that has ended and on the posted events. It never waits."""
        self._collect(endings)
        for _ in range(len(self._events)):
            self._events.popleft()()
        self._dispatch(time.monotonic())
        self._adjust_prefetch()
        if self._reporter.unsent:
            self._sender.add(self._reporter.unsent)
            self._reporter.unsent = []

    def _collect(self, endings: list[Ending]) -> None:
        now = time.monotonic()
        for ending in endings:
            if task := self._pooled.pop(ending.delivery, None):
                self._prefetch.record(ending.seconds)
                self._reporter.finish(task, ending, now)

    def _receive_jobs(self, source: Subscription, queue: str, deliveries: list[Delivery]) -> None:
        now = time.monotonic()
        for delivery in deliveries:
            task = self._reporter.accept(source, queue, delivery)
            if task is None:
                continue
            self._heartbeats.keep_up_with(task.message.lease)
            if task.attempt in self._held_tasks.stopped:
                self._reporter.cancel_unbegun(task)
            elif find_handler(task.message.handler) is None:
                self._reporter.finish(task, Ending.of(unhandled(task.message, task.delivery)), now)
            else:
                task.waiting_since, task.epoch = now, self._prefetch.epoch
                self._waiting.append(task)

    def _dispatch(self, now: float) -> None:
        if self.is_draining:
            self._give_back_waiting()
        batch = []
        while self._waiting:
            task = self._waiting[0]
            # Quick jobs queue inside the pool, unless one could take a reserved slot.
            may_queue = self._prefetch.is_wide and task.is_cleared and not self._reserving
            if not may_queue and self._free_slots() <= 0:
                break
            self._waiting.popleft()
            if task.is_cleared:
                task.stage, self._pooled[task.delivery] = "pooled", task
                batch.append(task)
            else:
                self._seek_clearance(task, now)
        if batch:
            self._pool.submit(batch)

    def _free_slots(self) -> int:
        return self._pool.slots - len(self._pooled) - len(self._reserving)

    def _seek_clearance(self, task: Task, now: float) -> None:
        """Report `started` for a task that must have a confirm or a permit before it begins."""
        if not task.message.needs_permit:
            task.stage = "announcing"
            self._reserving.add(task)
        elif self._permits.may_ask(task, self._pool.slots):
            task.stage = "asking"
            self._permits.add(task, now)
            if self._permits.deserves_slot(task, now):
                self._reserving.add(task)
        elif self._permits.may_park:
            task.stage = "parked"
            self._permits.park(task)
            self._reporter.park(task)
            return
        else:
            self._reporter.release(task)
            return
        self._reporter.announce(task)

    def _clear(self, task: Task) -> None:
        task.is_cleared, task.waiting_since = True, time.monotonic()
        if task in self._reserving:
            self._reserving.remove(task)
            task.stage, self._pooled[task.delivery] = "pooled", task
            self._pool.submit([task])
        else:
            self._put_first([task])

    def _put_first(self, tasks: list[Task]) -> None:
        """Put these tasks at the front of the waiting ones, behind only those already cleared."""
        ahead = takewhile(lambda other: other.has_announced and other.is_cleared, self._waiting)
        for place, task in enumerate(tasks, len(list(ahead))):
            task.stage = "waiting"
            self._waiting.insert(place, task)

    def _settle(self, entries: list[Entry], is_gone: bool) -> None:
        self._reporter.settle(entries, is_gone)
        for entry in entries if self._reserving else ():
            if entry.task.stage == "announcing":
                self._clear(entry.task)

    def _receive_commands(self, source: Subscription, deliveries: list[Delivery]) -> None:
        for delivery in deliveries:
            try:
                commands = decode_commands(delivery.message.body)
            except MalformedMessage as error:
                log.warning("ignored a message in the worker's inbox: %s", error)
                continue
            for command in commands:
                self._obey(command)
        source.ack([delivery.tag for delivery in deliveries])

    def _obey(self, command: Command) -> None:
        attempt = (command.run_id, command.attempt)
        task = self._held_tasks.by_attempt.get(attempt)
        if command.type == "welcome":
            self._heartbeats.welcomed.set()
            self._permits.repeat_soon()
        elif command.type == "stop":
            if command.delivery is None:
                self._held_tasks.stopped.add(attempt)
            if task and command.delivery in (None, task.delivery):
                self._stop(task, "cancelled")
        elif task and task.delivery == command.delivery and task.stage == "asking":
            self._permits.remove(task, was_answered=True)
            if command.type == "grant":
                task.state = command.state
                self._clear(task)
            else:
                # Its message is still acked when the request is confirmed.
                self._reserving.discard(task)
                self._held_tasks.remove(task)

    def _stop(self, task: Task, reason: StopReason) -> None:
        if task.is_stopping:
            return
        if task.stage == "pooled":
            # The task may not have begun. If it has, no other task should queue behind it.
            self._recall()
        if task.stage == "pooled":
            task.is_stopping = True
            self._pool.stop(task, reason)
        elif task.stage != "ended":
            self._withdraw(task)
            self._reporter.cancel_unbegun(task)

    def _withdraw(self, task: Task) -> None:
        if task.stage == "waiting":
            self._waiting.remove(task)
        self._reserving.discard(task)
        self._permits.remove(task)

    def _recall(self) -> None:
        for work in reversed(self._pool.recall()):
            task = self._pooled.pop(work.delivery)
            task.stage = "waiting"
            self._waiting.appendleft(task)

    def _forget_source(self, source: Subscription) -> None:
        """Drop the unbegun tasks of a lost subscription, as the broker has requeued them."""
        self._recall()
        for task in self._waiting.copy():
            task.receipts = [each for each in task.receipts if each.subscription is not source]
            if not task.receipts and not task.has_announced:
                self._waiting.remove(task)
                self._held_tasks.remove(task)

    def _tick(self, now: float) -> None:
        self._check_running(now)
        self._check_permits(now)
        unbegun = [task for task in self._pooled.values() if task.began_at is None]
        if any(self._is_overdue(task, now) for task in (*self._waiting, *unbegun)):
            self._recall()
            if self._free_slots() <= 0:
                self._prefetch.pause()
                self._give_back_waiting(
                    keep=lambda task: task.has_announced and not self._is_overdue(task, now)
                )

    def _is_overdue(self, task: Task, now: float) -> bool:
        patience = RELEASE_AFTER_SECONDS if task.has_announced else GIVE_BACK_AFTER_SECONDS
        return now - task.waiting_since >= patience

    def _check_running(self, now: float) -> None:
        long_running = 0
        for task in list(self._pooled.values()):
            if task.began_at is None:
                continue
            seconds, timeout = now - task.began_at, task.message.timeout
            if seconds >= ANNOUNCE_AFTER_SECONDS:
                long_running += 1
                if not task.has_announced:
                    self._reporter.announce(task)
            if timeout and seconds * SECOND >= timeout and not task.is_stopping:
                self._recall()
                if task.stage == "pooled":
                    self._stop(task, "timed_out")
        # Otherwise the ack that follows `started` would bring a message that we have no slot for.
        if long_running and long_running >= self._pool.slots:
            self._prefetch.pause()

    def _check_permits(self, now: float) -> None:
        for task in self._permits.expired(now):
            self._withdraw(task)
            self._reporter.release(task)
        self._put_first(self._permits.unpark(self._pool.slots))
        for task in self._permits.to_repeat(now):
            self._reporter.announce(task)
        for task in self._reserving.copy():
            if task.stage == "asking" and not self._permits.deserves_slot(task, now):
                self._reserving.remove(task)

    def _distrust_permits(self, frozen: float) -> None:
        """Release unused permits after this process was frozen: their leases may have ended."""
        granted = [task for task in self._waiting if task.message.needs_permit and task.is_cleared]
        for task in (*self._permits.tasks(), *granted):
            if frozen * SECOND >= task.message.lease / 2:
                self._withdraw(task)
                self._reporter.release(task)

    def _give_back_waiting(self, keep: Callable[[Task], bool] = lambda task: False) -> None:
        leaving = [task for task in self._waiting if not keep(task)]
        if leaving:
            self._waiting = deque(filter(keep, self._waiting))
            self._apply_prefetch()
            receipts = [each for task in leaving for each in self._reporter.give_back(task)]
            self._subscriptions.give_back(receipts, [task.queue for task in leaving])

    def _adjust_prefetch(self) -> None:
        prefetch, slots = self._prefetch, self._pool.slots
        if not self.is_draining:
            prefetch.widen(slots)
            if not prefetch.is_wide and prefetch.count < slots:
                occupants = (*self._pooled.values(), *self._reserving)
                counted = sum(
                    task.epoch == prefetch.epoch and bool(task.receipts) for task in occupants
                )
                prefetch.fit(self._free_slots() - len(self._waiting), counted)
        self._apply_prefetch()

    def _apply_prefetch(self) -> None:
        if self._applied_epoch != self._prefetch.epoch:
            self._applied_epoch = self._prefetch.epoch
            self._subscriptions.set_prefetch(self._prefetch.epoch, self._prefetch.count)

    def _drain(self) -> None:
        if self.is_draining:
            return
        self.is_draining = True
        self._prefetch.pause()
        self._recall()
        for task in {*self._permits.tasks(), *self._reserving}:
            self._withdraw(task)
            self._reporter.release(task)
        if self._pooled:
            log.info("waiting for running jobs: %d", len(self._pooled))

    def _abandon(self) -> None:
        self._drain()
        self._collect(self._pool.abandon())
        self._recall()
        self._pooled.clear()
        self._exit_at = min(self._exit_at, time.monotonic() + HURRIED_FLUSH_SECONDS)

    def _has_drained(self) -> bool:
        if self._pooled:
            return False
        now = time.monotonic()
        self._exit_at = min(self._exit_at, now + FLUSH_SECONDS)
        # The order matters: once the subscriptions have settled, every late delivery is an event.
        is_done = (
            self._subscriptions.is_settled and not self._events and not self._reporter.unsettled
        )
        return is_done or now >= self._exit_at
