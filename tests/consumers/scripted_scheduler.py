"""A scripted scheduler: it publishes jobs, notes all that comes back, and answers as told."""

import threading
import time
import uuid

from dispatcher.broker.interface import Message
from dispatcher.common.times import SECOND
from dispatcher.common.values import pack
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Command, Heartbeat, JobMessage
from tests.support.waiting import wait_until


class ScriptedScheduler:
    def __init__(self, broker, namespace, store="store", is_declared=True):
        self.broker = broker
        self.namespace = namespace
        self.store = store
        self.reply_to = namespace.reports(store)
        self.reports = []
        self.messages = []
        self.heartbeats = []
        # Sent to each worker that says hello. None leaves hellos unanswered.
        self.greeting = [Command("welcome")]
        self.link = self.inbox = None
        self._lock = threading.RLock()
        self._subscription = None
        self._unacked = []
        self.connect(is_declared)

    def connect(self, is_declared=True):
        self.close()
        self.link = self.broker.connect("stand-in")
        self.namespace.declare_shared(self.link)
        self.namespace.declare_jobs(self.link, "default")
        if is_declared:
            self.listen()

    def listen(self):
        self.namespace.declare_reports(self.link, self.store)
        self._subscription = None
        self._subscription = self.link.consume(self.reply_to, 500, self._receive)

    def close(self):
        if self.link:
            self.link.close()

    def _receive(self, deliveries):
        for delivery in deliveries:
            decoded = codec.decode_inbound(delivery.message.body)
            self.messages.append((decoded, delivery.message))
            if not isinstance(decoded, Heartbeat):
                self.reports += decoded.reports
                continue
            self.heartbeats.append(decoded)
            if decoded.hello and self.greeting:
                inbox = self.inbox = delivery.message.properties["reply_to"]
                self.link.publish([Message("", inbox, codec.encode_commands(self.greeting), {})])
        self._unacked += [delivery.tag for delivery in deliveries]
        if self._subscription:
            tags, self._unacked = self._unacked, []
            self._subscription.ack(tags)

    def job(self, handler, data=None, *, lease=30, timeout=None, **fields):
        fields = {"run_id": uuid.uuid4().hex, "attempt": 1, "job": "tests/job", **fields}
        return JobMessage(
            handler=handler,
            scheduled_for=time.time_ns() // 1000,
            data=pack(data or {}),
            lease=lease * SECOND,
            timeout=timeout and int(timeout * SECOND),
            **fields,
        )

    def publish(self, *jobs, queue="default"):
        self.publish_bodies([codec.encode_job(job) for job in jobs], queue)
        return jobs

    def publish_bodies(self, bodies, queue="default", **properties):
        properties = {"reply_to": self.reply_to, "delivery_mode": 2, **properties}
        messages = [Message("", self.namespace.jobs(queue), body, properties) for body in bodies]
        assert self.link.publish(messages, 30)() == [None] * len(messages)

    def send(self, handler, data=None, *, queue="default", **fields):
        return self.publish(self.job(handler, data, **fields), queue=queue)[0]

    def command(self, kind, about, state=None):
        """`about` is a job, for any delivery of it, or a report, for that delivery."""
        delivery = getattr(about, "delivery", None)
        body = codec.encode_commands([Command(kind, about.run_id, about.attempt, delivery, state)])
        assert self.link.publish([Message(self.namespace.commands, "", body, {})])() == [None]

    def about(self, job, kind=None):
        return [
            report
            for report in self.reports.copy()
            if report.run_id == job.run_id and kind in (None, report.type)
        ]

    def story(self, job):
        return [report.outcome or report.type for report in self.about(job)]

    def report(self, job, kind):
        return wait_until(lambda: self.about(job, kind), what=f"{kind} for {job.handler}")[0]

    def result(self, job):
        return self.report(job, "result")

    def results(self, jobs):
        def found():
            results = {each.run_id: each for each in self.reports.copy() if each.type == "result"}
            return all(job.run_id in results for job in jobs) and results

        results = wait_until(found, 60, "every result")
        return [results[job.run_id] for job in jobs]

    def round_trip(self, **options):
        """Run a job, so that all sent before it has been dealt with."""
        assert self.result(self.send("echo", **options)).outcome == "succeeded"

    def status(self, queue="default"):
        return self.link.queue_status(self.namespace.jobs(queue))
