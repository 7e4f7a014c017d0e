"""Sets the prefetch to suit the free slots, and gives back the messages that have none."""

from collections import deque
from collections.abc import Callable

from consumers.worker.prefetch import AHEAD_BYTES, WIDEST, Prefetch
from consumers.worker.reporting import Reporter
from consumers.worker.slots import Slots
from consumers.worker.subscriptions import Subscriptions
from consumers.worker.task import Task


class Intake:
    """Only the coordinator uses this."""

    def __init__(self, slots: Slots, subscriptions: Subscriptions, reporter: Reporter) -> None:
        self.prefetch = Prefetch()
        self._slots = slots
        self._subscriptions = subscriptions
        self._reporter = reporter
        self._applied_epoch = 0
        self._last_was_alone = False

    def take(self, task: Task, now: float) -> None:
        """Let a new task wait for a slot, unless the waiting ones would take too much memory."""
        task.waiting_since, task.epoch = now, self.prefetch.epoch
        self._slots.waiting.append(task)
        self._last_was_alone = task.message.alone
        # RabbitMQ limits a prefetch only by count, which is bound enough for small messages. Larger
        # ones may be on their way already, so each is dropped from memory as it arrives.
        is_large = len(task.body) > AHEAD_BYTES // WIDEST
        if is_large and not task.message.alone and self._slots.bytes_ahead() > AHEAD_BYTES:
            self.prefetch.pause()
            self.give_back(keep=lambda other: other is not task)

    def give_back(self, keep: Callable[[Task], bool] = lambda task: False) -> None:
        """Give back waiting tasks. Pause the prefetch first, or they would come straight back."""
        slots = self._slots
        leaving = [task for task in slots.waiting if not keep(task)]
        if leaving:
            slots.waiting = deque(filter(keep, slots.waiting))
            self.apply_prefetch()
            receipts = [each for task in leaving for each in self._reporter.give_back(task)]
            self._subscriptions.give_back(receipts, [task.queue for task in leaving])

    def ask_for_enough(self, usable_slots: int) -> None:
        prefetch, slots = self.prefetch, self._slots
        prefetch.widen(usable_slots)
        if not prefetch.is_wide and prefetch.count < usable_slots:
            counted = slots.unacked(prefetch.epoch)
            free = usable_slots - slots.taken - len(slots.waiting)
            # A worker's death leaves many runs that must run alone. If we took them all each time
            # and kept one, the rest would soon reach the queue's delivery limit.
            prefetch.fit(min(free, 1) if self._last_was_alone else free, counted)

    def apply_prefetch(self) -> None:
        if self._applied_epoch != self.prefetch.epoch:
            self._applied_epoch = self.prefetch.epoch
            self._subscriptions.set_prefetch(self.prefetch.epoch, self.prefetch.count)
