"""What `doctor`, `plan` and `runs` say when a handler is renamed, deleted or rolled back."""

import pytest

from consumers import handler
from dispatcher.definitions.announcement import read_announcement
from dispatcher.definitions.schedule_file import Definitions
from dispatcher.handlers import registry
from dispatcher.operations.apply.plan import plan
from tests.definitions.fleet import Fleet, release
from tests.diagnosis.support import check, troubles


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(registry, "_handlers", {})


def test_a_handler_that_has_gone_is_a_problem_only_while_runs_need_it(scheduler):
    old = handler(name="jobs.charge")(lambda: None)
    old.enqueue().result()
    run = old.using(after="1h").enqueue()
    del registry._handlers[old.name]
    handler(name="shop.jobs.charge")(lambda: None)
    scheduler.advance("61m")

    [(level, message)] = troubles(scheduler, "handlers")
    assert (level, "They do have 'shop.jobs.charge'" in message) == ("problem", True)
    check(scheduler.why(run), "no_handler", "They do have 'shop.jobs.charge'")
    scheduler.cancel(run)
    assert troubles(scheduler, "handlers") == []


def test_data_that_no_release_takes_is_not_shown_as_a_missing_handler(scheduler):
    handler(name="charge")(lambda note: None).enqueue("new")
    handler(name="charge")(lambda: None)
    scheduler.run_due()

    [run] = scheduler.runs()
    assert (run.state, run.reason, "'note'" in run.detail) == ("waiting", "other_release", True)
    [(level, message)] = troubles(scheduler, "handlers")
    assert level == "problem" and "the data of 1 run of job 'charge'" in message


def test_a_plan_warns_of_the_runs_that_a_rename_would_leave(sqlite_url):
    fleet = Fleet(sqlite_url)
    fleet.start(release(charge={}, idle={}))
    fleet.api.enqueue("shop.charge", after="1h")

    with fleet.api.store.read() as tx:
        [change] = plan(tx, Definitions(), False, read_announcement(release(bill={}))).changes
    assert (change.key, change.action) == ("shop.charge", "removed")
    assert (
        "1 unfinished run," in change.notes[0] and "renamed_from='shop.charge'" in change.notes[0]
    )
    fleet.api.shutdown()


def test_a_plan_warns_of_the_runs_that_have_a_renamed_argument(scheduler):
    handler(name="charge")(lambda email: None).using(after="1h").enqueue("ann@example.com")
    assert scheduler.plan(declared=True).changes == []
    handler(name="charge")(lambda to: None)
    [change] = scheduler.plan(declared=True).changes
    assert (change.kind, change.key) == ("handler", "charge")
    assert "data has 'email'" in change.notes[0]
    handler(name="charge")(lambda to=None, email=None: None)
    assert scheduler.plan(declared=True).changes == []
