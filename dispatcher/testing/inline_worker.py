"""A worker with no threads: it speaks the real protocol, and runs handlers when it is stepped."""

from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import count

from dispatcher.broker import Broker, Delivery, Message, Queue, Subscription
from dispatcher.common.clock import Clock
from dispatcher.common.times import to_micros
from dispatcher.handlers.registry import handler_names
from dispatcher.protocol.codec import decode_commands, decode_job, encode_heartbeat, encode_reports
from dispatcher.protocol.messages import Heartbeat, JobMessage, Packed, Report, Reports
from dispatcher.protocol.topology import Namespace

Execute = Callable[[JobMessage, str, Packed | None], Report]

NAME = "inline"
PREFETCH = 1000


class InlineWorker:
    def __init__(
        self, broker: Broker, namespace: Namespace, clock: Clock, execute: Execute
    ) -> None:
        self.is_away = False
        self._namespace = namespace
        self._clock = clock
        self._execute = execute
        self._link = broker.connect(NAME)
        self._queues: dict[str, Subscription | None] = {}
        self._arrived: deque[tuple[str, Delivery]] = deque()
        self._asking: dict[str, tuple[JobMessage, str]] = {}
        self._granted: deque[tuple[str, Packed | None]] = deque()
        self._stopped: set[tuple[str, int]] = set()
        self._deliveries = count(1)
        self._last_beat: tuple[int, int, list[str]] | None = None
        namespace.declare_shared(self._link)
        self._link.declare_queue(Queue(namespace.inbox(NAME), exclusive=True))
        self._link.bind(namespace.inbox(NAME), namespace.commands)
        self._commands: deque[Delivery] = deque()
        self._inbox = self._link.consume(namespace.inbox(NAME), PREFETCH, self._commands.extend)

    def add_queue(self, queue: str) -> None:
        self._queues.setdefault(queue, None)

    def step(self) -> bool:
        """Do all that has arrived, and say whether anything had."""
        worked = self._follow_presence()
        if self.is_away:
            return worked
        worked = worked or bool(self._commands or self._arrived)
        self._obey()
        reports: dict[str, list[Report]] = {}
        while self._granted:
            delivery, state = self._granted.popleft()
            message, reply_to = self._asking.pop(delivery)
            reports.setdefault(reply_to, []).append(self._run(message, delivery, state))
        for _ in range(len(self._arrived)):
            queue, received = self._arrived.popleft()
            reply_to = received.message.properties["reply_to"]
            reports.setdefault(reply_to, []).append(self._take(received, reply_to))
            if subscription := self._queues[queue]:
                subscription.ack([received.tag])
        for reply_to, batch in reports.items():
            self._link.publish([Message("", reply_to, encode_reports(Reports(NAME, batch)), {})])()
        return worked

    def _follow_presence(self) -> bool:
        """Come or go as asked, and say whether there was news for a heartbeat."""
        for queue, subscription in self._queues.items():
            if self.is_away and subscription is not None:
                subscription.close()
                self._queues[queue] = None
                self._arrived.clear()
            elif not self.is_away and subscription is None:
                name = self._namespace.jobs(queue)
                self._queues[queue] = self._link.consume(name, PREFETCH, partial(self._on, queue))
        now, handlers = to_micros(self._clock.now()), handler_names()
        news = None if self.is_away else (now, len(self._queues), handlers)
        if news != self._last_beat:
            self._last_beat = news
            beat = Heartbeat(NAME, now, NAME, 0, list(self._queues), handlers, 1)
            beat.leaving = self.is_away
            self._link.publish(
                [Message(self._namespace.heartbeats, "", encode_heartbeat(beat), {})]
            )()
            return True
        return False

    def _on(self, queue: str, deliveries: list[Delivery]) -> None:
        self._arrived.extend((queue, delivery) for delivery in deliveries)

    def _obey(self) -> None:
        while self._commands:
            received = self._commands.popleft()
            self._inbox.ack([received.tag])
            for command in decode_commands(received.message.body):
                if command.type == "stop":
                    self._stopped.add((command.run_id, command.attempt))
                elif command.type == "grant" and command.delivery in self._asking:
                    self._granted.append((command.delivery, command.state))
                elif command.type == "deny":
                    self._asking.pop(command.delivery or "", None)

    def _take(self, received: Delivery, reply_to: str) -> Report:
        message, delivery = decode_job(received.message.body), str(next(self._deliveries))
        if not message.needs_permit:
            return self._run(message, delivery, None)
        self._asking[delivery] = (message, reply_to)
        return Report("started", message.run_id, message.attempt, delivery, needs_permit=True)

    def _run(self, message: JobMessage, delivery: str, state: Packed | None) -> Report:
        if (message.run_id, message.attempt) in self._stopped:
            return Report("result", message.run_id, message.attempt, delivery, outcome="cancelled")
        report = self._execute(message, delivery, state)
        report.started_at = report.finished_at = to_micros(self._clock.now())
        return report
