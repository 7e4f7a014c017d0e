"""Stores the messages sent to each delay's exchange as runs, and then acks them."""

import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from dispatcher.broker.interface import (
    BrokerRefused,
    BrokerUnavailable,
    Delivery,
    Message,
    Subscription,
)
from dispatcher.common.errors import InvalidInput
from dispatcher.common.values import describe_error
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import AT_ONCE, IDLE, Service, bisect_failures, log
from dispatcher.formats.delayed_message import hold
from dispatcher.formats.delays import DELAYS_GROUP, delay_name, due_at
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.new_runs import run_for
from dispatcher.protocol.messages import Packed, PackedRequest
from dispatcher.protocol.topology import REPORT_DELIVERY_LIMIT
from dispatcher.store import jobs
from dispatcher.store.backlog import BATCH_BYTES
from dispatcher.store.run_row import Origin
from dispatcher.store.store import Store

# This also bounds memory, since a delayed message may be as large as 1 MiB.
PREFETCH = 256
RETRY_SECONDS = 2.0
# Nothing tells a consumer that the exchange in front of its queue was deleted.
REDECLARE_SECONDS = 30.0


@dataclass(slots=True)
class _DelayQueue:
    """One delay's queue. A delivery stays in `arrived` until it is stored or set aside."""

    job: str
    subscription: Subscription | None = None
    arrived: deque[Delivery] = field(default_factory=deque)
    declare_at: float = 0.0
    problem: str | None = None

    @property
    def is_active(self) -> bool:
        return self.subscription is not None and self.subscription.is_active

    def close(self) -> None:
        """Stop consuming. Unacked deliveries go back to the queue."""
        if self.subscription is not None:
            self.subscription.close()
            self.subscription, self.arrived, self.declare_at = None, deque(), 0.0


class ReceiveDelayed(Service):
    def __init__(
        self, store: Store, consuming: ReconnectingLink, control: ReconnectingLink
    ) -> None:
        super().__init__()
        self._store = store
        self._consuming = consuming
        self._control = control
        self._delays: dict[str, _DelayQueue] = {}

    @property
    def blocked_delays(self) -> list[str]:
        """One line for each delay that cannot receive messages just now, with the reason."""
        return [delay.problem for delay in list(self._delays.values()) if delay.problem]

    def step(self) -> timedelta:
        targets = self._targets()
        for job in self._delays.keys() - targets.keys():
            self._delays.pop(job).close()
        worked = False
        for job in targets:
            delay = self._delays.setdefault(job, _DelayQueue(job))
            self._keep_open(delay)
            if delay.arrived:
                self._store_arrived(delay, _onward(job, targets))
                worked = True
        return AT_ONCE if worked else IDLE

    def close(self) -> None:
        while self._delays:
            self._delays.popitem()[1].close()

    def _targets(self) -> dict[str, str]:
        """The exchange that each delay's job forwards to."""
        with self._store.read() as tx:
            keys = jobs.keys_in_group(tx, DELAYS_GROUP)
            found = jobs.readable_options(tx, keys) if keys else {}
        return {
            key: job.publish.exchange
            for key, job in found.items()
            if job.publish is not None and job.publish.format == "forward"
        }

    def _keep_open(self, delay: _DelayQueue) -> None:
        if not delay.is_active:
            delay.close()
        if time.monotonic() < delay.declare_at:
            return
        link, namespace = self._consuming.link(), self._consuming.namespace
        try:
            exchange = delay_name(delay.job)
            if exchange in (namespace.heartbeats, namespace.commands):
                raise InvalidInput("its name is that of one of our own exchanges; choose another")
            queue = f"{namespace.name}.delays.{exchange}"
            # The queue comes first: until the binding exists, the exchange drops what it gets.
            link.declare_queue(namespace.durable_queue(queue, REPORT_DELIVERY_LIMIT))
            link.declare_exchange(exchange, "fanout")
            link.bind(queue, exchange)
            if delay.subscription is None:
                on_deliveries = partial(self._on_deliveries, delay.arrived)
                delay.subscription = link.consume(queue, PREFETCH, on_deliveries)
        except (InvalidInput, BrokerUnavailable) as error:
            if not link.is_open:
                raise
            cause = str(error)
            if isinstance(error, BrokerRefused):
                cause = cause.replace("use another namespace", "give the delay another name")
            if (problem := f"{delay.job} takes in no messages: {cause}") != delay.problem:
                log.error("%s", problem)
            delay.problem, delay.declare_at = problem, time.monotonic() + RETRY_SECONDS
            if delay.subscription is None:
                delay.arrived = deque()
        else:
            delay.problem, delay.declare_at = None, time.monotonic() + REDECLARE_SECONDS

    def _on_deliveries(self, arrived: deque[Delivery], deliveries: list[Delivery]) -> None:
        arrived.extend(deliveries)
        self.wakeup.set()

    def _store_arrived(self, delay: _DelayQueue, onward: set[str]) -> None:
        subscription = delay.subscription
        assert subscription is not None
        batch: list[Delivery] = []
        size = 0
        while delay.arrived and size < BATCH_BYTES:
            batch.append(delay.arrived.popleft())
            size += len(batch[-1].message.body)
        unsettled = {delivery.tag: delivery for delivery in batch}

        def set_aside(delivery: Delivery, reason: str) -> None:
            self._control.set_aside(subscription, delivery, f"{delay.job}: {reason}")
            del unsettled[delivery.tag]

        def commit(some: Sequence[Delivery]) -> None:
            refused = self._commit(delay.job, some, onward)
            if refused is None:
                return
            # A crash before the ack stores them twice. An earlier ack could lose them.
            stored = [delivery.tag for delivery in some if delivery.tag not in refused]
            subscription.ack(stored)
            for tag in stored:
                del unsettled[tag]
            for tag, reason in refused.items():
                set_aside(unsettled[tag], reason)

        try:
            bisect_failures(
                batch, commit, lambda delivery, error: set_aside(delivery, describe_error(error))
            )
        finally:
            # Deliveries are kept through an outage, as requeueing uses up their delivery limit.
            delay.arrived.extendleft(reversed(unsettled.values()))

    def _commit(
        self, job: str, deliveries: Sequence[Delivery], onward: set[str]
    ) -> dict[int, str] | None:
        """Store deliveries. Return the reason for each refused tag, or None if the job is gone."""
        refused = {}
        with self._store.work() as tx:
            changes = ChangeSet(tx)
            options = changes.options(job)
            if options is None or options.publish is None or options.publish.format != "forward":
                return None
            for delivery in deliveries:
                try:
                    request = _request_for(job, delivery.message, onward, changes.now)
                    changes.new_runs.append(run_for(changes, request, Origin.ENQUEUE))
                except InvalidInput as error:
                    refused[delivery.tag] = str(error)
            changes.write()
        return refused


def _request_for(job: str, message: Message, onward: set[str], now: int) -> PackedRequest:
    # A message names the exchange that it was published to, however many it has crossed since.
    if message.exchange in onward:
        raise InvalidInput(
            f"forwarding would send it to exchange {message.exchange!r} again, for ever; "
            "remove the binding or the forward_to that leads back to the delay"
        )
    return PackedRequest(
        job, Packed(hold(message)), at=due_at(message.properties.get("headers") or {}, now)
    )


def _onward(job: str, targets: Mapping[str, str]) -> set[str]:
    """The exchanges that a delay's messages go on to, through other delays too."""
    exchanges: set[str] = set()
    while job in targets and targets[job] not in exchanges:
        exchanges.add(targets[job])
        job = f"{DELAYS_GROUP}/{targets[job]}"
    return exchanges
