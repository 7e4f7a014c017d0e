"""`renamed_from` makes the old key an alias of the same job."""

import tomllib

import psycopg
import pytest

from dispatcher import Every, InvalidInput, NotFound, Scheduler
from dispatcher.operations import leftover_runs
from dispatcher.operations.apply import write_renames
from dispatcher.store import jobs, lanes
from dispatcher.testing import ManualScheduler
from tests.support.run_history import at, history, ran


def file(key, **options):
    return {"source": "app", "jobs": {key: {"handler": "note", **options}}}


def keys(scheduler):
    return [job.key for job in scheduler.jobs()]


def test_runs_state_and_pauses_follow_a_rename_and_its_rollback(scheduler):
    counting = {"handler": "keep_count", "persist_state": True}
    old, new = file("old", **counting), file("ops/new", renamed_from="old", **counting)
    scheduler.apply(old)
    scheduler.enqueue("old").result()
    for turn, (wanted, key) in enumerate([(new, "ops/new"), (old, "old"), (new, "ops/new")]):
        [earlier] = keys(scheduler)
        waiting = scheduler.enqueue(earlier, after="1h")
        scheduler.pause(earlier, reason="incident")
        [change] = scheduler.apply(wanted, prune=True).changes
        assert change.differences["key"] == (earlier, key)
        assert not scheduler.apply(wanted, prune=True).changes
        assert keys(scheduler) == [key]
        assert scheduler.get_job(key).pause.reason == "incident"
        scheduler.resume(key)
        scheduler.advance("1h")
        assert waiting.result() == 2 + 3 * turn
        assert scheduler.enqueue("old").result() == 3 + 3 * turn
        assert scheduler.enqueue("ops/new").result() == 4 + 3 * turn
        assert {run.job for run in history(scheduler)} == {key}


def test_keys_and_order_hold_across_both_names(scheduler):
    scheduler.apply(file("old", ordered=True, unique_for="1d"))
    done = scheduler.enqueue("old", key="done")
    done.result()
    later = scheduler.enqueue("old", key="later", after="1h")
    scheduler.apply(file("new", ordered=True, unique_for="1d", renamed_from="old"))
    assert scheduler.enqueue("new", key="done").id == done.id
    assert scheduler.enqueue("new", key="later").id == later.id
    behind = scheduler.enqueue("new", key="behind")
    scheduler.run_due()
    assert scheduler.get_run(behind.id).state == "waiting"
    assert scheduler.get_job("old").key == scheduler.get_run(key="later", job="old").job == "new"
    assert len(scheduler.runs(job="old")) == 3
    assert scheduler.cancel(key="later", job="old") == "cancelled"
    assert behind.result() == {}


def test_what_names_the_old_key_goes_on_working(scheduler):
    scheduler.apply(file("old"))
    theirs = {
        "source": "other",
        "jobs": {"first": {"handler": "note", "on_success": "old"}},
        "triggers": {"t": {"job": "old", "every": "1h"}},
        "feeds": {"orders": {"job": "old"}},
    }
    scheduler.apply(theirs)
    scheduler.advance("30m")
    assert scheduler.apply(file("new", renamed_from="old")).unpruned == []
    assert not scheduler.apply(theirs).changes
    scheduler.enqueue("first")
    scheduler.advance("30m")
    assert ran(scheduler, job="new") == [at("30m"), at("1h")]
    scheduler.remove_feed("orders")
    with pytest.raises(InvalidInput, match="job 'first' uses it"):
        scheduler.remove_job("new")
    with pytest.raises(InvalidInput, match="form a loop"):
        scheduler.apply(file("new", renamed_from="old", on_success="first"))


def test_a_trigger_that_is_named_after_its_job_keeps_its_times_and_its_pause(scheduler):
    scheduler.schedule("note", Every("1h"), key="old")
    scheduler.pause("old", kind="trigger")
    scheduler.advance("90m")
    scheduler.schedule("note", Every("1h"), key="new", renamed_from="old")
    assert [(each.key, each.state) for each in scheduler.triggers()] == [("new", "paused")]
    scheduler.resume("new")
    scheduler.advance("1h")
    assert ran(scheduler) == [at("2h")]


def test_leaving_a_paused_group_starts_nothing(scheduler):
    scheduler.apply(file("ops/old"))
    scheduler.pause("ops/*", reason="incident")
    scheduler.apply(file("mail/new", renamed_from="ops/old"))
    assert scheduler.get_job("mail/new").pause.reason == "incident"


