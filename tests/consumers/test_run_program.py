import sys

import pytest

from dispatcher.common.values import unpack
from tests.consumers.conftest import in_both_pools, is_running
from tests.support.waiting import wait_until

RUN = "dispatcher.run_program"


@pytest.fixture
def run(scheduler, start_worker):
    start_worker(allow_programs=["echo", "sh", sys.executable])
    return lambda **data: scheduler.result(scheduler.send(RUN, data))


def output(report):
    assert report.outcome == "succeeded", report.error
    return unpack(report.result)["output"]


def test_arguments_stay_text(run):
    assert output(run(args=["echo", "$HOME; `id` *", 7])) == "$HOME; `id` * 7\n"


def test_input_folder_and_environment(run, tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHER_BROKER", "amqp://user:secret@broker")
    script = 'cat; pwd -P; echo "$JOB_DAY $TZ $DISPATCHER_JOB [$DISPATCHER_BROKER]" >&2'
    env = {"JOB_DAY": 5, "TZ": "Asia/Tokyo"}
    report = run(args=["sh", "-c", script], stdin="in\n", cwd=str(tmp_path), env=env)
    assert output(report) == f"in\n{tmp_path}\n5 Asia/Tokyo tests/job []\n"


def test_only_the_tail_of_the_output_is_kept(run):
    script = "import sys; sys.stdout.buffer.write(b'x' * 5_000_000 + b'\\xff\\0end')"
    tail = output(run(args=[sys.executable, "-c", script], stdin="unread" * 100_000))
    assert tail.endswith("x\ufffd\ufffdend")
    assert len(tail) == 16 * 1024


def test_a_status_other_than_zero_fails_and_can_be_retried(run):
    report = run(args=["sh", "-c", "echo disk full; exit 4"])
    assert (report.outcome, report.final) == ("failed", False)
    assert report.error == "ProgramFailed: sh exited with status 4: disk full"


def test_what_a_program_leaves_running_ends_with_it(run):
    leftover = int(output(run(args=["sh", "-c", "sleep 60 & echo $!"])))
    wait_until(lambda: not is_running(leftover))


def test_data_cannot_choose_another_program(run, tmp_path):
    impostor = tmp_path / "echo"
    impostor.write_text("#!/bin/sh\necho impostor\n")
    impostor.chmod(0o755)
    assert output(run(args=["echo", "real"], cwd=str(tmp_path))) == "real\n"
    refused = [
        ({"args": ["true"]}, "'true' is not allowed"),
        ({"args": [str(impostor)]}, "is not allowed"),
        ({"args": ["./echo"], "cwd": str(tmp_path)}, "is not allowed"),
        ({"args": "echo hi"}, "give a list"),
        ({"args": ["echo", "a\0"]}, "no NUL"),
        ({"args": ["echo"], "env": {"LC_ALL": "../locale"}}, "name of a locale"),
        *(
            ({"args": ["echo"], "env": {name: str(tmp_path)}}, f"may not set '{name}'")
            for name in ("PATH", "LD_PRELOAD", "BASH_ENV", "PYTHONPATH", "JOB_A=B")
        ),
    ]
    for data, words in refused:
        report = run(**data)
        assert (report.outcome, report.final) == ("failed", True)
        assert words in report.error


@in_both_pools
@pytest.mark.parametrize(("trap", "grace"), [("", "60s"), ("trap '' TERM;", "100ms")])
def test_a_cancel_stops_the_program_and_its_children(
    scheduler, start_worker, tmp_path, pool, trap, grace
):
    start_worker(allow_programs=["sh"], pool=pool, concurrency=1, grace=grace)
    script = f"{trap} sleep 60 & echo $$ $! > new; mv new pids; wait"
    job = scheduler.send(RUN, {"args": ["sh", "-c", script], "cwd": str(tmp_path)})
    wait_until((tmp_path / "pids").exists)
    scheduler.command("stop", job)
    assert scheduler.result(job).outcome == "cancelled"
    pids = [int(pid) for pid in (tmp_path / "pids").read_text().split()]
    wait_until(lambda: not any(map(is_running, pids)))
