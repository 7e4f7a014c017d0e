import pytest

from dispatcher import At, Every, InvalidInput, NotFound
from dispatcher.common.times import parse_duration
from dispatcher.operations import leftover_runs
from tests.support.run_history import at, history, ran, skipped


def test_a_pause_is_one_range_and_is_not_replayed(scheduler):
    scheduler.schedule("note", Every("1m"), misfire="fire_all")
    scheduler.advance("90s")
    scheduler.pause("note", reason="maintenance")
    scheduler.advance("5m")
    scheduler.resume("note")
    scheduler.advance("1m")
    assert ran(scheduler) == [at("1m"), at("7m")]
    assert skipped(scheduler) == [(at("2m"), at("6m"), "paused")]
    assert history(scheduler, state="skipped")[0].detail == "maintenance"


def test_a_pause_while_down_keeps_its_reason_apart_from_the_misfire(scheduler):
    scheduler.schedule("note", Every("1m"))
    scheduler.outage("150s")
    scheduler.pause("note", duration="3m")
    scheduler.outage("6m")
    scheduler.run_due()
    assert skipped(scheduler) == [
        (at("1m"), at("2m"), "misfire"),
        (at("3m"), at("5m"), "paused"),
        (at("6m"), at("7m"), "misfire"),
    ]
    assert ran(scheduler) == [at("8m")]


def test_a_one_off_that_came_due_in_a_pause_fires_on_resuming(scheduler):
    scheduler.schedule("note", At(at("1m")))
    scheduler.pause("note", kind="trigger")
    scheduler.advance("20m")
    assert [(run.state, run.reason) for run in history(scheduler)] == [("waiting", "paused")]
    scheduler.resume("note")
    scheduler.run_due()
    assert ran(scheduler) == [at("1m")]


@pytest.mark.parametrize("selector", ["ops/*", "tag:night"])
def test_a_paused_group_holds_what_is_added_later(scheduler, selector):
    scheduler.pause(selector, duration="150s")
    scheduler.schedule("note", Every("1m"), key="ops/new", tags=["night"])
    scheduler.schedule("note", Every("1m"), key="other")
    scheduler.advance("3m")
    assert ran(scheduler, job="ops/new") == [at("3m")]
    assert len(ran(scheduler, job="other")) == 3


@pytest.mark.parametrize("overlap", ["allow", "wait"])
def test_pausing_a_job_holds_its_enqueued_runs(scheduler, overlap):
    scheduler.add_job("j", "note", overlap=overlap)
    earlier = scheduler.enqueue("j")
    scheduler.pause("j", duration="1h")
    later = scheduler.enqueue("j", after="1m")
    scheduler.advance("59m")
    assert {run.record().reason for run in (earlier, later)} == {"paused"}
    scheduler.advance("1m")
    assert {run.record().state for run in (earlier, later)} == {"succeeded"}


def test_pausing_one_job_of_a_trigger_leaves_the_other(scheduler):
    scheduler.add_job("a", "note")
    scheduler.add_job("b", "note")
    scheduler.add_trigger("t", ["a", "b"], Every("1m"))
    scheduler.pause("a")
    scheduler.advance("2m")
    assert skipped(scheduler, job="a") == [(at("1m"), at("2m"), "paused")]
    assert ran(scheduler, job="b") == [at("1m"), at("2m")]


def test_resuming_says_what_still_holds_and_a_group_leaves_its_keys_paused(scheduler):
    scheduler.schedule("note", Every("1m"), key="ops/a")
    scheduler.pause("ops/*")
    assert {each.selector for each in scheduler.resume("ops/a").remaining} == {"ops/*"}
    scheduler.pause("ops/a")
    assert {each.selector for each in scheduler.resume("ops/*").remaining} == {"ops/a"}
    assert {each.selector for each in scheduler.pauses()} == {"ops/a"}
    with pytest.raises(NotFound, match="did you mean 'ops/a'"):
        scheduler.pause("ops/aa")


def test_removing_a_paused_trigger_does_not_run_what_it_held(scheduler):
    scheduler.schedule("note", At(at("1m")))
    scheduler.pause("note", kind="trigger")
    scheduler.advance("2m")
    scheduler.remove_trigger("note")
    scheduler.advance("10m")
    assert [run.state for run in history(scheduler)] == ["cancelled"]


def test_removing_a_trigger_leaves_the_runs_that_its_jobs_pause_holds(scheduler):
    scheduler.schedule("note", At(at("1m")))
    scheduler.pause("note", kind="job")
    scheduler.advance("2m")
    scheduler.remove_trigger("note")
    scheduler.resume("note")
    scheduler.advance("1m")
    assert [run.state for run in history(scheduler)] == ["succeeded"]


def test_a_long_catch_up_that_makes_no_run_is_still_finished_at_once(scheduler):
    scheduler.schedule("note", Every("1m", start=at("1m")), misfire="fire_all")
    scheduler.pause("note")
    scheduler.clock.set(at("350m"))
    scheduler.run_due()
    assert skipped(scheduler)[-1][1:] == (at("350m"), "paused")


