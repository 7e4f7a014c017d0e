"""Schedulers and workers as real processes, on a store and a broker that may be broken."""

import contextlib
import itertools
import json
import os
import re
import secrets
import sqlite3
import subprocess
import sys
import urllib.request
from pathlib import Path
from signal import SIGKILL

import pika

from dispatcher import Scheduler
from dispatcher.protocol.topology import Namespace
from tests.faults.proxy import Proxy
from tests.support.postgres import postgres_program
from tests.support.scratch import PrivateServer, Scratch
from tests.support.servers import fresh_database

ROOT = Path(__file__).parents[2]
SLOTS = 5


class Node(PrivateServer):
    """One scheduler or worker. `proxies` holds those of its links that can go silent."""

    def __init__(self, name, arguments, settings, proxies):
        self.name = name
        self.proxies = proxies
        self.may_exit = False
        self._was_ended = False
        self._scratch = Scratch(name)
        self._port = self._scratch.reserve_port()
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("DISPATCHER_")}
        self._process = self._scratch.spawn(
            [sys.executable, "-m", *arguments, "--monitor-port", str(self._port)],
            env={**inherited, **settings, "PYTHONPATH": str(ROOT), "FAULTS_NODE": name},
        )

    @property
    def is_meant_to_run(self):
        return not self._was_ended and (self.is_running or not self.may_exit)

    @property
    def exit_code(self):
        return self._process.poll()

    @property
    def peak_memory(self):
        """The most bytes that this process has held, its children aside."""
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024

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

    def signal(self, number):
        """Signal this process alone, not its children."""
        self._process.send_signal(number)

    def end(self, number=SIGKILL):
        self._was_ended = True
        self.signal(number)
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
        self.use_store(self._new_store())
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

    def use_store(self, db):
        """Give this store to the client, and to the schedulers that start from now on."""
        self.db = db
        self.client = self._stack.enter_context(Scheduler(db))
        self.client.store.open()

    def copy_store(self):
        """Back the store up and restore it elsewhere, with its database's own tools."""
        copy = self._new_store()
        if self.postgres:
            dump = subprocess.check_output([postgres_program("pg_dump"), "-Fc", self.db])
            subprocess.run([postgres_program("pg_restore"), "-d", copy], input=dump, check=True)
        else:
            with contextlib.closing(sqlite3.connect(self.db)) as original:
                original.execute("VACUUM INTO ?", [copy])
        return copy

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

    def add_scheduler(self, clock_offset=0, db=None):
        program = (
            ["tests.faults.wrong_clock", str(clock_offset)] if clock_offset else ["dispatcher"]
        )
        return self._add("scheduler", [*program, "run"], db=db or self.db, broker=self._broker_url)

    def add_worker(self, *options, slots=SLOTS, module="tests.faults.handlers"):
        arguments = ["consumers", module, "--concurrency", str(slots), *options]
        arguments += ["--log-level", "warning"]
        return self._add("worker", arguments, broker=self._broker_url)

    def add_minimal_worker(self, slots):
        arguments = ["tests.faults.minimal_worker", self.namespace.jobs("default"), str(slots)]
        return self._add("minimal", arguments, broker=self._broker_url)

    def listed(self):
        """What `dispatcher workers` prints, by process id."""
        command = [sys.executable, "-m", "dispatcher", "workers", "--json", "--db", self.db]
        lines = subprocess.check_output(command, text=True, timeout=60).splitlines()
        return {node["pid"]: node for node in map(json.loads, lines)}

    @contextlib.contextmanager
    def channel(self):
        """A channel of our own, as an operator would have."""
        with pika.Connection(pika.URLParameters(self.rabbit.url.split(",")[0])) as connection:
            yield connection.channel()

    def job_queue(self):
        """The broker's `message_count` and `consumer_count` for the default queue."""
        with self.channel() as channel:
            return channel.queue_declare(self.namespace.jobs("default"), passive=True).method

    def logs(self, lines=12):
        return "\n".join(
            f"--- {node.name}\n" + "\n".join(node.output().splitlines()[-lines:])
            for node in self._nodes[-8:]
        )

    def _new_store(self):
        if self.postgres:
            return self._stack.enter_context(fresh_database(self.postgres.url))
        return str(self.folder / f"store-{secrets.token_hex(3)}.db")

    def _add(self, kind, arguments, **urls):
        proxies = {name: Proxy(url) for name, url in urls.items() if self._proxied and "://" in url}
        urls |= {name: proxy.url for name, proxy in proxies.items()}
        settings = {f"DISPATCHER_{name.upper()}": url for name, url in urls.items()}
        settings |= {"DISPATCHER_NAMESPACE": self.namespace.name, **self._settings}
        node = Node(f"{kind}-{next(self._numbers)}", arguments, settings, proxies)
        self._nodes.append(node)
        self._stack.callback(node.close)
        return node
