"""Keeps a scheduler off the broker if its store is a copy of one that is in use there.

A copy has the original's id, and so its queues. Schedulers of one id therefore question each other:
the one asked writes a heartbeat and answers with its number. If the asker's database lacks that
heartbeat, there are two databases, and the scheduler with the weaker claim stops.

The same link carries what `OtherStores` says to the schedulers of stores with other ids.
"""

import math
import secrets
import time
from collections import deque
from contextlib import suppress
from datetime import timedelta
from typing import Any

from dispatcher.broker.addresses import EMBEDDED
from dispatcher.broker.interface import (
    Broker,
    BrokerUnavailable,
    Delivery,
    Link,
    Message,
    Queue,
    Subscription,
)
from dispatcher.common.errors import EngineFailed, short_repr
from dispatcher.common.values import pack, unpack
from dispatcher.engine.other_stores import ROUTING_KEY, OtherStores
from dispatcher.engine.service import IDLE, Service, log
from dispatcher.engine.services.scheduler_heartbeat import SchedulerHeartbeat
from dispatcher.protocol.topology import Namespace
from dispatcher.store import home, nodes
from dispatcher.store.store import Store

# Only a scheduler that is frozen, or dead but still connected, fails to answer. A store that is not
# in its recorded database is probably a copy, so it waits longer.
ANSWER_SECONDS = 1.0
ANSWER_TO_COPY_SECONDS = 5.0
ANNOUNCE_SECONDS = 3.0
# After an outage of the broker, the original's schedulers have this long to reconnect first.
RECONNECT_SECONDS = 10.0
# A restored store that has been served for this long, with no original in sight, becomes one.
SETTLE_SECONDS = 3600.0

_FIELDS = {"type": str, "scheduler": str, "queue": str, "beat": int, "away": bool, "since": float}
_ADVICE = "give the copy another namespace or broker, or stop the original's schedulers for good"


