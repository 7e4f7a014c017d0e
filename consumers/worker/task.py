"""One delivery that a worker holds, from its receipt until its last report is confirmed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from consumers.pools.interface import Work
from dispatcher.broker.interface import Subscription
from dispatcher.common.values import EMPTY_MAP
from dispatcher.protocol.messages import Packed, Report

Attempt = tuple[str, int]


class Receipt(NamedTuple):
    """A message that the broker still counts as ours to settle."""

    subscription: Subscription
    tag: int


@dataclass(slots=True, eq=False)
class Task(Work):
    """A task is `waiting` for a slot, and then `pooled` until it has `ended`.

    In between, it may be `announcing` until its `started` report is confirmed, or `asking` for a
    permit, or `parked` until it may ask. One that must run alone waits for every slot.
    """

    queue: str = ""
    reply_to: str = ""
    stage: Literal["waiting", "announcing", "parked", "asking", "pooled", "ended"] = "waiting"
    # There is more than one when the broker has delivered the attempt again.
    receipts: list[Receipt] = field(default_factory=list)
    waiting_since: float = 0.0
    # The `Prefetch.epoch` in which it arrived.
    epoch: int = 0
    # It may begin without waiting for a confirm or a permit.
    is_cleared: bool = True
    has_announced: bool = False
    # The broker has confirmed a report on it, so its messages can be acked.
    is_covered: bool = False
    # How many of its reports the sender still has.
    unconfirmed: int = 0
    is_stopping: bool = False
    # Its place in `DueChecks`.
    check_tick: int = 0

    @property
    def attempt(self) -> Attempt:
        return self.message.run_id, self.message.attempt

    def report(
        self, kind: Literal["started", "result", "released", "returned", "parked"]
    ) -> Report:
        return Report(kind, self.message.run_id, self.message.attempt, self.delivery)

    def drop_inputs(self) -> None:
        """Free the data of a task that has ended, since it may wait long for a confirm."""
        self.body, self.state = b"", None
        self.message.data, self.message.previous, self.message.trace = Packed(EMPTY_MAP), None, None

    def take_receipts(self) -> list[Receipt]:
        receipts, self.receipts = self.receipts, []
        return receipts


def by_subscription(receipts: Iterable[Receipt]) -> Iterable[tuple[Subscription, list[int]]]:
    groups: dict[Subscription, list[int]] = {}
    for subscription, tag in receipts:
        groups.setdefault(subscription, []).append(tag)
    return groups.items()
