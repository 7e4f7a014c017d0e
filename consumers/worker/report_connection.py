"""The link for reports and heartbeats.

It is apart from the consuming link, because a broker that is short of memory or disk space stops
reading from links that publish.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace

from dispatcher.broker.failover import Failover
from dispatcher.broker.interface import (
    Broker,
    BrokerRefused,
    BrokerUnavailable,
    Link,
    Message,
    Unsent,
)
from dispatcher.protocol.topology import Namespace


class ReportConnection:
    """Connects when needed, from any thread."""

    def __init__(self, broker: Broker, namespace: Namespace, name: str) -> None:
        # The queue to which schedulers should send their answers.
        self.inbox: str | None = None
        # Why the latest message failed, if a broker's alarm was the cause.
        self.alarm: Unsent | None = None
        self.failover = Failover(broker)
        self._broker = broker
        self._namespace = namespace
        self._name = name
        self._connecting = threading.Lock()
        self._link: Link | None = None
        self._is_closed = False

    @property
    def is_open(self) -> bool:
        link = self._link
        return link is not None and link.is_open

    def send(self, messages: Sequence[Message], timeout: float) -> list[Unsent | None]:
        try:
            link = self._open_link()
        except (BrokerUnavailable, BrokerRefused) as error:
            self.alarm = None
            return [Unsent("unknown", str(error))] * len(messages)
        if self.inbox is not None:
            address = {"reply_to": self.inbox}
            messages = [
                replace(each, properties={**each.properties, **address}) for each in messages
            ]
        outcomes = link.publish(messages, timeout)()
        self.alarm = next((each for each in outcomes if each and each.by_alarm), None)
        if None in outcomes:
            self.failover.worked()
        return outcomes

    def _open_link(self) -> Link:
        with self._connecting:
            if self._link is not None and self._link.is_open:
                return self._link
            if self._is_closed:
                raise BrokerUnavailable("the worker has stopped")
            if self._link is not None:
                self._link.close()
            link = self._link = self._broker.connect(self._name)
            try:
                self._namespace.declare_shared(link)
            except (BrokerUnavailable, BrokerRefused):
                link.close()
                raise
            if self._is_closed:
                link.close()
            return link

    def close(self) -> None:
        self._is_closed = True
        if self._link is not None:
            self._link.close()
