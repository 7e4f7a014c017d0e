"""Starting the pool's processes, under what users' modules do."""

import socket

from consumers.pools import processes
from consumers.worker import Worker
from tests.support.waiting import wait_until

HANGS_WHILE_DOWN = """
import os, time
from consumers import handler, on_process_start

@on_process_start
def connect():
    if os.path.exists("down"):
        time.sleep(600)

@handler(name="exit")
def leave():
    os._exit(1)
"""


def test_a_default_socket_timeout_does_no_harm(scheduler, start_worker):
    socket.setdefaulttimeout(0.05)
    try:
        worker = start_worker(pool="process", concurrency=1)
        scheduler.round_trip()
        worker.stop()
    finally:
        socket.setdefaulttimeout(None)
    assert worker.failure is None


def test_a_replacement_that_hangs_as_it_starts_is_replaced(
    scheduler, tmp_path, monkeypatch, caplog
):
    (tmp_path / "hangs_while_down.py").write_text(HANGS_WHILE_DOWN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    worker = Worker(
        scheduler.broker, scheduler.namespace, modules=["hangs_while_down"], concurrency=1
    )
    worker.start()
    try:
        wait_until(lambda: worker.is_ready)
        (tmp_path / "down").touch()
        scheduler.result(scheduler.send("exit"))
        wait_until(lambda: not worker.is_ready)
        with monkeypatch.context() as patch:
            patch.setattr(processes, "START_SECONDS", 2)
            patch.setattr(processes, "START_FACTOR", 0)
            wait_until(lambda: "its modules and hooks had not finished after 2 s" in caplog.text)
        (tmp_path / "down").unlink()
        monkeypatch.setattr(processes, "START_SECONDS", 10)
        wait_until(lambda: worker.is_ready, 60)
    finally:
        worker.stop(wait=False)
