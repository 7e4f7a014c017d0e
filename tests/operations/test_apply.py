"""Applying definitions changes only what differs."""

from datetime import timedelta

import pytest

from dispatcher import At, Cron, Every, InvalidInput, NotFound, Scheduler
from tests.support.run_history import at, history, ran, skipped


def file(source="app", **trigger):
    return {
        "source": source,
        "jobs": {"j": {"handler": "note"}},
        "triggers": {"t": {"job": "j", **trigger}},
    }


def actions(applied):
    return [(change.kind, change.key, change.action) for change in applied.changes]


def test_applying_daily_keeps_a_weekly_interval(scheduler):
    for _ in range(8):
        applied = scheduler.apply(file(every="7d"))
        scheduler.advance("1d")
    assert (applied.changes, applied.unchanged) == ([], 2)
    assert ran(scheduler) == [at("7d")]


@pytest.mark.parametrize("edit", [{}, {"cron": "0 6 * * WED"}, {"data": {"a": 1}}])
def test_applying_or_editing_never_fires_again(scheduler, edit):
    scheduler.apply(file(cron="0 0 * * WED"))
    scheduler.advance("1d 12h")
    scheduler.apply(file(**{"cron": "0 0 * * WED", **edit}))
    scheduler.advance("6d")
    assert ran(scheduler) == [at("1d")]


@pytest.mark.parametrize("edit", [{}, {"cron": "0 5 1 6 *", "data": {"new": True}}])
def test_an_overdue_fire_survives_a_deploy_under_its_old_definition(scheduler, edit):
    scheduler.apply(file(cron="0 1 * * *"))
    scheduler.outage("2h")
    scheduler.apply(file(**{"cron": "0 1 * * *", **edit}))
    scheduler.run_due()
    assert [(run.scheduled_for, run.result) for run in history(scheduler)] == [(at("1h"), {})]


def test_a_paused_trigger_stays_paused(scheduler):
    scheduler.apply(file(every="1h"))
    scheduler.pause("t")
    scheduler.apply(file(every="1h"))
    scheduler.apply(file(every="2h"))
    scheduler.advance("4h")
    assert scheduler.get_trigger("t").state == "paused"
    assert ran(scheduler) == []


def test_a_past_one_off_fires_once_however_often_it_is_applied(scheduler):
    for data in ({}, {}, {"edited": True}):
        scheduler.apply(file(at="2020-05-05T00:00:00Z", data=data))
        scheduler.advance("1m")
    assert len(ran(scheduler)) == 1
    assert scheduler.get_trigger("t").state == "finished"


def test_a_new_trigger_with_a_past_start_invents_no_fire(scheduler):
    scheduler.apply(file(every="1h", start="2029-12-01T00:30:00Z"))
    scheduler.advance("1h")
    assert [run.scheduled_for for run in history(scheduler)] == [at("30m")]


def test_moving_the_end_keeps_the_grid(scheduler):
    scheduler.apply(file(every="1h"))
    scheduler.advance("90m")
    scheduler.apply(file(every="1h", end=at("3h")))
    scheduler.advance("5h")
    assert ran(scheduler) == [at("1h"), at("2h"), at("3h")]


def test_prune_removes_only_what_that_file_made(scheduler):
    scheduler.apply(file(every="1h"))
    scheduler.apply({"source": "other", "jobs": {"theirs": {"handler": "note"}}})
    scheduler.add_job("by-hand", "note")
    smaller = {"source": "app", "jobs": {"j": {"handler": "note"}}}
    assert actions(scheduler.apply(smaller)) == []
    assert actions(scheduler.apply(smaller, prune=True)) == [("trigger", "t", "removed")]
    assert [job.key for job in scheduler.jobs()] == ["by-hand", "j", "theirs"]


def test_nothing_is_half_applied(scheduler):
    broken = file(every="1h")
    broken["triggers"]["u"] = {"job": "jj", "every": "1h"}
    with pytest.raises(NotFound, match=r"'jj', which does not exist; did you mean 'j'"):
        scheduler.apply(broken)
    assert scheduler.jobs() == scheduler.triggers() == scheduler.changes() == []


def test_plan_shows_fires_before_and_after_and_changes_nothing(scheduler):
    scheduler.apply(file(cron="0 1 * * *"))
    [change] = scheduler.plan(file(cron="0 2 * * *")).changes
    assert change.differences == {"cron": ("0 1 * * *", "0 2 * * *")}
    assert (change.fires_before[0], change.fires_after[0]) == (at("1h"), at("2h"))
    assert scheduler.upcoming("t", 1) == [at("1h")]


def test_a_trigger_that_can_never_fire_is_refused(scheduler):
    with pytest.raises(InvalidInput, match="never"):
        scheduler.schedule("note", Cron("0 0 0 30 2 ?"))
    assert scheduler.jobs() == []


