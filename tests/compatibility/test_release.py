"""What users have of the last release keeps working: its stores, its processes and its names."""

import json
import re

import pytest

from dispatcher import Scheduler
from tests.compatibility.environments import release_files
from tests.support.waiting import wait_until

# The first test to use an environment may have to download it.
pytestmark = pytest.mark.timeout(600)


def only_fields_of(old, new):
    """`new` without the fields that have been added since `old`, at any depth."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: only_fields_of(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(only_fields_of, old, new))
    return new


def words_in_release_manual():
    with release_files("README.md", "docs") as archive:
        pages = [archive.extractfile(each).read() for each in archive if each.name.endswith(".md")]
    code = re.findall(r"```.*?```|`[^`]+`", b"\n".join(pages).decode(), re.DOTALL)
    return set(re.findall(r"\w+", " ".join(code)))


def test_the_release_is_not_the_working_copy(release):
    assert "/.venv-release/" in release.python("import dispatcher; print(dispatcher.__file__)")


@pytest.mark.usefixtures("deployment")
def test_a_store_of_the_release_opens_whole_and_its_runs_finish(release, current):
    release.program("fill_store.py")
    before = json.loads(release.program("show_store.py"))
    assert all(before.values())

    current.command("migrate")
    assert only_fields_of(before, json.loads(current.program("show_store.py"))) == before

    current.start("worker", "jobs", "--pool", "thread")
    with Scheduler() as scheduler:
        keys = ("pending", "delayed", "limited", "paused")
        ids = [scheduler.get_run(key=key).id for key in keys]
        scheduler.move(key="delayed", after="1ms")
        scheduler.resume("paused")
        scheduler.start()
        wait_until(lambda: all(scheduler.get_run(each).finished_at for each in ids), 60)
        assert [scheduler.get_run(each).result for each in ids] == [
            {"raw": b"\0", "text": "żółć"},
            {"raw": b"\0"},
            2,
            {},
        ]
        wait_until(lambda: scheduler.runs(trigger="due", state="succeeded"))


@pytest.mark.usefixtures("deployment")
def test_a_worker_of_the_release_serves_our_scheduler(release, current):
    release.start("worker", "jobs", "--pool", "thread")
    current.program("use_every_message.py")


@pytest.mark.usefixtures("deployment")
def test_our_worker_serves_a_scheduler_of_the_release(release, current):
    current.start("worker", "jobs", "--pool", "thread")
    release.program("use_every_message.py")


def test_every_public_name_of_the_release_can_be_used_as_before(release, current):
    old, new = (json.loads(each.program("show_names.py")) for each in (release, current))
    manual = words_in_release_manual()
    # A class's members are public only if the manual names them.
    members = {name: name.partition(":")[2].partition(".")[2] for name in old}
    public = [name for name, member in members.items() if not member or member in manual]
    assert {"dispatcher:Scheduler.enqueue", "dispatcher worker --pool"} <= set(public)
    assert [name for name in public if name not in new] == []

    broken = []
    for name in public:
        for parameter, was in old[name].items():
            if parameter.startswith("_"):
                continue
            now = new[name].get(parameter)
            if now is None or was["position"] not in (None, now["position"]):
                broken.append(f"{name}: {parameter} is gone or has moved")
        for parameter, now in new[name].items():
            if now["required"] and not old[name].get(parameter, {}).get("required"):
                broken.append(f"{name}: {parameter} has become required")
    assert broken == []
