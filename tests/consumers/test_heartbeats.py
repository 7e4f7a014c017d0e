"""News that changes what a scheduler does is sent at once, not with the next regular heartbeat."""

import threading

import pytest

from consumers.worker import heartbeats
from tests.support.waiting import wait_until


@pytest.fixture(autouse=True)
def no_regular_heartbeats(monkeypatch):
    monkeypatch.setattr(heartbeats, "LONGEST_INTERVAL", 3600)


def test_a_worker_says_what_it_serves_when_it_starts_and_gains_a_queue(scheduler, start_worker):
    worker = start_worker(concurrency=3)
    first = wait_until(lambda: scheduler.heartbeats)[0]
    assert (first.queues, first.concurrency, first.draining) == (["default"], 3, False)
    worker.add_queue("other")
    wait_until(lambda: scheduler.heartbeats[-1].queues == ["default", "other"])


def test_a_worker_that_is_told_to_stop_says_so_from_then_on(scheduler, start_worker, folder):
    worker = start_worker()
    folder.wait_for_start(job := scheduler.send("hold", folder.data, lease=3600))
    before = len(scheduler.heartbeats)
    stopping = threading.Thread(target=worker.stop)
    stopping.start()
    beat = wait_until(lambda: scheduler.heartbeats[before:])[0]
    assert (beat.draining, beat.leaving, beat.held[0].run_id) == (True, False, job.run_id)
    folder.open()
    stopping.join()
    wait_until(lambda: scheduler.heartbeats[-1].leaving)
    assert all(each.draining for each in scheduler.heartbeats[before:])


def test_a_worker_that_fails_does_not_excuse_its_jobs(scheduler, start_worker):
    worker = start_worker()
    worker._fail("slot", MemoryError())
    worker.stop()
    wait_until(lambda: scheduler.heartbeats[-1].leaving)
    assert not any(each.draining for each in scheduler.heartbeats)
