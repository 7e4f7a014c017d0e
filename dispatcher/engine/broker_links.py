"""The engine's connections to the broker."""

import threading
from collections.abc import Iterable, Mapping, Sequence

from dispatcher.broker.interface import (
    Broker,
    BrokerRefused,
    BrokerUnavailable,
    Delivery,
    Link,
    Message,
    QueueStatus,
    Subscription,
)
from dispatcher.engine.service import log
from dispatcher.lifecycle.reports import EVERY_WORKER
from dispatcher.protocol.codec import CONTENT_TYPE, encode_commands
from dispatcher.protocol.messages import Command
from dispatcher.protocol.topology import Namespace
from dispatcher.store.store import Store

PUBLISH_LINK = "dispatcher publish"
_COMMANDS_PER_MESSAGE = 5000


class ReconnectingLink:
    """A link that is opened again when it has broken, with our shared queues declared."""

    def __init__(self, broker: Broker, namespace: Namespace, store: Store, name: str) -> None:
        self.namespace = namespace
        self._broker = broker
        self._store = store
        self._name = name
        self._link: Link | None = None
        self._lock = threading.Lock()

    @property
    def reports_queue(self) -> str:
        return self.namespace.reports(self._store.id)

    @property
    def is_open(self) -> bool:
        return self._link is not None and self._link.is_open

    def link(self) -> Link:
        with self._lock:
            if self._link is None or not self._link.is_open:
                self._drop()
                link = self._broker.connect(self._name)
                try:
                    self.namespace.declare_shared(link)
                    self.namespace.declare_reports(link, self._store.id)
                except BaseException:
                    link.close()
                    raise
                self._link = link
            return self._link

    def close(self) -> None:
        with self._lock:
            self._drop()

    def _drop(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.close()

    def command(self, by_inbox: Mapping[str, Sequence[Command]]) -> None:
        """Send commands to each inbox, or to EVERY_WORKER. Workers ask again for a lost one."""
        messages = [
            Message(
                self.namespace.commands if inbox == EVERY_WORKER else "",
                inbox,
                encode_commands(commands[start : start + _COMMANDS_PER_MESSAGE]),
                {"content_type": CONTENT_TYPE},
            )
            for inbox, commands in by_inbox.items()
            for start in range(0, len(commands), _COMMANDS_PER_MESSAGE)
        ]
        if messages:
            self.link().publish(messages)

    def job_queue_statuses(self, queues: Iterable[str]) -> dict[str, QueueStatus]:
        """Return each queue's status. Leave out any that gives none, as when its node is down."""
        statuses = {}
        for queue in queues:
            link = self.link()
            try:
                status = link.queue_status(self.namespace.jobs(queue))
            except (BrokerRefused, BrokerUnavailable):
                if not link.is_open:
                    raise
            else:
                statuses[queue] = status or QueueStatus(0, 0)
        return statuses

    def set_aside(self, subscription: Subscription, delivery: Delivery, reason: str) -> None:
        """Move a delivery to the dead-letter queue, with the reason in a header."""
        log.error("a message is set aside in %s: %s", self.namespace.dead_letters, reason)
        original = delivery.message
        properties = {
            name: value
            for name, value in original.properties.items()
            if name not in ("expiration", "user_id")
        }
        headers = {
            name: value
            for name, value in (properties.get("headers") or {}).items()
            if name not in ("CC", "BCC")
        }
        ours = {
            "x-dispatcher-reason": reason,
            "x-dispatcher-exchange": original.exchange,
            "x-dispatcher-routing-key": original.routing_key,
        }
        # The message's own properties may be the fault, so the second try leaves them out.
        for kept in (properties | {"headers": headers | ours}, {"headers": ours}):
            copy = Message(
                "", self.namespace.dead_letters, original.body, kept | {"delivery_mode": 2}
            )
            [unsent] = self.link().publish([copy])()
            if unsent is None:
                subscription.ack([delivery.tag])
                return
            if unsent.kind != "refused":
                # A new link declares the dead-letter queue again.
                self.close()
                raise BrokerUnavailable(f"cannot set a message aside: {unsent.detail}")
        subscription.reject([delivery.tag])
