"""Sends markers, and records those that return. Each proves that heartbeats could arrive too."""

import time
from collections.abc import Sequence
from datetime import timedelta
from itertools import pairwise

from dispatcher.broker.failover import Failover
from dispatcher.broker.interface import BrokerRefused, BrokerUnavailable, Message
from dispatcher.common.times import SECOND
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.service import IDLE, Service
from dispatcher.protocol.codec import CONTENT_TYPE, encode_marker
from dispatcher.protocol.messages import Marker
from dispatcher.store import declarations, leases
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import health
from dispatcher.store.store import Store

# Markers are sent every second. After a longer silence, heartbeats may have been missed too.
LONGEST_SILENCE = 5 * SECOND // 2
# Heartbeats also need an exchange and a binding, and nothing tells us when those are deleted.
REBIND_EVERY = 30 * SECOND
REBIND_WHILE_RUNNING_EVERY = 3 * SECOND


class SendMarkers(Service):
    def __init__(self, store: Store, control: ReconnectingLink, failover: Failover) -> None:
        super().__init__()
        self._store = store
        self._control = control
        self._failover = failover
        self._last_sent = self._last_bound = 0

    def step(self) -> timedelta:
        self._control.log_refused_commands()
        with self._store.read() as tx:
            now, rebinds = tx.now, self._is_time_to_rebind(tx)
        began = time.monotonic()
        try:
            self._send(now, rebinds)
        except (BrokerRefused, BrokerUnavailable):
            # This comes before closing, while the link can still tell if an alarm has blocked it.
            self._failover.failed(began)
            self._control.close()
            raise
        self._failover.worked()
        return IDLE

    def _is_time_to_rebind(self, tx: Transaction) -> bool:
        since = abs(tx.now - self._last_bound)
        return since >= REBIND_EVERY or (
            since >= REBIND_WHILE_RUNNING_EVERY and bool(health.running(tx, limit=1))
        )

    def _send(self, now: int, rebinds: bool) -> None:
        link = self._control.link()
        if now == self._last_sent:
            # A manual clock stands still, and sending again would keep the engine busy for ever.
            return
        if rebinds:
            self._control.namespace.declare_reports(link, self._store.id)
            self._last_bound = now
        body, self._last_sent = encode_marker(Marker(now)), now
        properties = {"content_type": CONTENT_TYPE, "expiration": "10000"}
        [unsent] = link.publish([Message("", self._control.reports_queue, body, properties)])()
        if unsent is not None:
            raise BrokerUnavailable(f"the broker did not take our marker: {unsent.detail}")


def note_markers(tx: Transaction, sent: Sequence[int], resubscribed: bool) -> bool:
    """Move the time that leases are judged against, and say whether any marker counted."""
    # A marker from the future was sent before the clock was set back.
    if not (sent := [instant for instant in sent if instant <= tx.now]):
        return False
    if (last := leases.marker_at(tx)) > tx.now:
        last = 0
    # Gaps are measured between sending times, because a scheduler that lags has missed nothing.
    times = [last, *sorted(instant for instant in sent if instant > last)]
    unheard = 0
    for earlier, later in pairwise(times):
        if (gap := later - earlier) > LONGEST_SILENCE:
            declarations.excuse_silence(tx, earlier, gap)
            unheard += gap
    if unheard or resubscribed:
        leases.extend_all(tx, max(unheard, LONGEST_SILENCE))
    leases.set_marker(tx, times[-1])
    return True
