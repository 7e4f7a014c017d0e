"""Moves what RabbitMQ has dead-lettered into the store, and sends the letters that are replayed."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from typing import Any

from dispatcher.broker.interface import (
    BrokerRefused,
    Delivery,
    Message,
    Subscription,
)
from dispatcher.common.values import readable
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import AT_ONCE, IDLE, Service, log
from dispatcher.operations import dead_letters as operations
from dispatcher.operations.dead_letters import DeadLetter
from dispatcher.protocol.topology import Namespace
from dispatcher.store import dead_letters
from dispatcher.store.backlog import BATCH_BYTES
from dispatcher.store.queries.runs_by_id import runs_by_id
from dispatcher.store.store import Store

# A dead letter may be as large as the broker allows.
PREFETCH = 16
REPLAYS_AT_ONCE = 200

_CAUSES = {
    "rejected": "a consumer rejected it, as a worker does with a job that it cannot read",
    "expired": "it expired in the queue",
    "maxlen": "the queue was over its length limit",
    "delivery_limit": "it was delivered too often, and never acked",
}
# The first two would route it to other queues too. The rest tell how it died.
_DROPPED_HEADERS = ("CC", "BCC", "x-death", "x-first-death-", "x-last-death-", "x-dispatcher-")


class TendDeadLetters(Service):
    def __init__(self, store: Store, connection: ReconnectingLink) -> None:
        super().__init__()
        self._store = store
        self._connection = connection
        self._subscription: Subscription | None = None
        self._arrived: deque[Delivery] = deque()
        self._refusal: str | None = None

    def step(self) -> timedelta:
        with self._store.read() as tx:
            has_replays = dead_letters.has_replays(tx)
        # The store has just answered. Otherwise each subscription would use up a delivery.
        self._subscribe()
        if has_arrivals := bool(self._arrived):
            self._keep_arrived()
        return AT_ONCE if (has_replays and self._replay()) or has_arrivals else IDLE

    def _subscribe(self) -> None:
        if self._subscription is not None and self._subscription.is_active:
            return
        link, namespace = self._connection.link(), self._connection.namespace
        arrived = self._arrived = deque()

        def on_deliveries(deliveries: list[Delivery]) -> None:
            arrived.extend(deliveries)
            self.wakeup.set()

        try:
            namespace.declare_shared(link)
            self._subscription = link.consume(namespace.dead_letters, PREFETCH, on_deliveries)
        except BrokerRefused as error:
            # Runs don't depend on this, so it must not count as an outage.
            if str(error) != self._refusal:
                log.error("dead letters stay in %s: %s", namespace.dead_letters, error)
            self._refusal = str(error)

    def _keep_arrived(self) -> None:
        batch, namespace = self._arrived.copy(), self._connection.namespace
        with self._store.work() as tx:
            for delivery in batch:
                message, queue, reason = _as_it_died(delivery.message, namespace)
                run_id = readable(str(message.properties.get("message_id")), 200)
                is_job = queue.startswith(namespace.jobs("")) and runs_by_id(tx, [run_id])
                operations.keep(tx, message, queue, reason, run_id if is_job else None)
        assert self._subscription is not None
        self._subscription.ack([self._arrived.popleft().tag for _ in batch])

    def _replay(self) -> bool:
        link, namespace = self._connection.link(), self._connection.namespace
        letters, size = [], 0
        # The rows stay locked while they are published, so that no other scheduler sends them too.
        with self._store.work() as tx:
            for row in dead_letters.claim_replays(tx, REPLAYS_AT_ONCE):
                if row.run_id and row.queue.startswith(namespace.jobs("")):
                    # Its run was sent again when the message went missing, so this is a duplicate.
                    dead_letters.delete(tx, [row.id])
                elif size < BATCH_BYTES:
                    letters.append(operations.get(tx, row.id))
                    size += row.size
            outcomes = link.publish([_again(each, namespace) for each in letters], timeout=3.0)()
            for letter, unsent in zip(letters, outcomes, strict=True):
                if unsent is None:
                    dead_letters.delete(tx, [letter.id])
                elif unsent.kind != "unknown" and not unsent.by_alarm:
                    why = readable(unsent.detail, 500)
                    first = letter.reason.partition(" (a replay failed")[0]
                    dead_letters.refuse_replay(tx, letter.id, f"{first} (a replay failed: {why})")
        return None in outcomes


def _as_it_died(message: Message, namespace: Namespace) -> tuple[Message, str, str]:
    """Return the message with its first address, the queue that it died in, and the reason."""
    headers = message.properties.get("headers") or {}
    deaths = headers.get("x-death")
    death: Mapping[str, Any] = {}
    if isinstance(deaths, list) and deaths and isinstance(deaths[0], dict):
        death = deaths[0]
    # Release 0.1.0 put letters in this queue itself, with headers of its own.
    keys = death.get("routing-keys")
    first_key = keys[0] if isinstance(keys, list) and keys else message.routing_key
    key = str(headers.get("x-dispatcher-routing-key", first_key))
    exchange = str(headers.get("x-dispatcher-exchange", death.get("exchange", "")))
    queue = str(death.get("queue") or (namespace.delayed(exchange) if exchange else key))
    cause = _CAUSES.get(str(death.get("reason")), "it was found in the dead-letter queue")
    reason = str(headers.get("x-dispatcher-reason", cause))
    return replace(message, exchange=exchange, routing_key=key), queue, reason


def _again(letter: DeadLetter, namespace: Namespace) -> Message:
    properties = {**(letter.properties or {}), "delivery_mode": 2}
    properties.pop("expiration", None)
    headers = properties.get("headers", {}).items()
    properties["headers"] = {k: v for k, v in headers if not str(k).startswith(_DROPPED_HEADERS)}
    if letter.queue.startswith(prefix := namespace.delayed("")):
        # A delay forwards a message with the routing key that it came with.
        exchange, key = letter.queue.removeprefix(prefix), letter.routing_key
    else:
        exchange, key = "", letter.queue
    return Message(exchange, key, letter.body or b"", properties)
