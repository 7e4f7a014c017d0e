"""Definitions that an older or a newer release stored keep their options and their instants."""

import pytest

from dispatcher import Every, InvalidInput
from dispatcher.common.values import pack, unpack
from dispatcher.operations.as_json import to_plain
from dispatcher.store import retention
from dispatcher.store import triggers as trigger_store
from dispatcher.store.schema import calendars, jobs, triggers
from tests.engine.test_bad_items import overwrite
from tests.support.run_history import at, history, ran

FILE = {
    "source": "app",
    "calendars": {"off": {"dates": ["2031-01-01"]}},
    "jobs": {"j": {"handler": "note"}, "k": {"handler": "note"}},
    "triggers": {
        "t": {"job": ["j", "k"], "every": "10s", "calendars": ["off"], "misfire": "fire_all"}
    },
}
OPTIONS = {"calendars": ["off"], "misfire": "fire_all"}
TIDES = pack({"tide": ["high", "low"]})
NEWER = {
    "option": (triggers, "t", {"options": pack(OPTIONS | {"colour": "red"})}),
    "value": (triggers, "t", {"options": pack(OPTIONS | {"misfire": "fire_twice"})}),
    "schedule": (triggers, "t", {"schedule": TIDES, "anchored": TIDES}),
    "calendar": (calendars, "off", {"definition": TIDES}),
}


def stored_trigger(scheduler):
    with scheduler.store.read() as tx:
        return trigger_store.get(tx, ["t"])[0]


@pytest.fixture(params=NEWER)
def upgrade(scheduler, request):
    """Make the trigger too new. Calling the result makes it readable, as to a newer scheduler."""
    scheduler.apply(FILE)
    table, key, values = NEWER[request.param]
    with scheduler.store.read() as tx:
        [row] = tx.rows(table.select().where(table.c.key == key))
    overwrite(scheduler, table, key, **values)
    return lambda: overwrite(scheduler, table, key, **{name: getattr(row, name) for name in values})


def test_definitions_with_every_default_written_out_apply_as_no_change(scheduler):
    scheduler.apply(FILE)
    scheduler.advance("15s")
    job = {"handler": "note", "tags": [], "queue": "default", "priority": 0, "overlap": "allow"}
    job |= {"max_concurrent": 1, "retries": 0, "backoff": "10s", "lease": "30s", "recover": True}
    job |= {"persist_state": False, "ordered": False, "on_success": [], "on_failure": []}
    trigger = OPTIONS | {"on_excluded": "skip", "misfire_threshold": "1m"}
    assert scheduler.get_job("j").options == job
    assert scheduler.get_trigger("t").options == trigger
    overwrite(scheduler, jobs, "j", options=pack(job))
    overwrite(scheduler, triggers, "t", options=pack(trigger))
    before = stored_trigger(scheduler)

    assert scheduler.apply(FILE).changes == []
    assert stored_trigger(scheduler) == before
    [change] = scheduler.plan({"jobs": {"j": {"handler": "note", "retries": 1}}}).changes
    assert change.differences == {"retries": (0, 1)}


def test_a_newer_trigger_waits_quietly_and_is_taken_over_at_once(scheduler, upgrade, caplog):
    scheduler.schedule("note", Every("1m"), key="other")
    scheduler.advance("135s")
    assert [run.job for run in history(scheduler)] == ["other", "other"]
    waiting = scheduler.get_trigger("t")
    assert (waiting.state, waiting.next_fire_at) == ("set_aside", at("10s"))
    assert "needs a newer release" in waiting.error
    assert len([each for each in caplog.records if "set aside" in each.message]) == 1

    upgrade()
    scheduler.advance("1s")
    assert ran(scheduler, job="j") == [at(f"{second}s") for second in range(10, 131, 10)]
    assert scheduler.get_trigger("t").state == "active"


def test_a_pause_is_kept_until_a_newer_trigger_has_passed_it(scheduler, upgrade):
    scheduler.pause("t", duration="25s")
    scheduler.advance("35s")
    with scheduler.store.work() as tx:
        retention.prune_the_rest(tx, tx.now, 100)
    upgrade()
    scheduler.advance("1s")
    assert ran(scheduler, job="j") == [at("30s")]


def test_a_newer_trigger_is_listed_and_explained(scheduler, upgrade):
    scheduler.advance("15s")
    listed = str(to_plain([scheduler.triggers(), scheduler.calendars()]))
    assert any(word in listed for word in ("'colour': 'red'", "'fire_twice'", "['high', 'low']"))
    assert scheduler.get_trigger("t").schedule.describe()
    assert scheduler.why("t").outcome == "set_aside"
    assert any("needs a newer release" in finding.message for finding in scheduler.doctor())
    with pytest.raises(InvalidInput, match="needs a newer release"):
        scheduler.upcoming("t")


def test_edits_around_a_newer_trigger_leave_it_whole(scheduler, upgrade):
    scheduler.outage("25s")
    before = stored_trigger(scheduler)
    edit = {"jobs": {"j": {"handler": "note", "retries": 1}}}
    assert [change.key for change in scheduler.plan(edit).changes] == ["j"]
    scheduler.apply(edit)
    scheduler.remove_job("k")
    after = stored_trigger(scheduler)
    assert (after.jobs, after.options, after.schedule) == ("j", before.options, before.schedule)

    upgrade()
    scheduler.advance("1s")
    assert ran(scheduler) == [at("10s"), at("20s")]


def test_a_newer_trigger_can_be_replaced_or_removed(scheduler, upgrade):
    scheduler.outage("25s")
    [change] = scheduler.plan(FILE).changes[:1]
    assert change.differences.keys() & {"colour", "misfire", "tide"}
    assert scheduler.plan({"source": "app"}, prune=True).changes
    scheduler.apply(FILE)
    scheduler.advance("10s")
    assert ran(scheduler, job="j")[-1] > at("25s")
    overwrite(scheduler, triggers, "t", schedule=TIDES, anchored=TIDES)
    scheduler.remove_trigger("t")
    assert scheduler.triggers() == []


def test_a_trigger_may_name_a_newer_calendar(scheduler):
    scheduler.apply({"calendars": FILE["calendars"]})
    overwrite(scheduler, calendars, "off", definition=TIDES)
    rest = {"jobs": FILE["jobs"], "triggers": FILE["triggers"]}
    assert "needs a newer release" in scheduler.plan(rest).changes[-1].notes[0]
    scheduler.apply(rest)
    scheduler.advance("25s")
    overwrite(scheduler, calendars, "off", definition=pack({"dates": ["2031-01-01"]}))
    scheduler.advance("1s")
    assert ran(scheduler, job="j") == [at("10s"), at("20s")]


def test_a_newer_job_can_be_enqueued_and_listed_and_is_not_replaced_in_silence(scheduler, caplog):
    scheduler.apply(FILE)
    overwrite(scheduler, jobs, "j", options=pack({"handler": "note", "colour": "red"}))
    assert scheduler.enqueue("j").record().job == "j"
    assert scheduler.get_job("j").options["colour"] == "red"
    scheduler.add_trigger("u", "j", Every("1h"))
    with scheduler.store.read() as tx:
        assert "colour" in unpack(
            tx.scalar(jobs.select().with_only_columns(jobs.c.options).where(jobs.c.key == "j"))
        )

    [change] = scheduler.apply(FILE).changes
    assert change.differences == {"colour": ("red", None)}
    assert "job 'j' loses what a newer release set: colour" in caplog.text
