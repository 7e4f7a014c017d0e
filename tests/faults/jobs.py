"""A trial's jobs, and what the store and the handlers' files say of their runs."""

import secrets
import time
from collections import Counter

from tests.faults.handler_logs import read_calls
from tests.support.waiting import wait_until

PATIENCE = 90
UNFINISHED = ("waiting", "pending", "queued", "running")


class Jobs:
    """They have a group of their own, so that one rig can serve one trial after another."""

    def __init__(self, rig, lease):
        self.rig, self.lease = rig, lease
        self.group = f"load-{secrets.token_hex(3)}"
        self.folder = rig.folder / self.group
        self.folder.mkdir()
        self.names = set()
        self.enqueued = []

    def key(self, name):
        return f"{self.group}/{name}"

    def define(self, jobs, **sections):
        """Apply these jobs, by name, with any other sections of a schedule file."""
        self.names |= jobs.keys()
        keyed = {
            self.key(name): {
                **job,
                "lease": f"{self.lease}s",
                "data": {"folder": str(self.folder), **job.get("data", {})},
            }
            for name, job in jobs.items()
        }
        self.rig.client.apply({"jobs": keyed, **sections})

    def enqueue(self, name, data=None, **options):
        run = self.rig.client.enqueue(self.key(name), data, **options)
        self.enqueued.append(run.id)
        return run

    def enqueue_many(self, name, count, data=None):
        runs = self.rig.client.enqueue_many(self.key(name), [data or {}] * count)
        self.enqueued += [run.id for run in runs]
        return runs

    def hurry(self):
        """From now on the handler `work` takes no time."""
        (self.folder / "hurry").touch()

    def calls(self, *jobs):
        return [call for call in read_calls(self.folder) if not jobs or call.job in jobs]

    def runs(self, *jobs, **filters):
        found = []
        for name in jobs or self.names:
            after = None
            while page := self.rig.client.runs(job=self.key(name), after=after, **filters):
                found += page
                after = page[-1].position
        return found

    def wait_for(self, condition, what):
        def look():
            dead = [node.name for node in self.rig.nodes if not (node.is_running or node.may_exit)]
            assert not dead, f"{dead} exited unasked"
            # Looking is costly, and takes the processor from what we are waiting for.
            return condition() or time.sleep(0.1)

        return wait_until(look, PATIENCE, what)

    def wait_for_calls(self, count, *jobs):
        self.wait_for(lambda: len(self.calls(*jobs)) >= count, f"{count} calls")

    def wait_until_final(self, *jobs):
        def unfinished():
            return [
                run
                for name in jobs or self.names
                for run in self.rig.client.runs(job=self.key(name), state=UNFINISHED, limit=2)
            ]

        try:
            self.wait_for(lambda: not unfinished(), "every run to end")
        except TimeoutError:
            raise AssertionError(f"runs are stuck: {unfinished()[:3]}") from None

    def wait_until_drained(self):
        """Wait until workers have taken all that is in the queue, and have had time to begin it."""
        self.wait_for(lambda: self.rig.job_queue().consumer_count, "a worker to subscribe")
        self.wait_for(lambda: not self.rig.job_queue().message_count, "the queue to empty")
        time.sleep(2)

    def check_each_ran_once(self):
        """Wait for the end. Every run must have succeeded, by the only call that it had."""
        self.wait_until_final()
        runs, calls = self.runs(), self.calls()
        others = [run for run in runs if run.state != "succeeded"]
        assert not others, f"{len(others)} did not succeed, such as {others[0]}"
        assert {run.id for run in runs} >= set(self.enqueued), "an enqueued run has vanished"
        self.check_none_ran_twice()
        assert {call.run_id for call in calls if call.ended} == {run.id for run in runs}

    def check_none_ran_twice(self):
        counts = Counter(call.run_id for call in self.calls())
        twice = [run_id for run_id, count in counts.items() if count > 1]
        assert not twice, f"{len(twice)} runs ran more than once, such as {twice[0]}"
