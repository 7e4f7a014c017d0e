"""A `Cluster` that is led by a script: one job, `j`, and a worker that does as told."""

from dispatcher.broker.interface import Message
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Heartbeat, Held
from tests.engine.cluster import JOBS, NAMES, Cluster


class Scripted(Cluster):
    def __init__(self, db="memory", **options):
        super().__init__(db)
        # More fields for the worker's heartbeats.
        self.worker = {}
        for key in JOBS:
            self.api.remove_trigger(key)
        self.api.add_job("j", "any", **options)
        self.settle()

    def enqueue_and_start(self, count=1):
        runs = self.api.enqueue_many("j", [{}] * count)
        self.settle()
        self.take_all()
        assert {run.record().state for run in runs} == {"running"}
        return runs

    def take_some(self, count):
        for _ in range(count):
            self.a_worker_takes_a_message(1)
        self.reports_and_answers_flow()

    def lose_the_worker(self):
        """Let its lease end, and return what it held."""
        held, self.held = self.held, []
        for _ in range(20):
            self.clock.advance("2s")
            self.settle()
        return held

    def finish_all(self):
        while self.held:
            self.a_worker_finishes(0, "succeeded")
        self.reports_and_answers_flow()

    def ready(self, queue="default"):
        return self.link.queue_status(NAMES.jobs(queue)).ready

    def beat(self, queues=("default",)):
        """Through the exchange, as a real worker's goes."""
        held = [Held(w.message.run_id, w.message.attempt, w.delivery) for w in self.held]
        body = codec.encode_heartbeat(
            Heartbeat("w", 0, queues=list(queues), held=held, **self.worker)
        )
        self.link.publish([Message(NAMES.heartbeats, "", body, {})])()

    def pass_seconds(self, seconds, queues=("default",)):
        """Leases end only while markers keep coming, so time passes in small steps."""
        for _ in range(seconds // 2):
            self.clock.advance("2s")
            self.beat(queues)
            self.engines[0].run_once()
        self.settle()