def test_two_jobs_that_one_trigger_has_fired_become_one(scheduler):
    scheduler.apply({"jobs": {"old": {"handler": "note"}, "new": {"handler": "note"}}})
    scheduler.add_trigger("t", ["old", "new"], every="1h")
    scheduler.advance("1h")
    waiting = scheduler.enqueue("old", after="1m")
    scheduler.apply(file("new", renamed_from="old"))
    scheduler.advance("1h")
    assert keys(scheduler) == ["new"]
    assert scheduler.get_run(waiting.id).job == "new"
    assert ran(scheduler, trigger="t") == [at("1h"), at("1h"), at("2h")]


def test_a_run_whose_instant_the_other_job_has_run_stays_on_record(scheduler):
    scheduler.apply({"jobs": {"old": {"handler": "missing"}, "new": {"handler": "note"}}})
    scheduler.add_trigger("t", ["old", "new"], at=at("1m"))
    scheduler.clock.set(at("1m"))
    scheduler.run_due()
    [unfinished] = scheduler.runs(job="old")
    assert unfinished.finished_at is None
    scheduler.apply(file("new", renamed_from="old"))
    scheduler.cancel(unfinished.id)
    scheduler.advance("1h")
    assert scheduler.get_run(unfinished.id).finished_at is not None
    assert len(scheduler.runs(job="new")) == 2


def test_a_long_history_moves_in_batches(scheduler, monkeypatch):
    monkeypatch.setattr(write_renames, "HISTORY_AT_ONCE", 1)
    monkeypatch.setattr(leftover_runs, "BATCH", 2)
    scheduler.apply(file("old"))
    scheduler.enqueue_many("old", [{}] * 6)
    scheduler.run_due()
    scheduler.apply(file("new", renamed_from="old"))
    assert len(ran(scheduler, job="new")) == 6


def test_dropping_the_option_frees_the_old_key(scheduler):
    scheduler.apply(file("old"))
    scheduler.apply(file("new", renamed_from="old"))
    scheduler.apply(file("new"))
    with pytest.raises(NotFound):
        scheduler.enqueue("old")
    scheduler.add_job("old", "fail")
    assert keys(scheduler) == ["new", "old"]


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ({"a": "a"}, "its earlier one"),
        ({"a": "b", "b": None}, "is defined too"),
        ({"a": "c", "b": "c"}, "only one can have its runs"),
        ({"a": "theirs"}, "belongs to the source 'other'"),
    ],
)
def test_a_rename_that_is_unclear_or_takes_anothers_job_is_refused(jobs, message):
    with ManualScheduler() as scheduler:
        scheduler.apply(file("theirs") | {"source": "other"})
        wanted = {key: {"handler": "note", "renamed_from": old} for key, old in jobs.items()}
        with pytest.raises(InvalidInput, match=message):
            scheduler.apply({"source": "app", "jobs": wanted})
        assert keys(scheduler) == ["theirs"]


@pytest.mark.parametrize("is_rollback", [False, True])
def test_a_call_that_commits_after_the_rename_still_takes_its_turn(postgres_url, is_rollback):
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as connection:
        scheduler.apply(file("old", ordered=True, renamed_from="new" if is_rollback else None))
        first = scheduler.enqueue("old", after="1h")
        late = scheduler.enqueue("old", connection=connection)
        scheduler.apply(file("new", ordered=True, renamed_from=None if is_rollback else "old"))
        connection.commit()
        scheduler.run_due()
        assert scheduler.get_run(late.id).state == "waiting"
        scheduler.advance("1h")
        assert (first.result(), late.result()) == ({}, {})
        assert {run.job for run in history(scheduler)} == {"new"}


def test_renaming_back_and_forth_while_it_runs_loses_no_run_and_no_state(db_url):
    counting = {"handler": "keep_count", "persist_state": True}
    files = [file("new", renamed_from="old", **counting), file("old", **counting)]
    with Scheduler(db_url, "embedded") as scheduler:
        scheduler.apply(files[1])
        scheduler.start()
        runs = scheduler.enqueue_many("old", [{}] * 30)
        for turn in range(10):
            runs[3 * turn].result(timeout=60)
            scheduler.apply(files[turn % 2], prune=True)
            runs.append(scheduler.enqueue("new"))
        assert sorted(run.result(timeout=60) for run in runs) == list(range(1, 41))


