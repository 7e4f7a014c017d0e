"""What a service is, and the one loop that runs them all."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TypeVar

from dispatcher.broker.backoff import Backoff
from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable
from dispatcher.common.errors import StoreBusy, StoreRefused, StoreUnavailable

log = logging.getLogger("dispatcher")

AT_ONCE = timedelta(0)
IDLE = timedelta(seconds=1)
# This is the pause of a service that `WatchTimers` wakes when it has work.
UNTIL_WOKEN = timedelta(seconds=5)

# Refusals count as outages too, because a password may be in the middle of being changed.
OUTAGES = (StoreUnavailable, StoreRefused, BrokerUnavailable, BrokerRefused)

Item = TypeVar("Item")


class Service(ABC):
    def __init__(self) -> None:
        # Logs and thread names call a service by the name of its file.
        self.name = type(self).__module__.rpartition(".")[2]
        self.wakeup = threading.Event()
        # This says why the last step failed. It is None once a step succeeds.
        self.problem: str | None = None
        # The loop calls this after a step did work, which may have made work for another service.
        self.after_work: Callable[[], None] = lambda: None
        # Whoever wakes the service may set this, to be told when its next step has ended.
        self.after_next_step: Callable[[], None] | None = None
        # This gives the least number of seconds from the start of one step to the next.
        self.least_gap: Callable[[], float] = lambda: 0

    @abstractmethod
    def step(self) -> timedelta:
        """Do one batch of work and return how long to wait. `AT_ONCE` means that there was work."""

    def close(self) -> None:  # noqa: B027
        """Finish any work in progress. This is called after the last step."""


def run_until_stopped(service: Service, stop: threading.Event) -> None:
    """Repeat the service's step, waiting out outages. Unexpected errors propagate."""
    backoff = Backoff()
    while not stop.is_set():
        service.wakeup.clear()
        began = time.monotonic()
        try:
            pause = service.step()
        except StoreBusy:
            stop.wait(0.05)
            continue
        except OUTAGES as error:
            if service.problem is None:
                log.warning("%s is waiting: %s", service.name, error)
            service.problem = str(error)
            stop.wait(backoff.next())
            continue
        if service.problem is not None:
            log.info("%s is working again", service.name)
            service.problem = None
            backoff.reset()
        if tell := service.after_next_step:
            service.after_next_step = None
            tell()
        if pause == AT_ONCE:
            service.after_work()
        elif not stop.is_set():
            service.wakeup.wait(pause.total_seconds())
        if gap := service.least_gap():
            stop.wait(began + gap - time.monotonic())


def bisect_failures(
    items: Sequence[Item],
    handle: Callable[[Sequence[Item]], object],
    set_aside: Callable[[Item, Exception], object],
    even_if_busy: bool = False,
) -> None:
    """Handle a batch. If it fails, halve it until the bad items are alone, and set them aside."""
    try:
        handle(items)
    except Exception as error:
        if isinstance(error, OUTAGES) and not (even_if_busy and isinstance(error, StoreBusy)):
            raise
        if len(items) > 1:
            bisect_failures(items[: len(items) // 2], handle, set_aside, even_if_busy)
            bisect_failures(items[len(items) // 2 :], handle, set_aside, even_if_busy)
        else:
            set_aside(items[0], error)
