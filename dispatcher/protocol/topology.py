"""The names and declarations of our exchanges and queues.

A queue's arguments can never change, because RabbitMQ refuses to declare it again with others.
"""

import re
from dataclasses import dataclass

from dispatcher.broker.interface import Link, Queue
from dispatcher.common.environment import variable
from dispatcher.common.errors import InvalidInput, short_repr

DEFAULT_QUEUE = "default"

# Giving a message back counts as a delivery, so the limit is far above any number of attempts.
JOB_DELIVERY_LIMIT = 100
REPORT_DELIVERY_LIMIT = 1_000_000


def checked_name(value: object, field: str) -> str:
    """Check a namespace or a queue's short name. The length leaves room for what we add to it."""
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.:-]{0,79}", value, re.ASCII):
        raise InvalidInput(
            f"{field} {short_repr(value)} is not a usable name; "
            "use up to 80 ASCII letters, digits, '_', '.', ':' and '-'"
        )
    return value


@dataclass(frozen=True, slots=True)
class Namespace:
    """The prefix of everything that we declare."""

    name: str

    @classmethod
    def configured(cls, name: str | None = None) -> "Namespace":
        name = name or variable("DISPATCHER_NAMESPACE") or "dispatcher"
        if f"{checked_name(name, 'namespace')}.".startswith("amq."):
            raise InvalidInput(f"namespace {name!r} is reserved by RabbitMQ; choose another")
        return cls(name)

    @property
    def dead_letters(self) -> str:
        return f"{self.name}.dead"

    @property
    def heartbeats(self) -> str:
        """The fanout exchange from workers to every store's reports queue."""
        return f"{self.name}.heartbeats"

    @property
    def commands(self) -> str:
        """The fanout exchange from schedulers to every worker's inbox."""
        return f"{self.name}.commands"

    @property
    def schedulers(self) -> str:
        """The direct exchange on which schedulers find the others that have their store's id."""
        return f"{self.name}.schedulers"

    def jobs(self, queue: str) -> str:
        return f"{self.name}.jobs.{queue}"

    def reports(self, store_id: str) -> str:
        """The queue for heartbeats and markers. Job messages of release 0.1 name it too."""
        return f"{self.name}.reports.{store_id}"

    def results(self, store_id: str) -> str:
        """The queue that job messages name in `reply_to`."""
        return f"{self.name}.results.{store_id}"

    def delayed(self, exchange: str) -> str:
        """The queue behind a delay's exchange."""
        return f"{self.name}.delays.{exchange}"

    def owns(self, queue: str) -> bool:
        ours = (self.jobs, self.reports, self.results, self.delayed, self.inbox)
        return queue == self.dead_letters or queue.startswith(tuple(name("") for name in ours))

    def inbox(self, worker_id: str) -> str:
        return f"{self.name}.workers.{worker_id}"

    def declare_shared(self, link: Link) -> None:
        """Declare what schedulers and workers both rely on. Call it on every new link."""
        link.declare_queue(Queue(self.dead_letters, {"x-queue-type": "quorum"}))
        link.declare_exchange(self.heartbeats, "fanout")
        link.declare_exchange(self.commands, "fanout")

    def declare_jobs(self, link: Link, queue: str) -> None:
        link.declare_queue(self.durable_queue(self.jobs(queue), JOB_DELIVERY_LIMIT))

    def declare_reports(self, link: Link, store_id: str) -> None:
        name = self.reports(store_id)
        # It has no dead-letter exchange, which would keep every heartbeat that expires unread.
        arguments = {
            "x-queue-type": "quorum",
            "x-delivery-limit": REPORT_DELIVERY_LIMIT,
            "x-single-active-consumer": True,
        }
        link.declare_queue(Queue(name, arguments))
        link.declare_exchange(self.heartbeats, "fanout")
        link.bind(name, self.heartbeats)

    def declare_results(self, link: Link, store_id: str) -> None:
        queue = self.durable_queue(self.results(store_id), REPORT_DELIVERY_LIMIT)
        arguments = {
            **queue.arguments,
            "x-single-active-consumer": True,
            # RabbitMQ 4.3 would otherwise wait a minute for the consumer on a node that has died.
            "x-consumer-disconnected-timeout": 1000,
            # A policy can lower the delivery limit. From the reports queue a report comes back.
            "x-dead-letter-routing-key": self.reports(store_id),
        }
        link.declare_queue(Queue(queue.name, arguments))

    def durable_queue(self, name: str, delivery_limit: int) -> Queue:
        arguments: dict[str, object] = {
            "x-queue-type": "quorum",
            "x-delivery-limit": delivery_limit,
            "x-dead-letter-exchange": "",
            "x-dead-letter-routing-key": self.dead_letters,
            # Without reject-publish, dead-lettering silently falls back to at most once.
            "x-dead-letter-strategy": "at-least-once",
            "x-overflow": "reject-publish",
        }
        return Queue(name, arguments)
