"""Stores the messages that come to each feed and delay as runs, and then acks them."""

import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta

from dispatcher.broker.interface import BrokerUnavailable, Delivery
from dispatcher.common.errors import InvalidInput, StoreBusy, StoreRefused, StoreUnavailable
from dispatcher.common.times import SECOND
from dispatcher.common.values import describe_error
from dispatcher.engine.broker_links import ReconnectingLink
from dispatcher.engine.inlet_reader import InletReader
from dispatcher.engine.repeats import Repeats, mark_of
from dispatcher.engine.service import AT_ONCE, IDLE, OUTAGES, Service, bisect_failures
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.operations import dead_letters, incoming
from dispatcher.store import readers
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.queries import job_backlog
from dispatcher.store.readers import ReaderRow
from dispatcher.store.store import Store

TEND_EVERY_SECONDS = 1.0
# Through a shorter outage of the store, deliveries are kept. Requeueing uses their delivery limit.
GIVE_WAY_AFTER_SECONDS = 10.0
# A subscription that has lived this long since an ack shows that the broker has had the ack.
ACKED_AFTER_SECONDS = 30


class _Superseded(StoreBusy):
    """Another scheduler has become the reader, or the definition has changed."""


class ReceiveMessages(Service):
    def __init__(self, store: Store, connection: ReconnectingLink) -> None:
        super().__init__()
        self._store = store
        self._connection = connection
        self._id = secrets.token_hex(8)
        self._readers: dict[str, InletReader] = {}
        self._monotonic = store.monotonic
        self._tended_at = float("-inf")

    def step(self) -> timedelta:
        try:
            self._tend()
            busy = [reader for reader in self._readers.values() if reader.arrived]
            held_up = [error for reader in busy if (error := self._store_arrived(reader))]
        except (StoreUnavailable, StoreRefused):
            if self._monotonic() - self._tended_at > GIVE_WAY_AFTER_SECONDS:
                self._close_all()
            raise
        if held_up and len(held_up) == len(busy):
            raise held_up[0]
        return AT_ONCE if busy else IDLE

    def close(self) -> None:
        if closed := list(self._readers.values()):
            self._close_all()
            with suppress(*OUTAGES), self._forgetting_acked(closed) as tx:
                readers.release(tx, self._id)

    def _close_all(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()

    def _tend(self) -> None:
        """Follow the definitions, and keep a subscription to each queue that is ours to read."""
        is_due = self._monotonic() - self._tended_at >= TEND_EVERY_SECONDS
        if not is_due and any(reader.arrived for reader in self._readers.values()):
            return
        with self._store.read() as tx:
            wanted = {inlet.key: inlet for inlet in incoming.inlets(tx)}
        if wanted == {key: each.inlet for key, each in self._readers.items()} and not (
            is_due and wanted
        ):
            return
        for key in self._readers.keys() - wanted.keys():
            self._readers.pop(key).close()
        for key, inlet in wanted.items():
            if key not in self._readers:
                self._readers[key] = InletReader(inlet, self._connection.namespace, self.wakeup.set)
            elif inlet != self._readers[key].inlet:
                self._readers[key].inlet, self._readers[key].room = inlet, 0
        # A scheduler that cannot reach the broker must let its claims lapse.
        link = self._connection.link()
        ours, before = self._claim(), self._rows(0)
        for key, reader in self._readers.items():
            try:
                reader.keep_open(link) if key in ours else reader.close()
                reader.report(None)
            except (InvalidInput, BrokerUnavailable) as error:
                reader.close()
                if not link.is_open:
                    raise
                reader.report(str(error).replace("use another namespace", "choose another name"))
            reader.close_if_stopped()
        if self._rows(0) != before:
            self._claim()
        self._tended_at = self._monotonic()

    def _rows(self, now: int) -> list[ReaderRow]:
        every = self._readers.items()
        return [ReaderRow(key, self._id, now, each.is_full, each.problem) for key, each in every]

    def _claim(self) -> set[str]:
        with self._forgetting_acked(self._readers.values()) as tx:
            readers.release(tx, self._id, kept=self._readers)
            ours = readers.claim(tx, self._rows(tx.now)) if self._readers else set()
            for reader in (self._readers[key] for key in ours):
                _count_backlog(tx, reader)
                is_settled = time.monotonic() - reader.subscribed_at > ACKED_AFTER_SECONDS
                if reader.is_active and is_settled and reader.repeats is not None:
                    readers.forget_seen(tx, reader.inlet.key, tx.now - ACKED_AFTER_SECONDS * SECOND)
        return ours

    @contextmanager
    def _forgetting_acked(self, some: Collection[InletReader]) -> Iterator[Transaction]:
        """Otherwise a message that was given back could pass for a repeat of one that was acked."""
        with self._store.work() as tx:
            for reader in some:
                if reader.has_acked_all and readers.hold(tx, reader.inlet.key, self._id):
                    readers.forget_seen(tx, reader.inlet.key, tx.now + 1)
            yield tx
        # After a rollback, it has to be done again.
        for reader in some:
            reader.has_acked_all = False

    def _store_arrived(self, reader: InletReader) -> StoreBusy | None:
        """Return the error if a caller's lock holds this reader up, which must stop no other."""
        if reader.repeats is None:
            with self._forgetting_acked([reader]) as tx:
                seen = readers.seen(tx, reader.inlet.key)
            reader.repeats = Repeats(seen)
            reader.wait_for_redeliveries()
        batch = reader.front()
        repeats = reader.repeats.among(reader.arrived.copy())

        def commit(some: Sequence[Delivery], fault: Exception | None = None) -> None:
            self._commit(reader, [each for each in some if each.tag not in repeats], fault)
            # A crash before the ack has them redelivered. An earlier ack could lose them.
            reader.ack(len(some))

        try:
            bisect_failures(batch, commit, lambda delivery, error: commit([delivery], error))
        except _Superseded:
            reader.close()
        except StoreBusy as error:
            return error
        if reader.is_full:
            reader.stop()
        reader.close_if_stopped()
        return None

    def _commit(
        self, reader: InletReader, deliveries: Sequence[Delivery], fault: Exception | None
    ) -> None:
        inlet, messages = reader.inlet, [each.message for each in deliveries]
        with self._store.work() as tx:
            changes = ChangeSet(tx)
            if not (readers.hold(tx, inlet.key, self._id) and inlet in incoming.inlets(tx)):
                raise _Superseded
            if fault is None:
                incoming.take_in(changes, inlet, reader.queue, messages)
            else:
                dead_letters.keep(tx, messages[0], reader.queue, describe_error(fault))
            if marks := list(filter(None, map(mark_of, messages))):
                readers.note_seen(tx, inlet.key, marks)
            reader.room -= len(messages)
            if not reader.is_full:
                _count_backlog(tx, reader)


def _count_backlog(tx: Transaction, reader: InletReader) -> None:
    if (most := reader.inlet.max_backlog) is None or reader.room > 0:
        return
    job = ChangeSet(tx).options(reader.inlet.job)
    free = most - job_backlog.count(tx, reader.inlet.job, job.limit if job else None, most)
    # Counting is slow near the limit, so it is not repeated for less than a tenth of that.
    reader.is_full = free <= (most // 10 if reader.is_full else 0)
    reader.room = 0 if reader.is_full else max(free, most // 10)
