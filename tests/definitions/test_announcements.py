"""Which declaration stands as workers come and go."""

import pytest

from dispatcher import Cron, InvalidInput
from dispatcher.common.values import pack
from dispatcher.definitions.announcement import Declared
from dispatcher.protocol import codec
from tests.definitions.fleet import release

FOURS, SIXES, DAILY, NOON = "*/4 * * * * ?", "*/6 * * * * ?", "0 3 * * *", "0 12 * * *"
OLD = release(tidy={"cron": DAILY, "retries": 1}, mail={})
NEW = release(tidy={"cron": NOON, "retries": 2}, mail={})
WITHOUT = release(mail={})


def test_a_deploy_and_a_rollback_each_switch_once_and_keep_every_fire(any_fleet):
    fleet = any_fleet
    old, new = release(tidy={"cron": FOURS}), release(tidy={"cron": SIXES, "retries": 2})
    running = [fleet.start(old), fleet.start(old)]
    for code, retries in ((new, 0), (old, 2)):
        for worker in running[:]:
            running.append(fleet.start(code))
            fleet.wait(6)
            assert fleet.api.get_job("shop.tidy").options["retries"] == retries
            fleet.stop(worker)
            running.remove(worker)
    fleet.wait(8)

    assert fleet.fires() == [4, 8, 12, 18, 24, 28, 32]
    log = [(each.kind, each.action) for each in fleet.api.changes("shop.tidy")]
    assert log.count(("trigger", "changed")) == log.count(("job", "changed")) == 2
    assert fleet.complaints() == []


def test_a_crashed_worker_holds_its_declaration_only_until_it_is_missed(any_fleet):
    any_fleet.crash(any_fleet.start(OLD))
    any_fleet.start(NEW)
    any_fleet.wait(10)
    assert any_fleet.crons() == {"shop.tidy": DAILY}
    any_fleet.wait(10)
    assert any_fleet.crons() == {"shop.tidy": NOON}


def test_with_no_worker_or_only_silent_ones_nothing_changes(fleet):
    fleet.stop(fleet.start(OLD))
    fleet.wait(20)
    fleet.start(None)
    fleet.start(release(tidy=Declared("shop", triggers=({"key": "\0", "every": "1s"},))))
    fleet.start(pack({"handlers": 7, "modules": ["shop"], "queues": ["default"]}))
    fleet.wait(20)
    assert fleet.crons() == {"shop.tidy": DAILY}


def test_a_stray_worker_changes_nothing_even_if_heard_first_after_an_outage(any_fleet):
    fleet = any_fleet
    fleet.start(NEW)
    stray = fleet.start(OLD)
    fleet.clock.advance("10m")
    for _ in range(3):
        fleet.clock.advance("2s")
        fleet.beat(stray)
        fleet.settle()
    fleet.wait(20)

    assert fleet.crons() == {"shop.tidy": NOON}
    [complaint] = fleet.complaints()
    assert "'shop.tidy'" in complaint and stray in complaint


def test_the_next_deploy_goes_to_the_newest_workers_and_not_to_a_stray(fleet):
    current = fleet.start(NEW)
    fleet.start(OLD)
    fleet.wait(2)
    fleet.start(release(tidy={"cron": FOURS}, mail={}))
    fleet.stop(current)
    assert fleet.crons() == {"shop.tidy": FOURS}


@pytest.mark.parametrize(
    ("before", "after"), [(OLD, WITHOUT), (release(tidy={"cron": DAILY}), release())]
)
def test_a_deleted_function_is_retired_and_a_stray_does_not_bring_it_back(fleet, before, after):
    old = fleet.start(before)
    new = fleet.start(after)
    assert fleet.crons() == {"shop.tidy": DAILY}
    fleet.stop(old)
    assert fleet.crons() == {}
    fleet.start(before)
    assert fleet.crons() == {}
    fleet.stop(new)
    assert fleet.crons() == {"shop.tidy": DAILY}


def test_a_renamed_function_never_fires_under_both_names(fleet):
    old = fleet.start(release(tidy={"cron": FOURS}))
    fleet.start(release(clean={"cron": FOURS}))
    fleet.wait(10)
    fleet.stop(old)
    fleet.wait(10)
    assert (fleet.fires("shop.tidy"), fleet.fires("shop.clean")) == ([4, 8], [12, 16, 20])


def test_a_new_function_fires_before_the_deploy_is_over(fleet):
    fleet.start(OLD)
    fleet.start(release(tidy={"cron": DAILY, "retries": 1}, mail={}, report={"cron": NOON}))
    assert fleet.crons() == {"shop.report": NOON, "shop.tidy": DAILY}


@pytest.mark.parametrize("module", ["billing", "shop"])
def test_another_service_retires_nothing_even_with_a_module_of_the_same_name(fleet, module):
    first = fleet.start(OLD)
    fleet.start(release(module, "billing", invoice={"cron": NOON}))
    fleet.stop(first)
    fleet.wait(20)
    assert fleet.crons() == {"shop.tidy": DAILY, f"{module}.invoice": NOON}
    assert fleet.complaints() == []


