"""A `Cluster` that also has lanes, an ordered job, a shared limit, holds and batches."""

from collections import Counter, defaultdict
from datetime import timedelta

from hypothesis import strategies as st
from hypothesis.stateful import initialize, rule
from sqlalchemy import select

from dispatcher import RunRequest
from dispatcher.common.values import unpack
from dispatcher.store import schema
from tests.engine.cluster import FINAL, Cluster, picks

SHARED_PLACES = LANE_PLACES = 2
HOLD_SECONDS = 4
LIMITED = {
    "laned": {"overlap": "wait", "max_concurrent": LANE_PLACES},
    "ordered": {"ordered": True, "limit": "api"},
    "shared": {"limit": "api", "expires": "30s"},
}
limited_jobs = st.sampled_from(list(LIMITED))
calls = st.lists(st.tuples(limited_jobs, st.sampled_from("ab")), max_size=4)
# This makes sure that there is more work than the limits allow.
FIRST_CALLS = [(job, "a") for job in LIMITED for _ in range(3)]


class LimitedCluster(Cluster):
    def __init__(self, db):
        super().__init__(db)
        self.api.add_limit("api", max_concurrent=SHARED_PLACES)
        self.api.add_job("then", "any", lease="3s")
        for job in LIMITED:
            self.a_job_is_edited(job, None)
        # Each run's job and tenant, in the order in which they were enqueued.
        self.lane_of = {}
        # The failed runs that someone has cancelled, so that they hold their lanes no longer.
        self.released = set()
        self.batches, self.ended_batches, self.holds = [], set(), []

    def note(self, runs, calls):
        self.lane_of |= {run.id: call for run, call in zip(runs, calls, strict=True)}
        self.settle()

    def held_with(self, run_id):
        job, _ = lane = self.lane_of[run_id]
        return LIMITED[job].get("limit", lane)

    def failed_in_order(self):
        failed = self.api.runs(job="ordered", state="failed")
        return [run.id for run in failed if run.id not in self.released]

    # Users

    @initialize(calls=st.permutations(FIRST_CALLS), as_batch=st.booleans())
    def work_is_waiting(self, calls, as_batch):
        self.enqueue_a_batch(calls) if as_batch else self.enqueue_in_lanes(calls, None, 0)
        self.take_all()

    @rule(calls=calls, after=st.sampled_from([None, "3s"]), priority=st.integers(0, 1))
    def enqueue_in_lanes(self, calls, after, priority):
        self.note(self.api.enqueue_many(requests(calls, after=after, priority=priority)), calls)

    @rule(calls=calls)
    def enqueue_a_batch(self, calls):
        batch = self.api.enqueue_batch(requests(calls), then=RunRequest(job="then"))
        self.batches.append((batch, members := batch.runs()))
        self.note(members, calls)

    @rule(pick=picks)
    def cancel_in_a_lane(self, pick):
        self.cancel_or_release(list(self.lane_of)[pick % len(self.lane_of)])

    def cancel_or_release(self, run_id):
        if self.api.get_run(run_id).state == "failed":
            self.released.add(run_id)
        self.api.cancel(run_id)

    @rule(retry=st.booleans())
    def someone_acts_on_the_failures(self, retry):
        for run_id in self.failed_in_order():
            if retry:
                self.api.retry(run_id)
                self.seen.pop(run_id, None)
            else:
                self.cancel_or_release(run_id)

    @rule(job=limited_jobs, rate_limit=st.sampled_from([None, "1/s"]))
    def a_job_is_edited(self, job, rate_limit):
        options = {"lease": "3s", "retries": 1, "backoff": "1s", "per": "tenant", **LIMITED[job]}
        self.api.add_job(job, "any", rate_limit=rate_limit, **options)

    @rule(job=limited_jobs, paused=st.booleans())
    def a_job_is_paused_or_resumed(self, job, paused):
        (self.api.pause if paused else self.api.resume)(job)

    # Workers

    @rule(outcome=st.sampled_from(["succeeded", "failed"]), rounds=st.integers(1, 2))
    def workers_get_on(self, outcome, rounds):
        for _ in range(rounds):
            while self.held:
                self.a_worker_finishes(0, outcome)
            self.reports_and_answers_flow()
            self.clock.advance("2s")
            self.settle()
            self.take_all()
            self.no_limit_is_exceeded()

    @rule(pick=picks)
    def a_handler_holds_the_others_back(self, pick):
        self.settle()
        if not (able := self.under_way()):
            return
        self.held.remove(work := able[pick % len(able)])
        run_id, running = work.message.run_id, self.api.runs(state="running")
        self.say(work, "result", outcome="retry", retry_after=HOLD_SECONDS * 10**6, hold=True)
        self.send(self.in_transit.pop())
        self.settle()
        until = self.clock.now() + timedelta(seconds=HOLD_SECONDS)
        self.holds.append((self.held_with(run_id), until, {(r.id, r.attempt) for r in running}))
        self.take_all()

    def receive(self, message, copies):
        super().receive(message, copies)
        if (sent := self.held[-1].message).job == "then":
            summary = unpack(sent.previous)["batch"]
            assert sum(summary[state] for state in FINAL) == summary["total"]

    def under_way(self):
        """The limited work in handlers, but for attempts that were lost with a silent worker."""
        begun = [work for work in self.held if work.begun and work.message.run_id in self.lane_of]
        return [
            work
            for work in begun
            if not any(
                (each.attempt, each.outcome) == (work.message.attempt, "lost")
                for each in self.api.get_run(work.message.run_id).attempts
            )
        ]

    # What must always hold

    def check(self, runs):
        super().check(runs)
        by_id = {run.id: run for run in runs}
        self.no_limit_is_exceeded()
        self.order_and_holds_are_kept(by_id)
        self.then_waits_for_its_batch(by_id)

    def no_limit_is_exceeded(self):
        busy = [work.message.run_id for work in self.under_way()]
        assert sum(self.held_with(run_id) == "api" for run_id in busy) <= SHARED_PLACES
        for (job, _), count in Counter(map(self.lane_of.get, busy)).items():
            assert count <= {"laned": LANE_PLACES, "ordered": 1, "shared": SHARED_PLACES}[job]

    def order_and_holds_are_kept(self, runs):
        in_the_way = defaultdict(list)
        for run_id, lane in self.lane_of.items():
            run = runs[run_id]
            assert lane[0] != "ordered" or not (self.starts[run_id] and in_the_way[lane])
            if run.state not in FINAL or (run.state == "failed" and run_id not in self.released):
                in_the_way[lane].append(run_id)
            for held, until, earlier in self.holds if run.state == "running" else ():
                is_held = held == self.held_with(run_id) and run.started_at < until
                assert not is_held or (run_id, run.attempt) in earlier

    def then_waits_for_its_batch(self, runs):
        for batch, members in self.batches:
            [then] = [run for run in runs.values() if run.parent == batch.id]
            # A member may be retried by hand after the end, so only the first sight counts.
            if then.reason != "batch" and batch.id not in self.ended_batches:
                assert {runs[member.id].state for member in members} <= FINAL
                self.ended_batches.add(batch.id)

    def teardown(self):
        for job in LIMITED:
            self.api.resume(job)
        super().teardown()

    def help_along(self):
        self.all_is_well()
        self.someone_acts_on_the_failures(retry=False)

    def check_the_end(self):
        super().check_the_end()
        assert all(self.starts[batch.then.id] for batch, _ in self.batches)
        self.clock.advance(f"{HOLD_SECONDS}s")
        self.settle()
        with self.api.store.read() as tx:
            assert not tx.rows(select(schema.lanes))


def requests(calls, **options):
    return [RunRequest({"tenant": tenant}, job=job, **options) for job, tenant in calls]
