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
    """Stages: waiting for a slot; announcing `started`; parked or asking for a permit; pooled."""

    queue: str = ""
    reply_to: str = ""
    stage: Literal["waiting", "announcing", "parked", "asking", "pooled", "ended"] = "waiting"
    # More than one when the broker has delivered the attempt again.
    receipts: list[Receipt] = field(default_factory=list)
    waiting_since: float = 0.0
    # The `Flow.epoch` whose prefetch it came under.
    epoch: int = 0
    # It may begin with no more word from the broker or the scheduler.
    is_cleared: bool = True
    has_announced: bool = False
    # A report on it is safe with the broker, so its messages need not be kept.
    is_covered: bool = False
    is_stopping: bool = False

    @property
    def attempt(self) -> Attempt:
        return self.message.run_id, self.message.attempt

    def report(
        self, kind: Literal["started", "result", "released", "returned", "parked"]
    ) -> Report:
        return Report(kind, self.message.run_id, self.message.attempt, self.delivery)

    def drop_inputs(self) -> None:
        """For a task that has ended: its report may be kept for long, and these can be large."""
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