def test_a_scheduler_asks_only_for_an_announcement_that_the_store_lacks(fleet):
    def asks():
        commands = [c for each in fleet.asked for c in codec.decode_commands(each.message.body)]
        return [each.type for each in commands].count("announce")

    worker = fleet.start(OLD, with_announcement=False)
    assert (asks(), fleet.crons()) == (1, {})
    fleet.beat(worker, announcement=OLD)
    fleet.start(OLD, with_announcement=False)
    fleet.wait(10)
    assert (asks(), fleet.crons()) == (1, {"shop.tidy": DAILY})


def test_what_cannot_be_applied_is_named_holds_up_nothing_and_is_applied_later(any_fleet):
    fleet, api = any_fleet, any_fleet.api
    fleet.start(
        release(
            tidy={"cron": DAILY, "calendars": "closed", "retries": 1},
            mail={"on_success": "audit", "on_failure": "shop.alert", "cron": NOON},
            alert={},
            newer=Declared("shop", {"colour": "red", "retries": 3}, makes_job=True),
            loop={"on_success": "shop.loop"},
        )
    )

    assert fleet.crons() == {"shop.mail": NOON}
    retries = {job.key: job.options["retries"] for job in api.jobs()}
    assert retries == {"shop.alert": 0, "shop.mail": 0, "shop.newer": 3, "shop.tidy": 1}
    text = " ".join(fleet.complaints())
    assert all(word in text for word in ("'closed'", "'audit'", "'colour'", "form a loop"))

    api.add_calendar("closed", weekdays="sun")
    api.add_job("audit", "elsewhere.audit")
    fleet.settle()
    assert fleet.crons() == {"shop.mail": NOON, "shop.tidy": DAILY}
    assert api.get_job("shop.mail").options["on_success"] == ["audit"]
    assert len(fleet.complaints()) == 2


def test_listed_triggers_keep_their_keys_and_pauses_through_edits(fleet):
    def deploy(worker, *triggers):
        started = fleet.start(release(tidy={"triggers": triggers}))
        if worker:
            fleet.stop(worker)
        return started, {cron: key for key, cron in fleet.crons().items()}

    east, west = {"cron": DAILY, "data": {"to": "east"}}, {"cron": NOON, "data": {"to": "west"}}
    worker, first = deploy(None, east, west)
    fleet.api.pause(first[NOON])
    worker, second = deploy(worker, {"cron": FOURS}, west, east)
    assert second == first | {FOURS: second[FOURS]}
    worker, third = deploy(worker, west | {"cron": SIXES}, east | {"data": {"to": "north"}})
    assert third == {DAILY: first[DAILY], SIXES: first[NOON]}
    assert fleet.api.get_trigger(third[SIXES]).state == "paused"


def test_waiting_runs_get_the_data_of_the_release_that_will_run_them(any_fleet):
    fleet = any_fleet
    old = fleet.start(release(tidy={"cron": FOURS, "data": {"days": 3}}))
    fleet.start(release(tidy={"cron": FOURS, "data": {"hours": 72}}))
    fleet.wait(4)
    fleet.stop(old)
    [run] = fleet.api.runs()
    assert fleet.api.get_run(run.id).data == {"hours": 72}


def test_a_stated_trigger_wins_until_it_is_removed(fleet):
    old = fleet.start(OLD)
    fleet.api.add_trigger("shop.tidy", "shop.tidy", Cron(DAILY))
    fleet.start(NEW)
    fleet.stop(old)
    assert fleet.crons() == {"shop.tidy": DAILY}
    fleet.api.remove_trigger("shop.tidy")
    assert fleet.crons() == {"shop.tidy": NOON}


def test_a_declaration_can_be_removed_only_while_no_worker_announces_it(fleet):
    worker = fleet.start(OLD)
    for remove in (fleet.api.remove_trigger, fleet.api.remove_job):
        with pytest.raises(InvalidInput, match="running workers declare it"):
            remove("shop.tidy")
    fleet.stop(worker)
    fleet.api.remove_job("shop.tidy")
    assert (fleet.api.jobs(), fleet.crons()) == ([], {})
    fleet.start(OLD)
    assert fleet.crons() == {"shop.tidy": DAILY}


@pytest.mark.parametrize("how", ["prune", "remove"])
def test_a_job_that_leaves_the_file_goes_back_to_its_decorator(any_fleet, how):
    fleet, api = any_fleet, any_fleet.api
    jobs = {"shop.tidy": {"handler": "shop.tidy", "retries": 0}}
    triggers = {"shop.tidy": {"job": "shop.tidy", "cron": NOON}}
    api.apply({"source": "ops", "jobs": jobs, "triggers": triggers})
    fleet.start(OLD)
    run = api.enqueue("shop.tidy", after="1h")
    assert (api.get_job("shop.tidy").options["retries"], fleet.crons()) == (0, {"shop.tidy": NOON})

    api.apply({"source": "ops"}, prune=True) if how == "prune" else api.remove_job("shop.tidy")

    job = api.get_job("shop.tidy")
    assert (job.options["retries"], job.origins, job.source) == (1, {"retries": "decorator"}, None)
    assert (fleet.crons(), run.record().state) == ({"shop.tidy": DAILY}, "waiting")
    assert api.apply({"source": "ops"}, prune=True).changes == []
