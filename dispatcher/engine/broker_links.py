"""The engine's connections to the broker."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from dispatcher.broker.interface import (
    Broker,
    BrokerRefused,
    BrokerUnavailable,
    Link,
    Message,
    QueueStatus,
    Unsent,
)
from dispatcher.engine.service import log
from dispatcher.lifecycle.reports import EVERY_WORKER
from dispatcher.protocol.codec import CONTENT_TYPE, encode_commands
from dispatcher.protocol.messages import Command
from dispatcher.protocol.topology import Namespace
from dispatcher.store.store import Store

PUBLISH_LINK = "dispatcher publish"
CONFIRM_SECONDS = 10.0
# A message is cut before it passes this size, unless it holds just one command.
_COMMAND_BYTES = 1024 * 1024
# A command takes about this much, apart from its state.
_COMMAND_OVERHEAD = 200


class ReconnectingLink:
    """A link that is opened again when it has broken, with our shared queues declared."""

    def __init__(
        self,
        broker: Broker,
        namespace: Namespace,
        store: Store,
        name: str,
        require_admission: Callable[[], None],
    ) -> None:
        self.namespace = namespace
        self._broker = broker
        self._store = store
        self._name = name
        self._require_admission = require_admission
        self._link: Link | None = None
        self._lock = threading.Lock()
        self._commands_sent: deque[tuple[float, Callable[[], list[Unsent | None]]]] = deque()

    @property
    def reports_queue(self) -> str:
        return self.namespace.reports(self._store.id)

    @property
    def results_queue(self) -> str:
        return self.namespace.results(self._store.id)

    @property
    def is_open(self) -> bool:
        return self._link is not None and self._link.is_open

    def link(self) -> Link:
        self._require_admission()
        with self._lock:
            if self._link is None or not self._link.is_open:
                self._drop()
                link = self._broker.connect(self._name)
                try:
                    self.namespace.declare_shared(link)
                    self.namespace.declare_reports(link, self._store.id)
                    self.namespace.declare_results(link, self._store.id)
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
                encode_commands(some),
                {"content_type": CONTENT_TYPE},
            )
            for inbox, commands in by_inbox.items()
            for some in _split(commands)
        ]
        if messages:
            outcomes = self.link().publish(messages, CONFIRM_SECONDS)
            self._commands_sent.append((time.monotonic() + CONFIRM_SECONDS, outcomes))

    def log_refused_commands(self) -> None:
        """Look at commands whose time for a confirm is over, so that nobody waits for one."""
        refusals: set[str] = set()
        while self._commands_sent and self._commands_sent[0][0] <= time.monotonic():
            outcomes = self._commands_sent.popleft()[1]()
            # The others are ordinary: a worker has left, or a link has broken.
            refusals |= {each.detail for each in outcomes if each and each.kind == "refused"}
        for detail in refusals:
            log.error("the broker refused commands for a worker, whose runs may wait: %s", detail)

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


def _split(commands: Sequence[Command]) -> Iterator[Sequence[Command]]:
    start = size = 0
    for index, command in enumerate(commands):
        added = _COMMAND_OVERHEAD + len(command.state or b"")
        if index > start and size + added > _COMMAND_BYTES:
            yield commands[start:index]
            start, size = index, 0
        size += added
    if commands:
        yield commands[start:]
