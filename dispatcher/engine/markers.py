"""Sends markers: one that comes back through the reports queue proves that heartbeats could too."""

from datetime import timedelta

from consumers.broker import BrokerUnavailable, Message
from consumers.protocol.codec import CONTENT_TYPE, encode_marker
from consumers.protocol.messages import Marker
from dispatcher.engine.links import KeptLink
from dispatcher.engine.service import IDLE, Service
from dispatcher.store.store import Store


class Markers(Service):
    name = "markers"

    def __init__(self, store: Store, control: KeptLink) -> None:
        super().__init__()
        self._store = store
        self._control = control
        self._last_sent = 0

    def step(self) -> timedelta:
        link = self._control.link()
        with self._store.read() as tx:
            now = tx.now
        if now == self._last_sent:
            # A manual clock stands still, and the collector would never run out of markers.
            return IDLE
        body, self._last_sent = encode_marker(Marker(now)), now
        properties = {"content_type": CONTENT_TYPE, "expiration": "10000"}
        [unsent] = link.publish([Message("", self._control.reports_queue, body, properties)])()
        if unsent is not None:
            self._control.close()
            raise BrokerUnavailable(f"the broker did not take our marker: {unsent.detail}")
        return IDLE