class CopyGuard(Service):
    def __init__(
        self, store: Store, broker: Broker, namespace: Namespace, heartbeat: SchedulerHeartbeat
    ) -> None:
        super().__init__()
        self._store = store
        self._broker = broker
        self._namespace = namespace
        self._heartbeat = heartbeat
        # Nobody else can reach a broker that is inside this process.
        self._is_needed = broker.address != EMBEDDED
        self._held_because = "the broker has not answered yet" if self._is_needed else None
        self.other_stores = OtherStores(store, are_possible=self._is_needed)
        self._link: Link | None = None
        self._subscription: Subscription | None = None
        self._queue = ""
        self._arrived: deque[Delivery] = deque()
        self._same_database = {heartbeat.id}
        self._is_at_home: bool | None = None
        # Schedulers compare this, so it is a time of day. The others are monotonic.
        self._admitted_at = math.inf
        self._settle_at = self._announce_at = self._wait_until = 0.0

    def require_admission(self) -> None:
        """Every other use of the broker calls this first."""
        if self._held_because is not None:
            raise BrokerUnavailable(self._held_because)

    def seek_admission(self) -> None:
        """Write nothing, and raise `EngineFailed` if the store is a copy of one that is in use."""
        if self._held_because is None:
            return
        self._is_at_home = home.is_at_home(self._store)
        try:
            link = self._listen()
        except BrokerUnavailable as error:
            self._held_because, self._wait_until = str(error), time.monotonic() + RECONNECT_SECONDS
            raise
        self._refuse_first_release(link)
        is_settled = self._question_others(link) and time.monotonic() >= self._wait_until
        if self._is_at_home is False and not is_settled:
            self._held_because = "the store is a copy, and its original may still be on this broker"
            raise BrokerUnavailable(self._held_because)
        if self._is_at_home is False:
            log.warning(
                "this store is a copy, and no scheduler serves its original, so it takes over the "
                "original's queues as a restore; if it isn't one, stop and change its namespace"
            )
        self._admitted_at, self._held_because = time.time(), None
        self._settle_at = time.monotonic() + (SETTLE_SECONDS if self._is_at_home is False else 0)
        self._announce(link)

    def step(self) -> timedelta:
        if not self._is_needed:
            return timedelta(hours=1)
        self.seek_admission()
        link = self._listen()
        if time.monotonic() >= self._announce_at:
            self._announce(link)
        self._read(link)
        if not self._is_at_home and time.monotonic() >= self._settle_at:
            home.record_home(self._store)
            self._is_at_home = True
        return IDLE

    def close(self) -> None:
        link, self._link, self._subscription = self._link, None, None
        self.other_stores.stop_listening()
        if link is not None:
            link.close()

    def _listen(self) -> Link:
        if self._link is None or self._subscription is None or not self._subscription.is_active:
            self.close()
            arrived = self._arrived = deque()

            def on_deliveries(deliveries: list[Delivery]) -> None:
                arrived.extend(deliveries)
                self.wakeup.set()

            self._link = self._broker.connect("dispatcher guard")
            self._queue = f"{self._namespace.schedulers}.{secrets.token_hex(8)}"
            self._link.declare_queue(Queue(self._queue, exclusive=True))
            self._link.declare_exchange(self._namespace.schedulers, "direct")
            self._subscription = self._link.consume(self._queue, 256, on_deliveries)
            self._announce_at = 0.0
        return self._link

    def _refuse_first_release(self, link: Link) -> None:
        """Its schedulers answer no questions. Later ones declare a results queue, then consume."""
        reports = link.queue_status(self._namespace.reports(self._store.id))
        results = self._namespace.results(self._store.id)
        if reports and reports.consumers and link.queue_status(results) is None:
            raise EngineFailed(
                f"a scheduler of release 0.1 serves {self._store.database.address}, or a store "
                f"that it is a copy of, in namespace {self._namespace.name!r}; stop that scheduler "
                "to upgrade, or give the copy another namespace or broker"
            )

    def _question_others(self, link: Link) -> bool:
        """Return True if there is no other scheduler, or one has answered and we may go on."""
        patience = ANSWER_TO_COPY_SECONDS if self._is_at_home is False else ANSWER_SECONDS
        deadline = time.monotonic() + patience
        [unsent] = link.publish([self._message("question")], patience)()
        if unsent is not None and unsent.kind == "unroutable":
            return True
        while not self._read(link):
            if not self.wakeup.wait(deadline - time.monotonic()):
                return False
            self.wakeup.clear()
        return True

    def _announce(self, link: Link) -> None:
        self._announce_at = time.monotonic() + ANNOUNCE_SECONDS
        # Nothing tells us when the exchange is deleted, so it is declared each time.
        link.declare_exchange(self._namespace.schedulers, "direct")
        link.bind(self._queue, self._namespace.schedulers, self._store.id)
        link.bind(self._queue, self._namespace.schedulers, ROUTING_KEY)
        # The others answer a newcomer at once.
        asking = {} if self.other_stores.is_listening else {"reply_to": self._queue}
        claim = Message(self._namespace.schedulers, ROUTING_KEY, self.other_stores.claim(), asking)
        link.publish([self._message("present"), claim])
        self.other_stores.start_listening()

    def _read(self, link: Link) -> bool:
        """Act on what has arrived, and say whether an answer was among it."""
        is_answered = False
        while self._arrived and self._subscription is not None:
            delivery = self._arrived.popleft()
            self._subscription.ack([delivery.tag])
            if (other := _decode(delivery.message.body)) is None:
                self.other_stores.hear(delivery.message.body)
                if newcomer := delivery.message.properties.get("reply_to"):
                    link.publish([Message("", str(newcomer), self.other_stores.claim(), {})])
            elif other["type"] == "question":
                link.publish([self._message("answer", other["queue"], self._heartbeat.beat())])
            elif other["type"] == "answer":
                self._judge(other)
                is_answered = True
            elif other["type"] == "present" and other["scheduler"] not in self._same_database:
                link.publish([self._message("question", other["queue"])])
        return is_answered

    def _judge(self, other: dict[str, Any]) -> None:
        with self._store.read() as tx:
            node = nodes.get(tx, other["scheduler"])
        if node is not None and node.details.get("beat", 0) >= other["beat"]:
            self._same_database.add(node.id)
            return
        rival = f"scheduler {short_repr(other['scheduler'])}"
        where = f"on this broker in namespace {self._namespace.name!r}"
        # The store that is in its recorded database wins, or else the one that was here first.
        ours = (self._is_at_home is False, self._admitted_at, self._heartbeat.id)
        if ours < (other["away"], other["since"], other["scheduler"]):
            log.warning("%s is serving a copy of this store %s, and will stop", rival, where)
            return
        self._held_because = (
            f"the store {self._store.database.address} is a copy of one that {rival} is serving "
            f"{where}; {_ADVICE}"
        )
        raise EngineFailed(self._held_because)

    def _message(self, kind: str, queue: str = "", beat: int = 0) -> Message:
        """A message to one scheduler's queue or, with none, to every scheduler of this store id."""
        away = self._is_at_home is False
        values = (kind, self._heartbeat.id, self._queue, beat, away, self._admitted_at)
        body = pack(dict(zip(_FIELDS, values, strict=True)))
        return Message(
            "" if queue else self._namespace.schedulers, queue or self._store.id, body, {}
        )


def _decode(body: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, TypeError, KeyError):
        fields: dict[str, Any] = unpack(body)
        if all(isinstance(fields[name], kind) for name, kind in _FIELDS.items()):
            return fields
    return None
