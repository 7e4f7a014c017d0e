"""The consuming link: connects, says hello, and subscribes as the coordinator asks."""

import itertools
import logging
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Protocol

from consumers.worker.heartbeats import Heartbeats
from consumers.worker.task import Receipt, by_subscription
from dispatcher.broker.backoff import Backoff
from dispatcher.broker.interface import (
    Broker,
    BrokerRefused,
    BrokerUnavailable,
    Delivery,
    Link,
    Queue,
    Subscription,
)
from dispatcher.protocol.topology import Namespace

log = logging.getLogger(__name__)

CHECK_SECONDS = 0.25
WELCOME_SECONDS = 3.0
INBOX_PREFETCH = 256
REPEAT_WARNING_SECONDS = 30.0


class Listener(Protocol):
    """The broker's threads and ours call these methods, so none of them may block."""

    def on_jobs(self, source: Subscription, queue: str, deliveries: list[Delivery]) -> None: ...

    def on_commands(self, source: Subscription, deliveries: list[Delivery]) -> None: ...

    def on_lost(self, source: Subscription) -> None: ...

    def on_subscriptions_settled(self) -> None: ...


def _consume(
    link: Link, queue: str, prefetch: int, deliver: Callable[[Subscription, list[Delivery]], None]
) -> Subscription:
    """Consume, and hold back any messages that arrive before we have their subscription."""
    lock = threading.Lock()
    early: list[Delivery] = []
    subscription = None

    def on_deliveries(deliveries: list[Delivery]) -> None:
        with lock:
            if subscription is None:
                early.extend(deliveries)
            else:
                deliver(subscription, deliveries)

    opened = link.consume(queue, prefetch, on_deliveries)
    with lock:
        subscription = opened
        if early:
            deliver(opened, early)
    return opened


class _Source:
    """The subscription to one queue. It fails and is tried again apart from the others."""

    def __init__(self) -> None:
        self.subscription: Subscription | None = None
        self.is_declared = False
        self.is_consuming = False
        self.retry_at = 0.0
        self.backoff = Backoff(first=0.25)

    @property
    def was_cut_off(self) -> bool:
        return self.is_consuming and not (self.subscription and self.subscription.is_active)


