"""The real engine and store, under a broker that drops, repeats and delays, and workers that die.

Hypothesis picks the steps. The workers here are a script, so that it can pick theirs too.
"""

from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from itertools import count

from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from dispatcher import Every, Scheduler
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.interface import Message, Queue
from dispatcher.common.values import pack, unpack
from dispatcher.engine.engine import Engine
from dispatcher.protocol import codec
from dispatcher.protocol.messages import Heartbeat, Held, JobMessage, Report, Reports
from dispatcher.protocol.topology import Namespace
from dispatcher.testing import ManualClock
from tests.support.run_history import START, history

NAMES = Namespace("model")
FINAL = {"succeeded", "failed", "cancelled", "skipped"}
UNFINISHED = ["waiting", "pending", "queued", "running"]
PERIODS = {"plain": 7, "counter": 5, "once": 11}
JOBS = {
    "plain": {"retries": 1, "backoff": "1s", "misfire_threshold": "10s"},
    "counter": {"persist_state": True, "misfire": "fire_all"},
    "once": {"recover": False, "misfire": "skip", "misfire_threshold": "10s"},
}
picks = st.integers(0, 50)


@dataclass
class Work:
    message: JobMessage
    delivery: str
    begun: bool = False
    state: int = 0


class Cluster(RuleBasedStateMachine):
    def __init__(self, db):
        super().__init__()
        self.clock = ManualClock(START)
        self.broker = InProcessBroker(clock=self.clock.monotonic)
        self.api = Scheduler(db, clock=self.clock)
        for key, options in JOBS.items():
            self.api.schedule("any", Every(f"{PERIODS[key]}s"), key=key, lease="3s", **options)
        self.api.add_job("keyed", "any", lease="3s", retries=1, backoff="1s")
        # For each key, its last call and that call's data.
        self.last_calls, self.data_sent = {}, {}
        self.link = self.broker.connect("script")
        NAMES.declare_shared(self.link)
        NAMES.declare_jobs(self.link, "default")
        self.link.declare_queue(Queue(NAMES.inbox("w")))
        self.link.bind(NAMES.inbox("w"), NAMES.commands)
        self.engines = [self.new_engine(), self.new_engine()]
        self.numbers = count()
        self.held, self.in_transit, self.enqueued = [], [], []
        self.starts, self.successes, self.seen = Counter(), set(), {}

    def new_engine(self):
        engine = Engine(self.api.store, self.broker, NAMES, retention=timedelta(days=1))
        engine.join()
        return engine

    def take_one(self, queue):
        arrived = []
        subscription = self.link.consume(queue, 1, arrived.extend)
        subscription.cancel()
        subscription.ack([each.tag for each in arrived])
        subscription.close()
        return arrived[0].message if arrived else None

    def say(self, work, kind, **fields):
        report = Report(kind, work.message.run_id, work.message.attempt, work.delivery, **fields)
        self.in_transit.append(codec.encode_reports(Reports("w", [report])))

    def send(self, body):
        self.link.publish([Message("", NAMES.reports(self.api.store.id), body, {})])()

    def begin(self, work):
        work.begun = True
        self.starts[work.message.run_id] += 1

    def settle(self):
        while any([engine.run_once() for engine in self.engines]):  # noqa: C419
            pass

    # Schedulers

    @rule(seconds=st.integers(1, 8), heartbeats=st.booleans())
    def time_passes(self, seconds, heartbeats):
        for _ in range(seconds):
            self.clock.advance("1s")
            if heartbeats:
                held = [Held(w.message.run_id, w.message.attempt, w.delivery) for w in self.held]
                self.send(codec.encode_heartbeat(Heartbeat("w", 0, held=held)))
            self.engines[seconds % 2].run_once()

    @rule(seconds=st.integers(5, 40))
    def every_scheduler_is_away(self, seconds):
        self.clock.advance(f"{seconds}s")

    @rule(which=st.integers(0, 1))
    def a_scheduler_dies_between_firing_and_publishing(self, which):
        self.clock.advance("5s")
        self.engines[which].fire.step()
        for link in self.engines[which]._links:
            link.close()
        self.engines[which] = self.new_engine()

    # Users

    @rule(job=st.sampled_from(list(JOBS)))
    def enqueue(self, job):
        self.enqueued.append(self.api.enqueue(job).id)
        self.settle()

    @rule(
        key=st.sampled_from("ab"),
        version=st.integers(0, 2),
        on_duplicate=st.sampled_from(["merge", "replace", "keep"]),
        after=st.sampled_from([None, "3s"]),
    )
    def enqueue_with_a_key(self, key, version, on_duplicate, after):
        data = {"key": key, "version": version}
        run = self.api.enqueue("keyed", data, key=key, on_duplicate=on_duplicate, after=after)
        if run.created or on_duplicate != "keep":
            self.last_calls[key] = (run, data)
        self.settle()

    @rule(key=st.sampled_from("ab"))
    def cancel_by_key(self, key):
        self.api.cancel(key=key, job="keyed")
        left = self.api.runs(job="keyed", state=UNFINISHED)
        assert all(run.cancel_requested for run in left if run.key == key)

    @rule(pick=picks)
    def cancel(self, pick):
        if self.enqueued:
            run_id = self.enqueued[pick % len(self.enqueued)]
            if self.api.cancel(run_id) == "cancelled":
                self.seen[run_id] = ("cancelled", self.api.get_run(run_id).attempt)

    # The broker

    @rule()
    def a_job_message_is_lost(self):
        self.take_one(NAMES.jobs("default"))

    @rule(pick=picks, fate=st.sampled_from(["once", "twice", "never"]))
    def a_report_arrives_out_of_order(self, pick, fate):
        if self.in_transit:
            index = pick % len(self.in_transit)
            body = self.in_transit[index] if fate == "twice" else self.in_transit.pop(index)
            if fate != "never":
                self.send(body)
                self.settle()

    # Workers

    @rule(copies=st.integers(1, 2))
    def a_worker_takes_a_message(self, copies):
        if message := self.take_one(NAMES.jobs("default")):
            self.receive(message, copies)

    def take_all(self, queue="default"):
        while message := self.take_one(NAMES.jobs(queue)):
            self.receive(message, 1)
        self.reports_and_answers_flow()

    def receive(self, message, copies):
        for _ in range(copies):
            work = Work(codec.decode_job(message.body), str(next(self.numbers)))
            self.held.append(work)
            sent = work.message
            assert self.data_sent.setdefault(sent.run_id, sent.data) == sent.data
            self.say(work, "started", needs_permit=work.message.needs_permit)
            if not work.message.needs_permit:
                self.begin(work)

    @rule()
    def reports_and_answers_flow(self):
        while self.in_transit:
            self.send(self.in_transit.pop(0))
        self.settle()
        while message := self.take_one(NAMES.inbox("w")):
            for command in codec.decode_commands(message.body):
                for work in [each for each in self.held if each.delivery == command.delivery]:
                    if command.type == "grant" and not work.begun:
                        work.state = unpack(command.state or pack({})).get("count", 0)
                        self.begin(work)
                    elif command.type == "deny" and not work.begun:
                        self.held.remove(work)

    @rule(pick=picks, outcome=st.sampled_from(["succeeded", "succeeded", "failed", "crashed"]))
    def a_worker_finishes(self, pick, outcome):
        if self.held:
            work = self.held.pop(pick % len(self.held))
            if not work.begun:
                self.say(work, "released")
                return
            if outcome == "succeeded":
                self.successes.add(work.message.run_id)
            state = pack({"count": work.state + 1})
            self.say(work, "result", outcome=outcome, result=pack(work.state + 1), state=state)

    @rule()
    def the_workers_die(self):
        self.held.clear()

    # What must always hold

    @invariant()
    def all_is_well(self):
        self.check(history(self.api))

    def check(self, runs):
        self.the_record_is_sound(runs)
        self.each_key_has_one_run_under_way_and_keeps_its_last_call(runs)

    def the_record_is_sound(self, runs):
        for run in runs:
            state, attempt = self.seen.get(run.id, ("waiting", 0))
            assert run.attempt >= attempt
            assert state not in FINAL or (run.state, run.attempt) == (state, attempt)
            self.seen[run.id] = (run.state, run.attempt)
            assert run.state != "succeeded" or run.id in self.successes
            assert run.job != "once" or self.starts[run.id] <= 1
        counted = [run for run in runs if run.job == "counter"]
        assert sum(run.state in ("pending", "queued", "running") for run in counted) <= 1
        results = sorted(run.result for run in counted if run.state == "succeeded")
        assert results == list(range(1, len(results) + 1))

    def each_key_has_one_run_under_way_and_keeps_its_last_call(self, runs):
        under_way = [run for run in runs if run.job == "keyed" and run.state in UNFINISHED]
        keys = [run.key for run in under_way if run.reason != "successor"]
        assert len(keys) == len(set(keys))
        for run, data in self.last_calls.values():
            assert run.record().data == data

    def teardown(self):
        """With no more faults, and no one's help, everything ends and every instant is there."""
        self.settle()
        self.fired_until = self.clock.now()
        for key in JOBS:
            self.api.remove_trigger(key)
        for _ in range(400):
            self.take_all()
            self.help_along()
            while self.held:
                self.a_worker_finishes(0, "succeeded")
            self.reports_and_answers_flow()
            if not self.api.runs(state=UNFINISHED, limit=1):
                break
            self.clock.advance("2s")
        self.check_the_end()
        self.api.shutdown()

    def help_along(self):
        """Do what only a person can. These jobs need nothing."""

    def check_the_end(self):
        self.check(runs := history(self.api))
        assert {run.state for run in runs} <= FINAL
        assert {run.id for run in runs if run.state != "skipped"} >= set(self.enqueued)
        for key, period in PERIODS.items():
            covered = [
                second
                for run in runs
                if run.trigger == key
                for second in range(
                    seconds(run.scheduled_for), seconds(run.until or run.scheduled_for) + 1, period
                )
            ]
            assert covered == list(range(period, seconds(self.fired_until) + 1, period))


def seconds(instant):
    return int((instant - START).total_seconds())
