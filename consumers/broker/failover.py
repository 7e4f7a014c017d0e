"""Leaving a node that still takes logins but no messages, as one cut off from its cluster does."""

import time

from consumers.broker.interface import Broker

# Longer than a cluster takes to elect a queue's new leader.
PATIENCE_SECONDS = 8.0


class Failover:
    """Told by one thread of each try at a message that is sent regularly."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._failing_since: float | None = None

    @property
    def failing_for(self) -> float:
        return 0.0 if self._failing_since is None else time.monotonic() - self._failing_since

    def worked(self) -> None:
        self._failing_since = None

    def failed(self, began: float) -> None:
        """`began` is the `time.monotonic()` of this try's start."""
        if self._failing_since is None:
            self._failing_since = began
        if self.failing_for >= PATIENCE_SECONDS:
            self._failing_since = None
            self._broker.leave_node()
