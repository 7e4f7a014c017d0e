"""Processors, open files and sizes."""

import os

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.process.resources import parse_size, usable_processors
from tests.consumers.test_error_reports import run_python


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "9900000 100000"}, 64),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "max 100000"}, 1),
        (
            "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
        (None, {}, 64),
    ],
)
def test_a_containers_quota_counts(tmp_path, monkeypatch, groups, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_processors(tmp_path) == expected


FEW_FILES = """
import resource
from dispatcher.process.resources import allow_open_files
resource.setrlimit(resource.RLIMIT_NOFILE, (300, 1000))
for concurrency in (500, 5000):
    allow_open_files(concurrency, 1)
    print(resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""


def test_the_limit_on_files_is_raised_and_one_that_stays_too_low_is_said():
    done = run_python(FEW_FILES)
    assert done.stdout.split() == ["1000", "1000"]
    [warning] = done.stderr.splitlines()
    assert "only 1000 files and sockets, too few for a concurrency of 5000" in warning


def test_sizes():
    sizes = [parse_size(text, "size") for text in ("500MB", "1.5g", "2GiB", "64 Mi")]
    assert sizes == [500_000_000, 1_500_000_000, 2 * 2**30, 64 * 2**20]
    for text in ("", "0MB", "-1MB", "500", "lots"):
        with pytest.raises(InvalidInput, match="such as 500MB"):
            parse_size(text, "size")


WITHOUT_POSIX = """
import asyncio, os, random, signal, subprocess, sys
for name in ("fork", "register_at_fork", "sched_getaffinity", "killpg"):
    delattr(os, name)
for name in ("SIGKILL", "SIGHUP", "SIGTTOU", "pthread_kill", "pthread_sigmask"):
    delattr(signal, name)
sys.modules["fcntl"] = None

from dispatcher.cli.command_list import CommandList
from consumers import handler
from dispatcher import Scheduler
from dispatcher.testing import ManualScheduler

dict(CommandList())

@handler
async def add(a, b):
    return a + b

with ManualScheduler() as kit:
    print(kit.enqueue(add, {"a": 1, "b": 2}).result())
with Scheduler("store.db", "embedded") as scheduler:
    scheduler.start()
    print(scheduler.enqueue(add, {"a": 3, "b": 4}).result("60s"))
"""


def test_the_client_the_kit_and_threads_work_on_a_system_that_cannot_fork(tmp_path):
    assert run_python(WITHOUT_POSIX, cwd=tmp_path).stdout.split() == ["3", "7"]
