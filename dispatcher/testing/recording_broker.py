"""A broker that keeps a copy of what jobs publish for other people's consumers."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dispatcher.broker.in_process.broker import InProcessBroker, InProcessLink
from dispatcher.broker.interface import Link, Message, Unsent
from dispatcher.common.clock import Clock
from dispatcher.engine.broker_links import PUBLISH_LINK
from dispatcher.protocol.topology import Namespace


@dataclass(frozen=True, slots=True)
class Published:
    """A message that a publish job sent, and the time on the clock at which it did."""

    at: datetime
    exchange: str
    routing_key: str
    body: bytes
    properties: Mapping[str, Any]

    def json(self) -> Any:
        """The body, decoded as JSON."""
        return json.loads(self.body)


class RecordingBroker(InProcessBroker):
    def __init__(self, clock: Clock, namespace: Namespace, strict_routing: bool) -> None:
        super().__init__(clock.monotonic)
        self.published: list[Published] = []
        self._clock = clock
        self._our_queues = namespace.jobs("")
        self._strict_routing = strict_routing

    def connect(self, name: str) -> Link:
        if name != PUBLISH_LINK:
            return super().connect(name)
        link = _PublishLink(self._state)
        link.judge = self._judge
        return link

    def _judge(self, message: Message, verdict: Unsent | None) -> Unsent | None:
        if not message.exchange and message.routing_key.startswith(self._our_queues):
            return verdict
        if verdict is not None and (self._strict_routing or verdict.kind != "unroutable"):
            return verdict
        where = message.exchange, message.routing_key
        self.published.append(
            Published(self._clock.now(), *where, message.body, message.properties)
        )
        return None


class _PublishLink(InProcessLink):
    judge: Callable[[Message, Unsent | None], Unsent | None]

    def publish(
        self, messages: Sequence[Message], timeout: float = 10.0
    ) -> Callable[[], list[Unsent | None]]:
        verdicts = list(map(self.judge, messages, super().publish(messages, timeout)()))
        return lambda: verdicts