def test_a_wakeup_that_is_left_under_the_old_key_reaches_the_new(scheduler):
    scheduler.apply(file("old", overlap="wait"))
    run = scheduler.enqueue("old")
    scheduler.apply(file("new", overlap="wait", renamed_from="old"))
    with scheduler.store.write() as tx:
        lanes.take(tx, [("new", "")])
        lanes.add(tx, [lanes.Note("old", "", tx.now)])
    scheduler.run_due()
    assert scheduler.get_run(run.id).state == "succeeded"


def scheduled(key, **options):
    return file(key, **options) | {"triggers": {key: {"job": key, "cron": "0 * * * *"}}}


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_a_renamed_trigger_keeps_its_history(scheduler, monkeypatch, is_interrupted):
    monkeypatch.setattr(write_renames, "HISTORY_AT_ONCE", 1)
    monkeypatch.setattr(leftover_runs, "BATCH", 2)
    if is_interrupted:
        monkeypatch.setattr(leftover_runs, "finish", lambda store: None)
    scheduler.apply(scheduled("old"))
    scheduler.advance("3h")
    scheduler.backfill("old", at("0s"), at("0s"))
    hours = [at(f"{hour}h") for hour in range(4)]
    for key, former in (("new", "old"), ("old", None), ("new", "old")):
        scheduler.apply(scheduled(key, renamed_from=former))
        assert scheduler.backfill_instants(key, hours[0], hours[-1], missing=True) == []
    scheduler.advance("10m")
    assert sorted(ran(scheduler, trigger="new")) == hours
    told = scheduler.why("new", hours[1])
    assert scheduler.get_run(told.run_id).scheduled_for == hours[1]


def test_a_new_trigger_with_the_old_key_keeps_its_own_runs(scheduler, monkeypatch):
    monkeypatch.setattr(write_renames, "HISTORY_AT_ONCE", 0)
    monkeypatch.setattr(leftover_runs, "finish", lambda store: None)
    scheduler.apply(scheduled("old"))
    scheduler.advance("1h")
    scheduler.apply(scheduled("new", renamed_from="old"))
    scheduler.add_job("other", "note")
    scheduler.add_trigger("old", "other", at=at("70m"))
    scheduler.advance("30m")
    assert ran(scheduler, trigger="old") == [at("70m")]
    assert ran(scheduler, trigger="new") == [at("1h")]


def chaining_to(key):
    return {"source": "other", "jobs": {"first": {"handler": "note", "on_success": key}}}


def test_an_alias_that_a_chain_uses_cannot_be_dropped(scheduler):
    scheduler.apply(file("old"))
    scheduler.apply(chaining_to("old"))
    scheduler.apply(file("new", renamed_from="old"))
    for call in (scheduler.plan, scheduler.apply):
        with pytest.raises(InvalidInput, match="job 'first' still chains to that name"):
            call(file("new"))
    scheduler.apply(chaining_to("new"))
    scheduler.apply(file("new"))
    scheduler.enqueue("first")
    scheduler.run_due()
    assert len(ran(scheduler, job="new")) == 1


def test_an_export_does_not_depend_on_the_alias_of_a_rollback(scheduler):
    for wanted in (file("old"), file("new", renamed_from="old"), chaining_to("new"), file("old")):
        scheduler.apply(wanted)
    exported = tomllib.loads(scheduler.export())
    assert not scheduler.plan(exported).changes
    with ManualScheduler() as second:
        second.apply(exported)
        assert keys(second) == ["first", "old"]


def test_a_chain_to_a_missing_job_leaves_a_record(scheduler):
    scheduler.apply(file("old"))
    scheduler.apply(chaining_to("old"))
    with scheduler.store.write() as tx:
        jobs.delete(tx, ["old"])
    first = scheduler.enqueue("first")
    scheduler.run_due()
    [record] = scheduler.runs(parent=first.id)
    assert (record.job, record.origin, record.state) == ("old", "chain", "failed")
    assert "there is no job 'old'" in record.error


def test_plan_says_who_renamed_a_job_by_hand(scheduler):
    scheduler.apply(file("old"))
    scheduler.add_job("new", "note", renamed_from="old")
    [change] = scheduler.plan(file("old")).changes
    assert [edit.who for edit in change.outside] == [scheduler.changes("new")[0].who]
