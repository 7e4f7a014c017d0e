"""Two real engines on a manual clock, and scripted workers that only send heartbeats."""

from datetime import timedelta
from itertools import count

from dispatcher import Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.interface import Message, Queue
from dispatcher.definitions.announcement import Announcement, Declared, digest_of
from dispatcher.diagnosis.checks import store_findings
from dispatcher.engine.engine import Engine
from dispatcher.handlers.declarations import Declaration
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Heartbeat
from dispatcher.protocol.topology import Namespace
from dispatcher.testing import ManualClock
from tests.support.run_history import START

NAMES = Namespace("fleet")


def release(module="shop", queue="default", **handlers):
    """What a worker announces whose module has these handlers, each with these options."""
    declared = {}
    for function, options in handlers.items():
        if not isinstance(options, Declared):
            parsed = Declaration.parse(f"{module}.{function}", module, options)
            options = Declared(module, parsed.options, parsed.triggers, bool(parsed.options))
        declared[f"{module}.{function}"] = options
    return Announcement(declared, frozenset([module]), frozenset([queue])).packed


class Fleet:
    def __init__(self, db):
        self.clock = ManualClock(START)
        self.broker = InProcessBroker(clock=self.clock.monotonic)
        self.api = Scheduler(db, clock=self.clock)
        self.link = self.broker.connect("workers")
        self.engines = [
            Engine(self.api.store, self.broker, NAMES, retention=timedelta(days=1))
            for _ in range(2)
        ]
        for engine in self.engines:
            engine.join()
        self.workers, self.asked, self._numbers = {}, [], count()
        self.settle()

    def settle(self):
        while any([engine.run_once() for engine in self.engines]):  # noqa: C419
            pass

    def beat(self, worker, **fields):
        packed = self.workers[worker]
        beat = Heartbeat(worker, 0, announces=packed and digest_of(packed), **fields)
        self.link.publish([Message(NAMES.heartbeats, "", codec.encode_heartbeat(beat), {})])()

    def start(self, packed, with_announcement=True):
        worker = f"worker-{next(self._numbers)}"
        self.workers[worker] = packed
        self.link.declare_queue(Queue(NAMES.inbox(worker)))
        self.link.consume(NAMES.inbox(worker), 100, self.asked.extend)
        self.beat(worker, announcement=packed if with_announcement else None)
        self.settle()
        return worker

    def stop(self, worker):
        self.beat(worker, leaving=True)
        self.crash(worker)
        self.settle()

    def crash(self, worker):
        del self.workers[worker]

    def wait(self, seconds):
        """Workers count as gone only while markers keep coming, so time passes in small steps."""
        for step in range(seconds // 2):
            self.clock.advance("2s")
            for worker in self.workers:
                self.beat(worker)
            self.engines[step % 2].run_once()
        self.settle()

    def crons(self):
        return {each.key: each.schedule.to_fields().get("cron") for each in self.api.triggers()}

    def fires(self, job=None):
        """The seconds after the start for which triggers made runs."""
        runs = self.api.runs(job=job, limit=1000)
        return sorted(int((run.scheduled_for - START).total_seconds()) for run in runs)

    def complaints(self):
        found = store_findings(self.api.store)
        return [f.message for f in found if f.check == "declarations" and f.level != "ok"]