def test_pauses_stack_and_each_is_lifted_by_its_reason(scheduler):
    scheduler.schedule("note", Every("1m"), key="ops/a", tags=["night"])
    scheduler.pause("ops/a", reason="incident")
    scheduler.pause("ops/a", duration="2s")
    scheduler.pause("tag:night", reason="deploy", duration="2s")
    scheduler.advance("1m")
    assert (ran(scheduler), scheduler.get_job("ops/a").pause.reason) == ([], "incident")

    scheduler.pause("ops/a", reason="it's late", duration="1h")
    scheduler.pause("ops/a")
    assert len(scheduler.get_job("ops/a").pauses) == 3
    with pytest.raises(InvalidInput, match=r"has 3 pauses.*'incident'.*--reason"):
        scheduler.resume("ops/a")
    with pytest.raises(NotFound, match="use 'incident'"):
        scheduler.resume("ops/a", reason="incidnet")
    assert len(scheduler.resume("ops/a", all=True, dry_run=True).lifted) == 6
    told = scheduler.why(scheduler.enqueue("ops/a"))
    assert "3 pauses" in told.lines[0] + told.lines[1]
    assert "resume ops/a --reason incident`" in told.advice and "--reason ''`" in told.advice

    resumed = scheduler.resume("ops/a", reason="")
    assert {each.reason for each in resumed.lifted} == {None}
    assert {each.reason for each in resumed.remaining} == {"incident", "it's late"}
    assert scheduler.resume("tag:night").lifted == []
    assert scheduler.resume("ops/a", all=True).remaining == scheduler.pauses() == []


def test_pausing_again_can_only_lengthen_a_pause(scheduler):
    scheduler.add_job("j", "note")
    ends = [scheduler.pause("j", duration=each)[0].until for each in ("1h", "2s", "2h", None, "1m")]
    assert ends == [at("1h"), at("1h"), at("2h"), None, None]
    assert [each.until for each in scheduler.pauses()] == [None]


@pytest.mark.parametrize("everything", ["*", "*/*"])
def test_everything_can_be_paused(scheduler, everything, monkeypatch):
    monkeypatch.setattr("dispatcher.scheduler.controls.PART", 2)
    scheduler.schedule("note", Every("1m"), key="ops/a")
    scheduler.add_job("bare", "note")
    assert [each.matches for each in scheduler.pause(everything, dry_run=True)] == [2, 1]
    assert scheduler.pauses() == []
    heard = []
    scheduler.listen(heard.append, "job.paused", match="ops/*")
    scheduler.pause(everything)
    scheduler.enqueue_many("bare", [{}] * 5)
    scheduler.advance("2m")
    assert (ran(scheduler), len(heard)) == ([], 1)
    assert {each.selector for each in scheduler.resume("ops/*").remaining} == {"*"}
    scheduler.resume("*")
    scheduler.run_due()
    assert len(ran(scheduler, job="*")) == 5
    with pytest.raises(InvalidInput, match="would select everything"):
        scheduler.remove_job(everything)


@pytest.mark.parametrize(
    ("typed", "near"),
    [("Ops/*", "ops/*"), ("tag:nigth", "tag:night"), ("night/*", "tag:night"), ("x/*", None)],
)
def test_a_pause_that_matches_nothing_says_so(scheduler, typed, near):
    scheduler.add_job("ops/a", "note", tags=["night"])
    hint = f"; did you mean {near!r}?" if near else ""
    assert scheduler.pause(typed)[0].warning == f"{typed!r} matches nothing now{hint}"
    assert [each.warning for each in scheduler.pause("ops/*")] == [None, None]


def test_the_first_fire_of_a_trigger_that_is_defined_as_paused_comes_on_resume(scheduler):
    scheduler.add_job("j", "note")
    scheduler.add_trigger("t", "j", every="1h", start="now", paused=True)
    began = scheduler.now
    scheduler.clock.advance(parse_duration("90m"))
    scheduler.advance("1h")
    assert not scheduler.runs(state="succeeded")
    scheduler.resume("t")
    scheduler.run_due()
    assert [run.scheduled_for for run in scheduler.runs(state="succeeded")] == [began]


def test_lifting_a_defined_pause_wakes_its_runs_in_batches(scheduler, monkeypatch):
    monkeypatch.setattr(leftover_runs, "BATCH", 2)

    def file(**options):
        once = {"job": "j", "at": "2030-01-01T00:01Z", **options}
        return {"jobs": {"j": {"handler": "note"}}, "triggers": dict.fromkeys("abcde", once)}

    scheduler.apply(file(paused=True))
    scheduler.advance("2m")
    assert not scheduler.runs(state="succeeded")
    scheduler.apply(file())
    scheduler.run_due()
    assert len(scheduler.runs(state="succeeded")) == 5
