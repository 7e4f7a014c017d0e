"""Start a scheduler, and make it exchange every kind of message with a worker of jobs.py."""

import time
from datetime import UTC, datetime

from dispatcher import At, RunFailed, Scheduler

DATA = {"text": "żółć", "raw": b"\0\xff", "at": datetime(2030, 1, 2, tzinfo=UTC), "all": [1, None]}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "waited a minute"
        time.sleep(0.02)


with Scheduler() as scheduler:
    scheduler.add_job("echo", "jobs.echo", timeout="1m")
    scheduler.add_job("fail_once", "jobs.fail_once", retries=1, backoff="10ms")
    scheduler.add_job("refuse", "jobs.refuse")
    scheduler.add_job("count", "jobs.count", overlap="wait", persist_state=True)
    scheduler.add_job("follow_up", "jobs.follow_up")
    scheduler.add_job("hold", "jobs.hold")
    scheduler.add_trigger("now", "echo", At(datetime.now(UTC)))
    scheduler.start()

    assert scheduler.enqueue("echo", DATA).result("60s") == DATA
    wait_until(lambda: scheduler.runs(trigger="now", state="succeeded"))

    retried = scheduler.enqueue("fail_once")
    assert retried.result("60s") == 2
    assert "the first attempt" in retried.record().attempts[0].traceback

    try:
        scheduler.enqueue("refuse").result("60s")
    except RunFailed as failure:
        assert "out of stock" in failure.error
    else:
        raise AssertionError("an aborted run succeeded")

    # These need a permit each, and carry state from one to the next.
    assert [scheduler.enqueue("count").result("60s") for _ in range(2)] == [1, 2]

    scheduler.enqueue("follow_up").result("60s")
    wait_until(lambda: {"from": "follow_up"} in [run.result for run in scheduler.runs(job="echo")])

    held = scheduler.enqueue("hold")
    wait_until(lambda: held.record().state == "running")
    assert scheduler.cancel(held) == "requested"
    wait_until(lambda: held.record().state == "cancelled")

    # The worker is listed once a heartbeat has been understood.
    wait_until(lambda: len(scheduler.workers()) == 2)
