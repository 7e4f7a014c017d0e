"""One measurement's processes, queues and databases, and the ways to watch them from outside."""

import multiprocessing
import os
import re
import signal
import statistics
import subprocess
import sys
import time
import warnings
from contextlib import ExitStack, closing
from pathlib import Path

import pika

from tests.support.scratch import Scratch

ROOT = Path(__file__).parent.parent
PATIENCE_SECONDS = 300

warnings.filterwarnings("ignore", message=".*BlockingConnection.*")


class WorkNotDone(Exception):
    """A contender died, stalled or did the wrong amount of work, so its time means nothing."""


def open_channel(broker_url):
    return pika.BlockingConnection(pika.URLParameters(f"{broker_url}?heartbeat=0")).channel()


def peak_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


def cpu_seconds(process):
    # Linux's id for another process's CPU clock. /proc counts in ticks, which are too coarse.
    return time.clock_gettime(~process.pid << 3 | 2)


def apart(function, *arguments):
    """Call a function in a fresh process, and return what it does."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply_async(function, arguments).get(PATIENCE_SECONDS)


class Trial(ExitStack):
    """Leaves no process, queue or database behind to disturb the next."""

    def __init__(self, lab):
        super().__init__()
        self.lab = lab
        self.broker_url = lab.rabbit.url
        self.channel = open_channel(self.broker_url)
        self.callback(self.channel.connection.close)
        self._leftovers = self.enter_context(ExitStack())
        self._scratch = self.enter_context(closing(Scratch("trial")))
        self.folder = self._scratch.folder
        self._processes = []

    def database(self, store, *filling):
        """An empty database or, given a filling function and its arguments, a filled one."""
        template = self.lab.template(store, *filling) if filling else None
        database = self.lab.database(store, template)
        self._leftovers.callback(database.drop)
        return database

    def reserve_port(self):
        return self._scratch.reserve_port()

    def declare(self, queue, arguments=None):
        self.channel.queue_declare(queue, durable=True, arguments=arguments)
        self.delete_later(queue)

    def delete_later(self, queue):
        self._leftovers.callback(self.channel.queue_delete, queue)

    def environment(self, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DISPATCHER_")}
        # An installed package has its bytecode, as the peers do here.
        return inherited | {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": ""} | variables

    def spawn(self, *command, **variables):
        process = self._scratch.spawn(list(map(str, command)), env=self.environment(**variables))
        self._processes.append(process)
        return process

    def python(self, module, *arguments, **variables):
        return self.spawn(sys.executable, "-m", module, *arguments, **variables)

    def time_python(self, *arguments, stdout=subprocess.PIPE, **variables):
        """Run a Python program to its end, and return the seconds that it took.

        Without a pipe for its output, its exit is noticed up to 50 ms late.
        """
        began = time.time()
        subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=self.environment(**variables),
            stdout=stdout,
            check=True,
            timeout=PATIENCE_SECONDS,
        )
        return time.time() - began

    def stop(self, process):
        self._processes.remove(process)
        self._scratch.stop(process, signal.SIGTERM)

    def wait(self, condition, what, since=None):
        """Return the time at which `condition` held, looking seldom: within 1%, or 5 ms."""
        since = since or time.time()
        time.sleep(max(0, since - time.time()))
        while not condition():
            waited = time.time() - since
            if any(process.poll() is not None for process in self._processes):
                self.fail(f"a process exited while we waited for {what}")
            if waited > PATIENCE_SECONDS:
                self.fail(f"waited {PATIENCE_SECONDS} s for {what}")
            time.sleep(max(0.005, waited / 100))
        return time.time()

    def output(self):
        return self._scratch.output()

    def has_line(self, pattern):
        return re.search(pattern, self.output())

    def wait_for_line(self, pattern):
        self.wait(lambda: self.has_line(pattern), f"the line {pattern!r}")
        return self.has_line(pattern)

    def wait_for_consumers(self, queue, count):
        self.wait(lambda: self._status(queue).consumer_count >= count, f"consumers of {queue}")

    def expect(self, found, wanted, what):
        if found != wanted:
            self.fail(f"found {found} {what}, not {wanted}")

    def fail(self, problem):
        raise WorkNotDone(f"{problem}\n{self.output()[-3000:]}")

    def depth(self, queue):
        return self._status(queue).message_count

    def filling_rate(self, queue, count, due):
        """Messages a second, from `due` until all are in the queue.

        A quorum queue counts a message when it has committed it, which is when it confirms it.
        """
        done = self.wait(lambda: self.depth(queue) >= count, f"{count} messages in {queue}", due)
        self.expect(self.depth(queue), count, f"messages in {queue}")
        return count / (done - due)

    def lateness(self, queue, count, due, gap):
        """How long after it was due each message reached a consumer, bar the first seventh."""
        arrivals = []
        self.channel.basic_consume(queue, lambda *_: arrivals.append(time.time()), auto_ack=True)
        while len(arrivals) < count and time.time() < due + count * gap + 30:
            self.channel.connection.process_data_events(0.5)
        self.expect(len(arrivals), count, "fires")
        late = [(at - due - i * gap) * 1000 for i, at in enumerate(arrivals)][count // 7 :]
        percentiles = statistics.quantiles(late, n=100, method="inclusive")
        return {"median": percentiles[49], "p99": percentiles[98]}

    def _status(self, queue):
        return self.channel.queue_declare(queue, passive=True).method
