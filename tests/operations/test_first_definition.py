"""A trigger can be defined paused, and can fire when it is first defined."""

import pytest

from dispatcher import CalendarInterval, Cron, Every, InvalidInput, RRule
from tests.operations.test_apply import file
from tests.support.run_history import at, ran


def test_a_deploy_undoes_no_resume(scheduler):
    scheduler.apply(file(every="1h", paused=True))
    scheduler.advance("90m")
    assert scheduler.get_trigger("t").pause.reason == "defined as paused"
    scheduler.resume("t")
    scheduler.apply(file(every="1h", paused=True, data={"edited": True}))
    scheduler.advance("1h")
    assert ran(scheduler) == [at("2h")]


def test_a_change_of_the_option_lifts_or_makes_its_own_pause_alone(scheduler):
    scheduler.apply(file(every="1h"))
    scheduler.apply(file(every="1h", paused=True))
    assert scheduler.get_trigger("t").state == "paused"
    scheduler.apply(file(every="1h"))
    assert scheduler.get_trigger("t").state == "active"
    scheduler.pause("t", reason="incident")
    scheduler.apply(file(every="1h", paused=True))
    scheduler.apply(file(every="1h"))
    assert scheduler.get_trigger("t").pause.reason == "incident"


@pytest.mark.parametrize(
    ("timing", "later"),
    [
        ({"every": "1h"}, ["70m", "130m"]),
        ({"cron": "0 * * * *"}, ["1h", "2h"]),
        ({"cron": "0 * * * *", "count": 2}, ["1h"]),
        ({"cron": "0 * * * *", "count": 1}, []),
        ({"rrule": "FREQ=HOURLY;BYMINUTE=30"}, ["30m", "90m"]),
    ],
)
def test_start_now_fires_once_and_then_on_schedule(scheduler, timing, later):
    scheduler.advance("10m")
    [_, planned] = scheduler.plan(file(start="now", **timing)).changes
    assert planned.fires_after[0] == at("10m")
    scheduler.apply(file(start="now", **timing))
    scheduler.advance("1m")
    assert not scheduler.apply(file(start=" Now", **timing)).changes
    scheduler.advance("2h")
    assert ran(scheduler) == list(map(at, ["10m", *later]))


def test_each_class_of_schedule_takes_start_now(scheduler):
    scheduler.advance("10m")
    kinds = {Every: "1d", Cron: "0 9 * * *", CalendarInterval: "1 day", RRule: "FREQ=DAILY"}
    for kind, text in kinds.items():
        scheduler.schedule("note", kind(text, start="now"), key=kind.kind)
    scheduler.advance("1h")
    assert ran(scheduler) == [at("10m")] * 4


def test_an_edit_does_not_repeat_the_first_fire(scheduler):
    scheduler.advance("10m")
    scheduler.schedule("note", Cron("0 * * * *"), key="t", start="now")
    scheduler.advance("1m")
    scheduler.schedule("note", Cron("30 * * * *"), key="t", start="now")
    scheduler.advance("1h")
    assert ran(scheduler) == [at("10m"), at("30m")]


def test_pauses_and_calendars_apply_to_the_first_fire(scheduler):
    scheduler.advance("10m")
    scheduler.add_calendar("closed", dates=["2030-01-01"])
    scheduler.pause("*", kind="trigger")
    scheduler.apply(file(cron="0 9 * * *", start="now"))
    scheduler.add_trigger("u", "j", cron="0 9 * * *", start="now", calendars="closed")
    scheduler.advance("1m")
    assert ran(scheduler) == []
    assert sorted(run.reason for run in scheduler.runs(state="skipped")) == ["calendar", "paused"]


def test_start_now_is_refused_beside_another_first_fire(scheduler):
    with pytest.raises(InvalidInput, match="both give the first fire"):
        scheduler.apply(file(at="2030-02-01T00:00Z", start="now"))
