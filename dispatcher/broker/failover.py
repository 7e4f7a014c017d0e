"""Leaves a node that takes logins but no messages, as one cut off from its cluster does."""

import time

from dispatcher.broker.interface import Broker

# Longer than a cluster takes to elect a queue's new leader.
PATIENCE_SECONDS = 8.0
MOST_DOUBLINGS = 3


class Failover:
    """Moves to the next address when a regular message, such as a heartbeat, keeps failing.

    The sender reports each try with `worked` or `failed`. Any thread may call `worked`.
    """

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._failing_since: float | None = None
        self._doublings = 0

    @property
    def failing_for(self) -> float:
        since = self._failing_since
        return 0.0 if since is None else time.monotonic() - since

    def worked(self) -> None:
        self._failing_since, self._doublings = None, 0

    def failed(self, began: float) -> None:
        """`began` is the `time.monotonic()` of this try's start."""
        if self._failing_since is None:
            self._failing_since = began
        if self.failing_for >= PATIENCE_SECONDS * 2**self._doublings:
            # Wait longer each time. If the next node is no better, the whole cluster is in trouble,
            # and reconnecting adds to its load.
            self._failing_since, self._doublings = None, min(self._doublings + 1, MOST_DOUBLINGS)
            self._broker.leave_node()
