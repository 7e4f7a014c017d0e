"""The broker permissions that the manual gives are enough for a scheduler and a worker."""

import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from dispatcher import Scheduler
from tests.support.servers import PrivateRabbit
from tests.support.waiting import wait_until

PAGE = Path(__file__).parents[1] / "docs" / "production.md"
JOBS = """
from consumers import handler

@handler
def hold(context, length):
    return context.wait(length)
"""


def test_the_documented_permissions_carry_a_permit_and_a_cancel(tmp_path):
    line = re.search(r"rabbitmqctl set_permissions -p shop (.*)", PAGE.read_text("utf-8"))[1]
    user, *patterns = shlex.split(line)
    (tmp_path / "jobs.py").write_text(JOBS)
    rabbit = PrivateRabbit({"default_vhost": "shop", "default_user": user, "default_pass": "word"})
    rabbit.url = f"amqp://{user}:word@127.0.0.1:{rabbit.port}/shop"

    with ExitStack() as stack:
        stack.enter_context(rabbit)
        rabbit.ctl("set_permissions", "-p", "shop", user, *patterns)
        command = [sys.executable, "-m", "consumers", "jobs", "--pool", "thread"]
        worker = subprocess.Popen([*command, "--broker", rabbit.url], cwd=tmp_path)
        stack.callback(worker.wait)
        stack.callback(worker.kill)
        scheduler = stack.enter_context(Scheduler("memory", rabbit.url))
        scheduler.add_job("hold", "jobs.hold", overlap="wait")
        scheduler.start()

        first = scheduler.enqueue("hold", {"length": "5m"})
        wait_until(lambda: first.record().state == "running")
        second = scheduler.enqueue("hold", {"length": "1ms"})
        assert scheduler.cancel(first) == "requested"

        assert second.result(timeout="30s") is False
        assert first.record().state == "cancelled"
        wait_until(lambda: len(scheduler.workers()) == 2)
        assert [each for each in scheduler.doctor() if each.level == "problem"] == []
