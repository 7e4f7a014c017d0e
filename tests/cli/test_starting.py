"""What the long-running commands do when their store is not there."""

import re
import signal
import socket
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.cli.support import DISPATCHER
from tests.faults.proxy import Proxy


def status(url):
    return httpx.get(url, trust_env=False, timeout=30).status_code


def test_run_makes_no_store_that_nobody_named(spawn, monkeypatch):
    monkeypatch.setenv("DISPATCHER_DB", " ")
    run = spawn(DISPATCHER, "run", "--broker", "embedded")
    assert run.end() == 1
    assert "DISPATCHER_DB" in run.output and "--db dispatcher.db" in run.output
    assert not list(Path().glob("*.db*"))


@pytest.mark.parametrize("command", ["run --broker embedded --monitor-port 0", "web --port 0"])
def test_it_is_live_and_not_ready_while_the_database_is_down(spawn, command):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"postgresql://app:hunter2@127.0.0.1:{unused.getsockname()[1]}/app"
        process = spawn(DISPATCHER, *command.split(), "--db", url).wait_for("waiting for the store")
        [address] = re.findall(r"http://127.0.0.1:\d+", process.wait_for("http://").output)
        assert (status(f"{address}/healthz"), status(f"{address}/readyz")) == (200, 503)
        assert process.end(signal.SIGTERM) == 0
    assert "hunter2" not in process.output and "Traceback" not in process.output


class Gate(Proxy):
    is_open = False

    def _serve(self, client):
        if self.is_open:
            super()._serve(client)
        else:
            client.close()


def test_run_starts_once_its_database_answers(spawn, postgres_url):
    with closing(Gate(postgres_url)) as gate:
        run = spawn(DISPATCHER, "run", "--broker", "embedded", "--db", gate.url)
        run.wait_for("waiting for the store")
        gate.is_open = True
        assert run.wait_for("scheduler started").end(signal.SIGTERM) == 0
