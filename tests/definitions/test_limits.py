"""Defining shared limits and lanes, in a file, in Python and on the decorator."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from consumers import Context, handler
from dispatcher import Every, InvalidInput, NotFound, Scheduler
from dispatcher.metrics import scheduler_registry
from dispatcher.testing import ManualScheduler
from tests.cli.support import objects, out, refusal
from tests.diagnosis.support import check, troubles

JOB = {"handler": "h", "limit": "stripe"}
FILE = {"source": "shop", "limits": {"stripe": {"max_concurrent": 2}}, "jobs": {"j": JOB}}


@pytest.fixture
def scheduler(db_url):
    with ManualScheduler(db_url) as manual:
        yield manual


def actions(applied):
    return [(change.kind, change.key, change.action) for change in applied.changes]


def test_a_files_limit_is_added_changed_and_pruned_on_record(scheduler):
    events = []
    scheduler.listen(events.append, "limit")
    assert actions(scheduler.apply(FILE)) == [("limit", "stripe", "added"), ("job", "j", "added")]
    assert scheduler.apply(FILE).unchanged == 2
    edited = FILE | {"limits": {"stripe": {"rate_limit": "60/60s"}}}
    [change] = scheduler.plan(edited).changes
    assert change.differences == {"max_concurrent": (2, None), "rate_limit": (None, "60/m")}
    scheduler.apply(edited)
    scheduler.add_limit("other", max_concurrent=1)
    assert [(each.name, each.source) for each in scheduler.limits()] == [
        ("other", None),
        ("stripe", "shop"),
    ]
    with pytest.raises(InvalidInput, match="cannot remove the limit 'stripe': job 'j' uses it"):
        scheduler.apply(FILE | {"limits": {}}, prune=True)
    scheduler.apply({"source": "shop", "jobs": {"j": {"handler": "h"}}}, prune=True)
    assert [each.name for each in scheduler.limits()] == ["other"]
    history = ["added", "changed", "removed"]
    assert [each.action for each in reversed(scheduler.changes("stripe"))] == history
    scheduler.run_due()
    assert [e.kind for e in events if e.limit == "stripe"] == [f"limit.{each}" for each in history]


def test_raising_a_limit_lets_runs_go_at_once(scheduler):
    scheduler.apply(FILE)
    with scheduler.workers_away():
        scheduler.enqueue_many("j", [{}] * 7)
        for places in (2, 5):
            scheduler.add_limit("stripe", max_concurrent=places)
            scheduler.run_due()
            [limit] = scheduler.limits()
            assert (limit.taken, limit.waiting, limit.jobs) == (places, 7 - places, ["j"])


def test_an_unknown_limit_and_one_that_limits_nothing_are_refused(manual_scheduler):
    scheduler = manual_scheduler
    scheduler.apply(FILE)
    with pytest.raises(NotFound, match=r"job 'k' names the limit 'strpie'.*'stripe'"):
        scheduler.add_job("k", "h", limit="strpie")
    with pytest.raises(NotFound, match="there is no limit 'strpie'"):
        scheduler.remove_limit("strpie")
    with pytest.raises(InvalidInput, match="limit 'empty': it limits nothing"):
        scheduler.add_limit("empty")


def test_a_limit_is_defined_in_a_callers_transaction_or_awaited(tmp_path):
    with Scheduler(tmp_path / "db") as scheduler:
        asyncio.run(scheduler.aadd_limit("kept", rate_limit="1/s"))
        with closing(sqlite3.connect(tmp_path / "db")) as caller:
            scheduler.add_limit("undone", max_concurrent=1, connection=caller)
            scheduler.remove_limit("kept", connection=caller)
            caller.rollback()
        assert actions(asyncio.run(scheduler.aremove_limit("kept"))) == [
            ("limit", "kept", "removed")
        ]
        assert scheduler.limits() == []


def test_a_declared_limit_holds_a_triggers_runs_until_it_is_defined(scheduler):
    @handler(name="charge", limit="stripe", every="1h")
    def charge(): ...

    [change, _] = scheduler.plan(declared=True).changes
    assert "'stripe' is not defined" in change.notes[0]
    registry = scheduler_registry(scheduler)
    scheduler.declare(charge)
    scheduler.advance("61m")
    check(scheduler.why("charge"), "no_limit", "add_limit('stripe'")
    [(level, message)] = troubles(scheduler, "limits")
    assert level == "problem" and "Job 'charge' names the shared limit 'stripe'" in message
    assert registry.get_sample_value("dispatcher_undefined_limits") == 1
    scheduler.add_limit("stripe", max_concurrent=1)
    scheduler.run_due()
    check(scheduler.why("charge"), "succeeded")
    assert troubles(scheduler, "limits") == []
    with pytest.raises(InvalidInput, match="job 'charge' uses it"):
        scheduler.remove_limit("stripe")


def test_a_call_is_refused_while_its_limit_is_undefined_but_a_follow_up_waits(scheduler):
    @handler(name="charge", limit="stripe")
    def charge():
        return "paid"

    @handler(name="order")
    def order(context: Context):
        context.enqueue(charge.request())

    with pytest.raises(NotFound, match=r"job 'charge' names the limit 'stripe'.*add_limit"):
        scheduler.enqueue(charge.request())
    assert scheduler.jobs() == []
    scheduler.enqueue(order.request()).result()
    with pytest.raises(NotFound, match="names the limit 'stripe'"):
        scheduler.enqueue_batch([order.request()], then=charge.request())
    [waiting] = scheduler.runs(job="charge")
    check(scheduler.why(waiting.id), "no_limit")
    scheduler.add_limit("stripe", max_concurrent=1)
    scheduler.run_due()
    assert scheduler.get_run(waiting.id).result == "paid"


def test_per_must_be_something_that_the_handler_can_be_given():
    with pytest.raises(InvalidInput, match=r"per is 'tennant', but.*'tenant'"):
        handler(name="a", per="tennant")(lambda tenant: None)
    with pytest.raises(InvalidInput, match="no parameter 'shop'; it takes order"):
        handler(name="a", per="shop.id")(lambda order: None)
    for n, takes in enumerate((lambda shop: None, lambda **data: None, lambda context: None)):
        assert handler(name=f"b{n}", per="shop.id")(takes).declaration.options["per"] == "shop.id"


def test_a_shared_rate_spaces_messages_that_expect_no_reply(manual_scheduler):
    scheduler = manual_scheduler
    scheduler.add_limit("api", rate_limit="1/m", max_concurrent=1)
    scheduler.add_job("j", publish={"routing_key": "q"}, limit="api", per="tenant")
    runs = scheduler.enqueue_many("j", [{"tenant": each} for each in "abc"])
    scheduler.advance("90s")
    assert sorted(run.record().state for run in runs) == ["delivered", "delivered", "waiting"]


def test_a_trigger_must_name_its_lane(manual_scheduler):
    scheduler, refused = manual_scheduler, "trigger 't': job 'j' has per = 'tenant', but the data"
    scheduler.add_job("j", "h")
    scheduler.add_trigger("a", "j", Every("1h"), data={"tenant": 1})
    scheduler.add_trigger("t", "j", Every("1h"))
    with pytest.raises(InvalidInput, match=refused):
        scheduler.add_job("j", "h", per="tenant")
    scheduler.add_job("j", "h", per="tenant", data={"tenant": "house"})
    with pytest.raises(InvalidInput, match=refused):
        scheduler.add_trigger("t", "j", Every("1h"), data={"tenant": None})
    with pytest.raises(InvalidInput, match="a trigger's data has no such field"):
        handler(name="h", per="tenant", every="1h")(lambda tenant=None: None)


def test_plan_says_when_a_limit_comes_to_hold_for_each_lane(manual_scheduler):
    def notes(**options):
        [change] = manual_scheduler.plan({"jobs": {"j": {"handler": "h", **options}}}).changes
        return " ".join(change.notes)

    manual_scheduler.add_job("j", "h", rate_limit="5/s")
    assert "\"5/s\" will hold for each value of 'tenant'" in notes(rate_limit="5/s", per="tenant")
    assert notes(per="tenant") == notes(rate_limit="6/s") == ""
    manual_scheduler.add_job("j", "h", overlap="wait", per="tenant")
    assert notes(overlap="wait") == "max_concurrent = 1 will hold for the whole job."


def test_the_command_line_applies_lists_and_removes_a_limit(tmp_path):
    file, db = tmp_path / "schedule.toml", ("--db", str(tmp_path / "db"))
    file.write_text('[limits.api]\nmax_concurrent = 2\n[jobs.j]\nhandler = "h"\nlimit = "api"')
    assert "added limit api" in out("apply", str(file), *db)
    assert out("limits", *db).splitlines()[1].split()[:3] == ["api", "0/2", "0"]
    assert objects("limits", *db)[0]["jobs"] == ["j"]
    assert "job 'j' uses it" in refusal("remove", "limit", "api", *db)
    out("remove", "job", "j", *db)
    assert out("remove", "limit", "api", *db) == "removed limit api\n"
