"""The work that goes on while a fault is injected, and what the faults did to it."""

import contextlib
import threading
import time
from datetime import UTC, datetime
from itertools import count

from dispatcher import RunRequest
from dispatcher.common.errors import StoreUnavailable
from tests.faults.jobs import Jobs
from tests.faults.rig import SLOTS

MOST_ENQUEUED = 3000

# Each is a job and its trigger: the interval in milliseconds, then the options of each.
TRIGGERED = {
    "plain-a": (100, {"handler": "work"}, {}),
    "plain-b": (130, {"handler": "work"}, {"misfire": "fire_all"}),
    "every-5s": (5000, {"handler": "work"}, {}),
    "hasty": (250, {"handler": "work"}, {"misfire": "skip", "misfire_threshold": "2s"}),
    "counter": (900, {"handler": "count", "overlap": "wait", "persist_state": True}, {}),
    "once": (300, {"handler": "work", "recover": False, "data": {"seconds": 0.05}}, {}),
}
# These run from before the fault until after it.
LONG = {"long": {}, "long-alone": {"overlap": "wait"}, "long-once": {"recover": False}}
# These have one place in each lane, and share a limit that has fewer places than they have lanes.
IN_LANES = {"ordered": {"ordered": True}, "laned": {"overlap": "wait"}}
SHARED_PLACES = 2
# The job and tenant of each member of a batch.
MEMBERS = [(name, tenant) for tenant in "aab" for name in IN_LANES]
MOST_OPEN_BATCHES = 2
ON_DEMAND = {
    "then": {"handler": "then"},
    "enqueued": {"handler": "work"},
    "filler": {"handler": "last", "data": {"until": "make-room"}},
    "crash": {"handler": "crash"},
    **{
        name: {"handler": "last", "data": {"until": "finish"}, **options}
        for name, options in LONG.items()
    },
}


class Load(Jobs):
    def __init__(self, rig, lease):
        super().__init__(rig, lease)
        # What the faults declare. Each widens what the invariants allow, as the guarantees do.
        self.harmed_workers = set()
        self.cut_off_workers = set()
        self.reports_were_erased = False
        # The numbers of the batches that the store has accepted.
        self.batches = set()
        self._stop = threading.Event()
        self._enqueuer = threading.Thread(target=self._keep_enqueueing, daemon=True)

    def __enter__(self):
        self.origin = int(time.time() * 1000) + 200
        self._define_all()
        self.defined_at = time.time()
        self._enqueuer.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        for name in ("finish", "make-room"):
            (self.folder / name).touch()
        # After a failure, the next load on this rig must not inherit this one's triggers.
        with contextlib.suppress(StoreUnavailable):
            self.rig.client.remove_job(self.key("*"), cancel_runs=True)

    def long_calls(self):
        """The latest call of each long job, unless it has ended."""
        latest = {call.job: call for call in self.calls(*LONG)}
        return [call for call in latest.values() if not call.ended]

    def warm_up(self):
        for name in LONG:
            self.enqueue(name)
        self.wait_for(
            lambda: len(self.runs(*LONG, state="running")) == len(self.long_calls()) == len(LONG),
            "the long jobs to start",
        )
        self.wait_for_progress(since=0)

    def wait_for_progress(self, since):
        def has_moved(name):
            moment = datetime.fromtimestamp(since, UTC)
            return self.rig.client.runs(
                job=self.key(name), state="succeeded", since=moment, limit=1
            )

        names = ("plain-a", "counter", "once", "enqueued")
        self.wait_for(lambda: all(map(has_moved, names)), "every kind of job to go on")

    def back_up(self):
        """Take every slot, so that messages pile up, one of the `overlap = "wait"` job's too."""
        (self.folder / "make-room").unlink(missing_ok=True)
        for _ in range(SLOTS * len(self.rig.workers)):
            self.enqueue("filler")
        self.wait_for(lambda: not self.rig.job_queue().consumer_count, "every slot to be taken")

        def is_counter_queued():
            # If the window has filled first, that run would wait in the store for ever.
            if self.runs("counter", state="pending"):
                self._send_ahead("all")
            return self.runs("counter", state="queued") and not self.rig.job_queue().consumer_count

        self.wait_for(is_counter_queued, "messages to pile up")

    def _send_ahead(self, ahead):
        self.rig.client.apply({"queues": {"default": {"ahead": ahead}}})

    def make_room(self):
        (self.folder / "make-room").touch()
        self._send_ahead("window")

    def wind_down(self):
        """Stop making work, let the long jobs end, and wait until all is final."""
        client = self.rig.client
        self.wait_for_progress(since=time.time())
        self._stop.set()
        self._enqueuer.join()
        self.fired_until = time.time()
        self.wait_for(
            lambda: all(
                trigger.next_fire_at.timestamp() > self.fired_until
                for trigger in client.triggers(self.key("*"))
            ),
            "every trigger to catch up",
        )
        client.remove_trigger(self.key("*"))
        self.removed_at = time.time()
        (self.folder / "finish").touch()
        self.wait_until_final()

    def _keep_enqueueing(self):
        for step in count():
            if self._stop.wait(0.1) or len(self.enqueued) >= MOST_ENQUEUED:
                return
            # The caller was told that it failed, so nothing is promised of that one.
            with contextlib.suppress(StoreUnavailable):
                self.enqueue("enqueued")
                if step % 8 == 0:
                    self._enqueue_batch(step)

    def _enqueue_batch(self, number):
        client = self.rig.client
        # An outage must not leave a backlog that is slow to clear.
        if len(client.runs(job=self.key("then"), state="waiting")) >= MOST_OPEN_BATCHES:
            return
        # Each is due a little before the one ahead of it, which an ordered lane must disregard.
        members = [
            RunRequest(
                {"tenant": tenant, "batch": number, "member": index},
                job=self.key(name),
                after=f"{10 * (len(MEMBERS) - index)}ms",
            )
            for index, (name, tenant) in enumerate(MEMBERS)
        ]
        client.enqueue_batch(members, then=RunRequest({"batch": number}, job=self.key("then")))
        self.batches.add(number)

    def _define_all(self):
        start = datetime.fromtimestamp(self.origin / 1000, UTC)
        triggers = {
            self.key(name): {"job": self.key(name), "every": f"{every}ms", "start": start, **more}
            for name, (every, _, more) in TRIGGERED.items()
        }
        jobs = {name: job for name, (_, job, _) in TRIGGERED.items()} | ON_DEMAND
        for name, options in IN_LANES.items():
            jobs[name] = {"handler": "member", "per": "tenant", "limit": self.group, **options}
        self.define(jobs, triggers=triggers, limits={self.group: {"max_concurrent": SHARED_PLACES}})