def test_a_trigger_makes_a_run_for_each_job_with_merged_data(scheduler):
    scheduler.add_job("a", "note", data={"job": "a", "shared": "job"})
    scheduler.add_job("b", "note")
    scheduler.add_trigger("t", ["a", "b"], At(at("1s")), data={"shared": "trigger"})
    scheduler.advance("1s")
    assert {run.job: run.result for run in history(scheduler)} == {
        "a": {"job": "a", "shared": "trigger"},
        "b": {"shared": "trigger"},
    }


def test_removing_a_job_takes_its_triggers_and_cancels_its_runs(scheduler):
    scheduler.add_job("a", "note")
    scheduler.add_job("b", "note")
    scheduler.add_trigger("own", "a", Every("1h"))
    scheduler.add_trigger("shared", ["a", "b"], Every("1h"))
    delayed = scheduler.enqueue("a", after="1d")
    scheduler.remove_job("a", cancel_runs=True)
    assert [(each.key, each.jobs) for each in scheduler.triggers()] == [("shared", ["b"])]
    assert (delayed.record().state, delayed.record().reason) == ("cancelled", "job_removed")


def test_jobs_outlive_their_triggers_and_are_selected_by_group_or_tag(scheduler):
    scheduler.schedule("note", Every("1h"), key="ops/a", tags=["night"])
    scheduler.schedule("note", Every("1h"), key="ops/b")
    scheduler.schedule("note", Every("1h"), key="default/c", tags="night")
    assert [job.key for job in scheduler.jobs("tag:night")] == ["c", "ops/a"]
    assert [each.key for each in scheduler.triggers("tag:night")] == ["c", "ops/a"]
    assert [each.key for each in scheduler.triggers("default/*")] == ["c"]
    scheduler.remove_trigger("ops/*")
    assert [each.key for each in scheduler.triggers()] == ["c"]
    assert [job.key for job in scheduler.jobs("ops/*")] == ["ops/a", "ops/b"]


def test_a_calendar_records_what_it_leaves_out_and_moves_its_triggers_when_changed(scheduler):
    scheduler.add_calendar("off", dates=["2030-01-02", "2030-01-03"])
    scheduler.schedule("note", Cron("0 9 * * *"), calendars=["off"])
    scheduler.advance("3d")
    assert skipped(scheduler) == [(at("1d 9h"), at("2d 9h"), "calendar")]
    scheduler.add_calendar("off", dates=["2030-01-04"])
    assert scheduler.get_trigger("note").next_fire_at == at("4d 9h")
    scheduler.advance("2d")
    assert ran(scheduler) == [at("9h"), at("4d 9h")]
    with pytest.raises(InvalidInput, match="cannot remove the calendar 'off': trigger 'note'"):
        scheduler.remove_calendar("off")


def test_a_fire_moves_to_the_day_before(scheduler):
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    scheduler.schedule("note", Cron("0 9 6 * *"), calendars="weekend", on_excluded="previous")
    scheduler.advance("7d")
    assert ran(scheduler) == [at("3d 9h")]
    assert skipped(scheduler) == [(at("5d 9h"), at("5d 9h"), "calendar")]


def test_upcoming_can_look_back(scheduler):
    scheduler.schedule("note", Cron("0 9 * * *", timezone="Asia/Tokyo"))
    fires = scheduler.upcoming("note", 2, after=at("") - timedelta(days=2))
    assert [fire.isoformat() for fire in fires] == [
        "2029-12-31T09:00:00+09:00",
        "2030-01-01T09:00:00+09:00",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retires": 3}, "unknown option 'retires'; did you mean 'retries'"),
        ({"overlap": "block"}, "overlap is 'block'; it should be 'allow', 'wait', 'skip' or"),
        ({"persist_state": True, "overlap": "allow"}, "persist_state needs one run at a time"),
        ({"max_concurrent": 2}, "max_concurrent = 2 needs a policy"),
        ({"on_success": "nobody"}, "names the job 'nobody', which does not exist"),
        ({"on_failure": "j"}, "form a loop, 'j' -> 'j'"),
        ({"timeout": 30}, "timeout 30 is not a duration"),
        ({"rate_limit": "fast"}, "rate_limit 'fast' is not a rate"),
        ({"queue": "a b"}, "queue 'a b' is not a usable name"),
        ({"data": {"ids": {1: 2}}}, r"data\['ids'\] has the key 1"),
        ({"data": {"big": "x" * 2**20}}, "over the limit of 1 MiB"),
    ],
)
def test_a_bad_job_is_refused_in_one_line(sqlite_url, options, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        Scheduler(sqlite_url).add_job("j", "note", **options)
    assert "\n" not in str(refusal.value)


def test_a_loop_through_stored_jobs_is_refused(scheduler):
    scheduler.add_job("a", "note")
    scheduler.add_job("b", "note", on_success="a")
    with pytest.raises(InvalidInput, match="form a loop"):
        scheduler.add_job("a", "note", on_failure="b")
    with pytest.raises(InvalidInput, match="job 'b' uses it"):
        scheduler.remove_job("a")