class Subscriptions:
    def __init__(
        self,
        broker: Broker,
        namespace: Namespace,
        worker_id: str,
        queues: Iterable[str],
        heartbeats: Heartbeats,
    ) -> None:
        self.is_ready = False
        # We subscribe in this order. The tuple is replaced whole, so any thread may read it.
        self.queues = tuple(dict.fromkeys(queues))
        self._broker = broker
        self._namespace = namespace
        self._worker_id = worker_id
        self._heartbeats = heartbeats
        self._lock = threading.Lock()
        self._changed = threading.Event()
        self._closed = threading.Event()
        self._epoch = self._applied_epoch = self._prefetch = 0
        self._to_give_back: list[Receipt] = []
        self._link: Link | None = None
        self._inbox = _Source()
        self._inbox_name = ""
        self._link_numbers = itertools.count(1)
        self._sources: dict[str, _Source] = {}
        self._has_started = False
        self._hello_deadline = 0.0
        self._warned_at: dict[str, float] = {}

    @property
    def is_settled(self) -> bool:
        """Whether every prefetch change and requeue has been sent, or the link is gone."""
        link = self._link
        is_done = self._applied_epoch == self._epoch and not self._to_give_back
        return is_done or link is None or not link.is_open

    def add_queue(self, name: str) -> None:
        with self._lock:
            if name not in self.queues:
                self.queues += (name,)
                self._changed.set()

    def set_prefetch(self, epoch: int, prefetch: int) -> None:
        with self._lock:
            self._epoch, self._prefetch = epoch, prefetch
        self._changed.set()

    def give_back(self, receipts: Iterable[Receipt], queues: Iterable[str]) -> None:
        """Requeue these once the latest prefetch applies. Their queues go first from now on."""
        with self._lock:
            self._to_give_back += receipts
            self.queues = tuple(dict.fromkeys([*queues, *self.queues]))
        self._changed.set()

    def close(self) -> None:
        self._closed.set()
        self._changed.set()

    def run(self, listener: Listener) -> None:
        backoff = Backoff(cap=3.0)
        try:
            while not self._closed.is_set():
                self._changed.clear()
                try:
                    self.step(listener)
                except (BrokerUnavailable, BrokerRefused) as error:
                    self.disconnect()
                    self._warn(error, "link")
                    self._closed.wait(backoff.next())
                else:
                    backoff.reset()
                    self._changed.wait(0.01 if self._hello_deadline else CHECK_SECONDS)
        finally:
            self.disconnect()

    def _warn(self, error: Exception, subject: str) -> None:
        """Log an error, but raise a refusal at start-up, when it means a wrong setting."""
        if isinstance(error, BrokerRefused) and not self._has_started:
            raise error
        now = time.monotonic()
        if now >= self._warned_at.get(subject, -REPEAT_WARNING_SECONDS) + REPEAT_WARNING_SECONDS:
            self._warned_at[subject] = now
            log.warning("%s; trying again", error)

    def step(self, listener: Listener) -> None:
        """Connect if needed, and bring the subscriptions into line with what was asked for."""
        self._listener = listener
        link = self._link or self._connect()
        if not link.is_open:
            raise BrokerUnavailable(f"lost the link to the broker at {self._broker.address}")
        self._ensure(self._inbox, self._inbox_name, self._open_inbox, link)
        if self._heartbeats.welcomed.is_set() or time.monotonic() >= self._hello_deadline:
            self._hello_deadline = 0.0
        with self._lock:
            epoch, prefetch, queues = self._epoch, self._prefetch, self.queues
            receipts = self._to_give_back.copy()
        if epoch != self._applied_epoch or receipts:
            self._pause_and_give_back(epoch, receipts)
        if self._hello_deadline:
            return
        for queue in queues:
            source = self._sources.get(queue) or self._sources.setdefault(queue, _Source())
            subscribe = partial(self._subscribe, source, queue, prefetch)
            self._ensure(source, self._namespace.jobs(queue), subscribe, link)
        self.is_ready = all(
            source.is_consuming or (source.is_declared and not prefetch and epoch > 0)
            for source in self._sources.values()
        )
        if self.is_ready and not self._has_started:
            self._has_started = True
            log.info("worker %s is ready for jobs on: %s", self._worker_id, ", ".join(queues))

    def _connect(self) -> Link:
        link = self._link = self._broker.connect(f"worker {self._worker_id} jobs")
        # Each link's inbox has a new name. The broker keeps the inbox of a silent link until it
        # notices the loss, and RabbitMQ 4.2 keeps an inbox that is on a dead node of a cluster.
        self._inbox_name = self._namespace.inbox(f"{self._worker_id}.{next(self._link_numbers)}")
        self._namespace.declare_shared(link)
        if self._warned_at:
            log.info("connected to the broker at %s", self._broker.address)
            self._warned_at.clear()
        return link

    def disconnect(self) -> None:
        self.is_ready = False
        link, self._link = self._link, None
        if link is None:
            return
        link.close()
        for source in self._sources.values():
            if source.subscription:
                self._listener.on_lost(source.subscription)
        self._inbox, self._sources = _Source(), {}
        self._listener.on_subscriptions_settled()

    def _ensure(
        self, source: _Source, name: str, open_: Callable[[Link], None], link: Link
    ) -> None:
        if source.was_cut_off and link.is_open:
            log.warning("the broker stopped delivering from %s; subscribing again", name)
            self._reset(source)
        if source.is_consuming or time.monotonic() < source.retry_at:
            return
        try:
            open_(link)
        except (BrokerUnavailable, BrokerRefused) as error:
            if not link.is_open:
                raise
            self._reset(source)
            source.retry_at = time.monotonic() + source.backoff.next()
            self._warn(error, name)
        else:
            source.backoff.reset()

    def _reset(self, source: _Source) -> None:
        if source.subscription:
            source.subscription.close()
            self._listener.on_lost(source.subscription)
        source.subscription, source.is_declared, source.is_consuming = None, False, False

    def _open_inbox(self, link: Link) -> None:
        name = self._inbox_name
        self._namespace.declare_shared(link)
        link.declare_queue(Queue(name, exclusive=True))
        link.bind(name, self._namespace.commands)
        self._inbox.subscription = _consume(link, name, INBOX_PREFETCH, self._listener.on_commands)
        self._inbox.is_consuming = True
        self._heartbeats.say_hello(name)
        self._hello_deadline = time.monotonic() + WELCOME_SECONDS

    def _subscribe(self, source: _Source, queue: str, prefetch: int, link: Link) -> None:
        def deliver(subscription: Subscription, deliveries: list[Delivery]) -> None:
            self._listener.on_jobs(subscription, queue, deliveries)

        if not source.is_declared:
            self._namespace.declare_shared(link)
            self._namespace.declare_jobs(link, queue)
            source.is_declared = True
        if not prefetch:
            return
        if source.subscription:
            source.subscription.resume(prefetch)
        else:
            source.subscription = _consume(link, self._namespace.jobs(queue), prefetch, deliver)
        source.is_consuming = True

    def _pause_and_give_back(self, epoch: int, receipts: list[Receipt]) -> None:
        # Cancel first, or the broker would hand the same messages straight back to us.
        if epoch != self._applied_epoch:
            for source in self._sources.values():
                if source.subscription and source.is_consuming and not source.was_cut_off:
                    source.subscription.cancel()
                    source.is_consuming = False
        for subscription, tags in by_subscription(receipts):
            subscription.give_back(tags)
        with self._lock:
            del self._to_give_back[: len(receipts)]
            self._applied_epoch = epoch
        self._listener.on_subscriptions_settled()
