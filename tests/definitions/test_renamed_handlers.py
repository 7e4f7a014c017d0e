"""`renamed_from` on the decorator, through deploys and rollbacks."""

import pytest

from consumers import handler
from dispatcher.protocol import codec
from dispatcher.testing import ManualScheduler
from tests.definitions.fleet import release

OLD = release(remind={"every": "10s"})


def keys(fleet):
    return [each.key for each in (*fleet.api.jobs(), *fleet.api.triggers())]


@pytest.mark.parametrize("module", ["shop", "mail"])
def test_a_deploy_and_a_rollback_keep_the_runs_and_every_fire(fleet, module):
    new = release(module, nudge={"every": "10s", "renamed_from": "shop.remind"})
    worker = fleet.start(OLD)
    waiting = fleet.api.enqueue("shop.remind", after="1h")
    name = "shop.remind"
    for code, next_name in (
        (new, f"{module}.nudge"),
        (OLD, "shop.remind"),
        (new, f"{module}.nudge"),
    ):
        following = fleet.start(code)
        fleet.wait(12)
        assert keys(fleet) == [name, name]
        fleet.stop(worker)
        worker, name = following, next_name
        assert keys(fleet) == [name, name]
        assert fleet.api.get_run(waiting.id).job == name
    fleet.wait(6)
    assert fleet.fires() == [10, 20, 30, 40, 3600]
    assert fleet.complaints() == []


def test_a_rollback_in_the_middle_of_a_deploy_restores_the_old_options(fleet):
    fleet.start(release(remind={"retries": 1}))
    new = fleet.start(release(nudge={"retries": 2, "renamed_from": "shop.remind"}))
    fleet.wait(4)
    assert keys(fleet) == ["shop.nudge"]
    fleet.stop(new)
    assert keys(fleet) == ["shop.remind"]
    assert fleet.api.get_job("shop.remind").options["retries"] == 1


def test_a_run_is_sent_under_the_name_that_the_workers_have(fleet, monkeypatch):
    sent = []
    monkeypatch.setattr(
        "dispatcher.engine.sender.encode_job", lambda job: sent.append(job) or codec.encode_job(job)
    )
    fleet.api.add_job("old", "shop.remind")
    fleet.api.add_job("new", "shop.nudge", renamed_from="old")
    worker = fleet.start(None)
    for handlers in (["shop.remind"], ["shop.nudge", "shop.remind"]):
        fleet.beat(worker, handlers=handlers, queues=["default"], concurrency=1)
        fleet.settle()
        fleet.api.enqueue("new")
        fleet.settle()
    assert [(job.job, job.handler) for job in sent] == [
        ("new", "shop.remind"),
        ("new", "shop.nudge"),
    ]


def test_new_code_enqueues_and_cancels_before_any_worker_has_it(fleet):
    fleet.start(OLD)

    @handler(name="shop.nudge", renamed_from="shop.remind")
    def nudge(): ...

    first = fleet.api.enqueue("shop.remind", key="k", after="1h")
    assert fleet.api.enqueue(nudge, key="k", after="1h").id == first.id
    assert fleet.api.cancel(key="k", job=nudge) == "cancelled"
    assert [job.key for job in fleet.api.jobs()] == ["shop.remind"]


def test_the_new_function_serves_a_job_that_a_file_has_under_the_old_name():
    @handler(name="shop.nudge", renamed_from="shop.remind")
    def nudge():
        return "nudged"

    with ManualScheduler() as scheduler:
        scheduler.apply({"source": "app", "jobs": {"shop.remind": {"handler": "shop.remind"}}})
        scheduler.declare(nudge)
        scheduler.add_job("other", nudge)
        assert scheduler.enqueue("shop.remind").result() == "nudged"
        assert scheduler.enqueue(nudge).result() == "nudged"
        assert [job.key for job in scheduler.jobs()] == ["other", "shop.remind"]


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_declared_triggers_history_follows_a_rename_and_a_rollback(fleet, is_listed):
    def timing(**more):
        return {"triggers": [{"every": "10s", **more}]} if is_listed else {"every": "10s", **more}

    # A listed trigger's key comes from its first fields, so an edit must not make it lose that.
    worker = fleet.start(release(remind=timing(misfire="fire_all")))
    old, new = release(remind=timing()), release(nudge=timing() | {"renamed_from": "shop.remind"})
    for code in (old, new, old):
        following = fleet.start(code)
        fleet.wait(12)
        fleet.stop(worker)
        worker = following
    [trigger] = fleet.api.triggers()
    fired = fleet.api.runs()
    assert len(fired) >= 3
    assert {run.trigger for run in fired} == {trigger.key}
