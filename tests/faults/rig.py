"""Schedulers and workers as real processes, on a store and a broker that may be broken."""

import contextlib
import itertools
import json
import os
import secrets
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pika

from dispatcher import Scheduler
from dispatcher.protocol.topology import Namespace
from tests.faults.proxy import Proxy
from tests.support.scratch import PrivateServer, Scratch
from tests.support.servers import fresh_database

ROOT = Path(__file__).parents[2]
SLOTS = 5


class Node(PrivateServer):
    """One scheduler or worker. `proxies` holds those of its links that can go silent."""

    def __init__(self, name, arguments, settings, proxies):
        self.name = name
        self.proxies = proxies
        self.is_meant_to_run = True
        self._scratch = Scratch(name)
        self._port = self._scratch.reserve_port()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DISPATCHER_")}
        self._process = self._scratch.spawn(
            [sys.executable, "-m", *arguments, "--monitor-port", str(self._port)],
            env={**inherited, **settings, "PYTHONPATH": str(ROOT), "FAULTS_NODE": name},
        )

    def is_ready(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(f"http://127.0.0.1:{self._port}/readyz", timeout=10):
                return True
        except urllib.error.HTTPError as answer:
            answer.close()
        except OSError:
            pass
        return False

    def wait_until_ready(self):
        self._scratch.wait_for(self._process, self.is_ready, self.name)

    def end(self, number=signal.SIGKILL):
        """Signal this process alone, not its children, and wait for it."""
        self.is_meant_to_run = False
        self._process.send_signal(number)
        self._process.wait(60)

    def output(self):
        return self._scratch.output()

    def close(self):
        super().close()
        for proxy in self.proxies.values():
            proxy.close()


class Rig:
    """The store is in `postgres` or, with None, SQLite. The first scheduler collects reports."""

    def __init__(self, rabbit, postgres, *, broker_url=None, proxied=False, settings=None):
        self.rabbit, self.postgres = rabbit, postgres
        self.namespace = Namespace(f"faults-{secrets.token_hex(4)}")
        self._broker_url = broker_url or rabbit.url
        self._proxied = proxied
        self._settings = settings or {}
        self._numbers = itertools.count(1)
        self._nodes = []
        self._stack = contextlib.ExitStack()

    def __enter__(self):
        scratch = Scratch("faults")
        self._stack.callback(scratch.close)
        self.folder = scratch.folder
        self.db = str(self.folder / "store.db")
        if self.postgres:
            self.db = self._stack.enter_context(fresh_database(self.postgres.url))
        self.client = self._stack.enter_context(Scheduler(self.db))
        self.client.store.open()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def store_name(self):
        return "PostgreSQL" if self.postgres else "SQLite"

    @property
    def nodes(self):
        return [node for node in self._nodes if node.is_meant_to_run]

    @property
    def schedulers(self):
        return [node for node in self.nodes if node.name.startswith("scheduler")]

    @property
    def workers(self):
        return [node for node in self.nodes if node.name.startswith("worker")]

    def staff(self, schedulers=2, workers=2):
        """Start nodes until there are this many, and wait for all to be ready."""
        while len(self.workers) < workers:
            self.add_worker()
        while len(self.schedulers) < schedulers:
            node = self.add_scheduler()
            if len(self.schedulers) == 1:
                node.wait_until_ready()
        for node in self.nodes:
            node.wait_until_ready()

    def add_scheduler(self, clock_offset=0):
        program = (
            ["tests.faults.wrong_clock", str(clock_offset)] if clock_offset else ["dispatcher"]
        )
        return self._add("scheduler", [*program, "run"], db=self.db, broker=self._broker_url)

    def add_worker(self, slots=SLOTS):
        arguments = ["consumers", "tests.faults.handlers", "--concurrency", str(slots)]
        arguments += ["--log-level", "warning"]
        return self._add("worker", arguments, broker=self._broker_url)

    def listed(self):
        """What `dispatcher workers` prints, by process id."""
        command = [sys.executable, "-m", "dispatcher", "workers", "--json", "--db", self.db]
        lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
        return {node["pid"]: node for node in map(json.loads, lines)}

    @contextlib.contextmanager
    def channel(self):
        """A channel of our own, as an operator would have."""
        with pika.Connection(pika.URLParameters(self.rabbit.url)) as connection:
            yield connection.channel()

    def logs(self, lines=12):
        return "\n".join(
            f"--- {node.name}\n" + "\n".join(node.output().splitlines()[-lines:])
            for node in self._nodes[-8:]
        )

    def _add(self, kind, arguments, **urls):
        proxies = {name: Proxy(url) for name, url in urls.items() if self._proxied and "://" in url}
        urls |= {name: proxy.url for name, proxy in proxies.items()}
        settings = {f"DISPATCHER_{name.upper()}": url for name, url in urls.items()}
        settings |= {"DISPATCHER_NAMESPACE": self.namespace.name, **self._settings}
        node = Node(f"{kind}-{next(self._numbers)}", arguments, settings, proxies)
        self._nodes.append(node)
        self._stack.callback(node.close)
        return node
