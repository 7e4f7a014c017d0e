"""Decides which task gets a slot, and when. One thread runs it, and others post events to it."""

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from functools import partial

from consumers.execution import unhandled
from consumers.pools.interface import Ending, Pool
from consumers.worker.due_checks import TICK_SECONDS
from consumers.worker.heartbeats import Heartbeats
from consumers.worker.held_tasks import HeldTasks
from consumers.worker.intake import Intake
from consumers.worker.lone_task import LoneTask
from consumers.worker.permits import Permits
from consumers.worker.prefetch import WIDEST
from consumers.worker.report_sender import Entry, ReportSender
from consumers.worker.reporting import Reporter
from consumers.worker.slots import GIVE_BACK_AFTER_SECONDS, Slots
from consumers.worker.subscriptions import Subscriptions
from consumers.worker.task import Task
from dispatcher.broker.interface import Delivery, Subscription
from dispatcher.common.times import SECOND
from dispatcher.handlers.context import StopReason
from dispatcher.handlers.registry import find_handler
from dispatcher.protocol.codec import MalformedMessage, decode_commands
from dispatcher.protocol.messages import Command

log = logging.getLogger(__name__)

ANNOUNCE_AFTER_SECONDS = 1.0
# A `started` report costs a scheduler as much as a result does. So a worker with thousands of jobs
# waits a second for each thousand, up to a limit, and reports most of them only once.
ANNOUNCED_PER_SECOND = 1_000
LATEST_ANNOUNCE_SECONDS = 5.0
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
        self._slots = Slots(pool)
        self._intake = Intake(self._slots, subscriptions, reporter)
        self._prefetch = self._intake.prefetch
        self._lone = LoneTask()
        self._permits = Permits()
        self._events: deque[Callable[[], None]] = deque()
        self._tick_at = 0.0
        self._hand_back_at = self._abandon_at = self._exit_at = math.inf

    # Any thread may call the methods in this part.

    @property
    def busy(self) -> int:
        return min(len(self._slots.pooled), self._pool.slots)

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

    def drain(self, hand_back_at: float = math.inf, abandon_at: float = math.inf) -> None:
        """Begin no more jobs, and end once the running ones have been reported.

        Those still running are stopped at the first monotonic time, and given up at the second.
        """
        self._post(partial(self._drain, hand_back_at, abandon_at))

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
            has_tasks = self._slots.taken or self._slots.waiting or self._permits
            has_timers = has_tasks or self.is_draining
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
        if not (self.is_draining or self._lone.task):
            self._intake.ask_for_enough(self._usable_slots())
        self._intake.apply_prefetch()
        if self._reporter.unsent:
            self._sender.add(self._reporter.unsent)
            self._reporter.unsent = []

    def _collect(self, endings: list[Ending]) -> None:
        now = time.monotonic()
        for ending in endings:
            if task := self._slots.take_out(ending.delivery):
                self._prefetch.record(ending.seconds, len(task.body))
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
            elif task.message.alone and not (self.is_draining or self._lone.task):
                self._make_way_for(task, now)
            else:
                self._intake.take(task, now)

    def _make_way_for(self, task: Task, now: float) -> None:
        if not self._lone.is_worth_waiting_for(self._slots.pooled):
            self._reporter.release(task)
            return
        self._stop_beginning()
        self._lone.choose(task)
        self._intake.take(task, now)
        if self._slots.pooled:
            self._reporter.park(task)

    def _dispatch(self, now: float) -> None:
        if self.is_draining:
            self._intake.give_back()
        elif lone := self._lone.task:
            self._intake.give_back(keep=lambda task: task is lone)
        if not (usable := self._usable_slots()):
            self._slots.recall()
            return
        batch: list[Task] = []
        while self._slots.waiting:
            task = self._slots.waiting[0]
            # Quick jobs queue inside the pool, unless one could take a reserved slot.
            may_queue = self._prefetch.is_wide and task.is_cleared and not self._slots.reserving
            if not may_queue and self._slots.taken + len(batch) >= usable:
                break
            self._slots.waiting.popleft()
            if self._reporter.has_expired(task):
                self._reporter.release(task)
            elif task.is_cleared:
                batch.append(task)
            else:
                self._seek_clearance(task, now)
        if batch:
            self._slots.submit(batch)

    def _usable_slots(self) -> int:
        if self._reporter.is_full:
            return 0
        return min(self._pool.slots, 1) if self._lone.task else self._pool.slots

    def _seek_clearance(self, task: Task, now: float) -> None:
        """Report `started` for a task that must have a confirm or a permit before it begins."""
        if not task.message.needs_permit:
            task.stage = "announcing"
            self._slots.reserving.add(task)
        elif self._permits.may_ask(task, self._pool.slots):
            task.stage = "asking"
            self._permits.add(task, now)
            if self._permits.deserves_slot(task, now):
                self._slots.reserving.add(task)
        elif self._permits.may_park:
            task.stage = "parked"
            self._permits.park(task)
            self._reporter.park(task)
            return
        else:
            self._reporter.release(task)
            return
        task.waiting_since = now
        self._reporter.announce(task)

    def _clear(self, task: Task) -> None:
        task.is_cleared, task.waiting_since = True, time.monotonic()
        if task in self._slots.reserving:
            self._slots.reserving.remove(task)
            self._slots.submit([task])
        else:
            self._slots.put_first([task])

    def _settle(self, entries: list[Entry], is_gone: bool) -> None:
        self._reporter.settle(entries, is_gone)
        # Each early ack brings another message, and one with no handler is reported with no slot.
        if not is_gone and self._reporter.is_full and self._prefetch.count:
            log.warning("taking no more jobs until the broker accepts the results that are waiting")
            self._prefetch.pause()
        for task, _, _ in entries:
            self._slots.note_acked(task)
            # If a lone task kills us, the scheduler must know, so only a real confirm will do.
            if task.stage == "announcing" and not (task.message.alone and task.unconfirmed):
                self._clear(task)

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
        elif command.type == "announce":
            self._heartbeats.announce()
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
                self._slots.reserving.discard(task)
                self._held_tasks.remove(task)

    def _stop(self, task: Task, reason: StopReason) -> None:
        if task.is_stopping:
            return
        if task.stage == "pooled":
            # The task may not have begun. If it has, no other task should queue behind it.
            self._slots.recall()
        if task.stage == "pooled":
            task.is_stopping = True
            self._pool.stop(task, reason)
        elif task.stage != "ended":
            self._withdraw(task)
            self._reporter.cancel_unbegun(task)

    def _withdraw(self, task: Task) -> None:
        self._slots.withdraw(task)
        self._permits.remove(task)

    def _release(self, task: Task) -> None:
        self._withdraw(task)
        self._reporter.release(task)

    def _forget_source(self, source: Subscription) -> None:
        """Drop the unbegun tasks of a lost subscription, as the broker has requeued them."""
        self._slots.recall()
        waiting, self._slots.waiting = self._slots.waiting, deque()
        for task in waiting:
            task.receipts = [each for each in task.receipts if each.subscription is not source]
            if task.receipts or task.has_announced:
                self._slots.waiting.append(task)
            else:
                self._held_tasks.remove(task)

    def _tick(self, now: float) -> None:
        unbegun = self._check_pooled(now)
        self._check_stop_timeout(now)
        self._check_permits(now)
        if lone := self._lone.task:
            if self._lone.has_waited_too_long(lone, now):
                self._lone.note_failed_wait(lone, self._slots.pooled)
                self._release(lone)
            return
        # Unless the pool has more tasks than slots, those that have not begun soon will.
        is_overfull = self._slots.taken > self._usable_slots()
        slotless = (*self._slots.waiting, *(unbegun if is_overfull else ()))
        if any(self._is_overdue(task, now) for task in slotless):
            if is_overfull:
                self._slots.recall()
            if self._slots.taken >= self._usable_slots():
                self._prefetch.pause()
                self._intake.give_back(
                    keep=lambda task: task.has_announced and not self._is_overdue(task, now)
                )

    def _is_overdue(self, task: Task, now: float) -> bool:
        patience = RELEASE_AFTER_SECONDS if task.has_announced else GIVE_BACK_AFTER_SECONDS
        return now - task.waiting_since >= patience

    def _check_pooled(self, now: float) -> list[Task]:
        """Look at the pooled tasks that are due a look, and return those that have not begun."""
        slots, unbegun = self._slots, []
        crowded = min(len(slots.pooled) / ANNOUNCED_PER_SECOND, LATEST_ANNOUNCE_SECONDS)
        for task in slots.checks.take_due(now):
            if task.stage != "pooled":
                continue
            if task.began_at is None:
                unbegun.append(task)
                slots.check_unbegun_later(task, now)
            else:
                self._check_running(task, task.began_at, max(ANNOUNCE_AFTER_SECONDS, crowded), now)
        if any(map(self._reporter.has_expired, unbegun)):
            slots.recall()
        # Otherwise the acks that follow `started` would bring messages that we have no slot for.
        is_full = len(slots.pooled) >= self._pool.slots
        if is_full and len(slots.long_running) >= max(1, min(self._pool.slots, WIDEST)):
            self._prefetch.pause()
        return unbegun

    def _check_running(
        self, task: Task, began_at: float, announce_after: float, now: float
    ) -> None:
        next_at = math.inf
        if now < began_at + announce_after and task not in self._slots.long_running:
            next_at = began_at + announce_after
        else:
            self._slots.long_running.add(task)
            if not task.has_announced:
                self._reporter.announce(task)
        if (timeout := task.message.timeout) and not task.is_stopping:
            if now < began_at + timeout / SECOND:
                next_at = min(next_at, began_at + timeout / SECOND)
            else:
                self._stop(task, "timed_out")
        if next_at < math.inf and task.stage == "pooled":
            self._slots.checks.add(task, next_at)

    def _check_permits(self, now: float) -> None:
        for task in self._permits.expired(now):
            self._release(task)
        self._slots.put_first(self._permits.unpark(self._pool.slots))
        for task in self._permits.to_repeat(now):
            self._reporter.announce(task)
        for task in self._slots.reserving.copy():
            if task.stage == "asking" and not self._permits.deserves_slot(task, now):
                self._slots.reserving.remove(task)

    def _distrust_permits(self, frozen: float) -> None:
        """Release unused permits after this process was frozen: their leases may have ended."""
        granted = [
            task for task in self._slots.waiting if task.message.needs_permit and task.is_cleared
        ]
        for task in (*self._permits.tasks(), *granted):
            if frozen * SECOND >= task.message.lease / 2:
                self._release(task)

    def _stop_beginning(self) -> None:
        """Ask for no more jobs, and release or recall the tasks that were about to begin."""
        self._prefetch.pause()
        self._slots.recall()
        for task in {*self._permits.tasks(), *self._slots.reserving}:
            self._release(task)

    def _drain(self, hand_back_at: float = math.inf, abandon_at: float = math.inf) -> None:
        if self.is_draining:
            return
        self.is_draining = True
        self._hand_back_at, self._abandon_at = hand_back_at, abandon_at
        self._pool.note_stopping()
        self._stop_beginning()
        if self._slots.pooled:
            log.info("waiting for running jobs: %d", len(self._slots.pooled))

    def _check_stop_timeout(self, now: float) -> None:
        if now >= self._hand_back_at and self._slots.pooled:
            self._hand_back_at = math.inf
            log.warning("handing back running jobs: %d", len(self._slots.pooled))
            for task in list(self._slots.pooled.values()):
                self._stop(task, "handed_back")
        elif now >= self._abandon_at and self._slots.pooled:
            log.warning("leaving jobs that did not stop: %d", len(self._slots.pooled))
            self._abandon()

    def _abandon(self) -> None:
        self._drain()
        self._collect(self._pool.abandon())
        self._slots.recall()
        for delivery in list(self._slots.pooled):
            self._slots.take_out(delivery)
        self._exit_at = min(self._exit_at, time.monotonic() + HURRIED_FLUSH_SECONDS)

    def _has_drained(self) -> bool:
        if self._slots.pooled:
            return False
        now = time.monotonic()
        self._exit_at = min(self._exit_at, now + FLUSH_SECONDS)
        # The order matters: once the subscriptions have settled, every late delivery is an event.
        is_done = (
            self._subscriptions.is_settled and not self._events and not self._reporter.unsettled
        )
        return is_done or now >= self._exit_at
