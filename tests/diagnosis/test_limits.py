"""`why` and `doctor` say which lane, limit, hold or batch keeps a run waiting."""

import pytest

from dispatcher import Every, RunRequest
from dispatcher.common.values import pack
from dispatcher.diagnosis import store_findings
from dispatcher.protocol.messages import RunProgress
from dispatcher.store.named_options import limits
from tests.diagnosis.handlers import for_tenant
from tests.diagnosis.support import check, one_worker, troubles


def test_a_run_waits_for_a_place_or_a_turn_in_its_own_lane(scheduler):
    scheduler.add_job("j", "diagnosis.hang", per="tenant", overlap="wait", lease="1h")
    scheduler.add_job("k", for_tenant, per="tenant", rate_limit="1/h")
    _, holder, waiting = scheduler.enqueue_many("j", [{"tenant": each} for each in "abb"])
    _, spaced = scheduler.enqueue_many("k", [{"tenant": "a"}] * 2)
    scheduler.advance("11m")
    check(scheduler.why(waiting), "blocked", "1 run at a time in lane 'b'", f"run {holder.id}")
    check(scheduler.why(spaced), "rate_limited", "1/h in lane 'a'")
    [(_, message)] = troubles(scheduler, "blocking")
    assert f"{holder.id} of lane 'b' of job 'j'" in message


@pytest.mark.parametrize(
    ("action", "after", "phrase"),
    [("return", "1h", "is delayed until"), ("fail", None, "attempt 2 is due at")],
)
def test_an_ordered_run_names_what_the_first_of_its_lane_waits_for(
    scheduler, action, after, phrase
):
    scheduler.add_job("j", for_tenant, per="tenant", ordered=True, retries=1)
    first = scheduler.enqueue("j", {"tenant": "a", "action": action}, after=after)
    *_, last = scheduler.enqueue_many("j", [{"tenant": each} for each in "aba"])
    scheduler.run_due()
    check(scheduler.why(last), "ordered", "lane 'a'", "behind 2 earlier runs", first.id, phrase)
    assert troubles(scheduler, "lanes") == []


@pytest.mark.parametrize("action", ["retry", "cancel"])
def test_a_failure_that_holds_its_lane_is_named_until_the_advice_is_taken(scheduler, action):
    scheduler.add_job("j", for_tenant, per="tenant", ordered=True)
    failed, behind = scheduler.enqueue_many(
        "j", [{"tenant": "a", "action": "fail"}, {"tenant": "a"}]
    )
    scheduler.advance("1m")
    scheduler.enqueue("j", {"tenant": "b"}).result()
    advice = f"`dispatcher {action} {failed.id}`"
    check(scheduler.why(behind), "lane_held", "lane 'a' of job 'j'", advice)
    check(scheduler.why(failed), "failed", "broken", "holds lane 'a'", advice)
    check(scheduler.why("j"), "succeeded", "hold 1 lane of this job", failed.id)
    [(level, message)] = troubles(scheduler, "lanes")
    assert level == "problem" and failed.id in message and "lane 'a' of job 'j'" in message
    getattr(scheduler, action)(failed)
    scheduler.run_due()
    check(scheduler.why(behind), "succeeded")
    assert "holds" not in str(scheduler.why(failed))
    assert troubles(scheduler, "lanes") == []


def test_a_shared_limit_says_who_has_its_places(scheduler):
    scheduler.add_limit("api", max_concurrent=1)
    scheduler.add_job("slow", "diagnosis.hang", limit="api", lease="1h")
    scheduler.add_job("j", for_tenant, limit="api")
    holder = scheduler.enqueue("slow")
    scheduler.advance("11m")
    assert troubles(scheduler, "blocking") == []
    *_, run = scheduler.enqueue_many("j", [{}] * 3)
    scheduler.run_due()
    phrases = "'api' allows 1 run", "by 'slow'", holder.id, "3 runs waiting"
    check(scheduler.why(run), "shared_limit", *phrases)
    assert holder.id in troubles(scheduler, "blocking")[0][1]
    scheduler.add_limit("api", max_concurrent=5, rate_limit="1/h")
    scheduler.run_due()
    check(scheduler.why(run), "shared_limit", "'api', of 1/h")


@pytest.mark.parametrize("limit", [{"max_concurrent": 2}, {"rate_limit": "1/s"}])
def test_a_queue_with_no_worker_is_blamed_for_the_places_that_it_keeps(db_url, limit):
    cluster = one_worker(db_url)
    api = cluster.api
    api.add_limit("api", **limit)
    api.add_job("j", "any", limit="api")
    api.add_job("render", "any", limit="api", queue="gpu")
    api.enqueue_many("render", [{}] * 2)
    cluster.pass_seconds(4)
    run = api.enqueue("j")
    cluster.pass_seconds(3)
    told = check(api.why(run), "no_worker", "'api'", "2 runs in queue 'gpu'", "--queue gpu")
    found = [each for each in store_findings(api.store) if each.check == "limits"]
    assert [(each.level, each.message) for each in found] == [("problem", told.lines[-1])]
    api.pause("render")
    cluster.pass_seconds(8)
    check(api.why(run), "queued")


def test_a_running_run_shows_its_progress(sqlite_url):
    cluster = one_worker(sqlite_url)
    [run] = cluster.enqueue_and_start()
    cluster.worker["progress"] = [RunProgress(run.id, 1, 30, 200, "resizing")]
    cluster.pass_seconds(2)
    check(cluster.api.why(run), "running", "30 of 200 (15%), resizing")


def test_a_fire_that_was_skipped_during_a_hold_says_so(scheduler):
    scheduler.add_job("j", for_tenant)
    scheduler.add_trigger("t", "j", Every("10m"))
    scheduler.enqueue("j", {"action": "hold"})
    scheduler.advance("2h")
    check(scheduler.why("t", "00:20"), "misfired", "Retry(hold=True)")


def test_a_shared_limit_from_a_newer_release_holds_its_runs(scheduler):
    scheduler.add_limit("api", max_concurrent=1)
    scheduler.add_job("j", for_tenant, limit="api")
    with scheduler.store.write() as tx:
        limits.put(tx, [("api", pack({"max_concurrent": 2, "burst": 5}), None)])
    run = scheduler.enqueue("j")
    scheduler.run_due()
    check(scheduler.why(run), "too_new", "'api'", "'burst'")
    assert "'burst'" in troubles(scheduler, "limits")[0][1]


@pytest.mark.parametrize(
    ("options", "what"),
    [
        ({}, "job 'j'"),
        ({"per": "tenant", "rate_limit": "9/s"}, "lane 'a' of job 'j'"),
        ({"limit": "api"}, "the shared limit 'api'"),
    ],
)
def test_a_hold_says_what_it_holds_and_until_when(scheduler, options, what):
    scheduler.add_limit("api", max_concurrent=9)
    scheduler.add_job("j", for_tenant, **options)
    scheduler.enqueue("j", {"tenant": "a", "action": "hold"})
    scheduler.run_due()
    run = scheduler.enqueue("j", {"tenant": "a"})
    for step in ("0s", "10m"):
        check(scheduler.why(run), "held", f"holds back {what} until", "01:00 UTC")
        scheduler.advance(step)
    check(scheduler.why(run), "held", "(in 50m)")
    [(level, message)] = troubles(scheduler, "lanes")
    assert level == "warning" and what in message
    scheduler.advance("46m")
    assert troubles(scheduler, "lanes") == []


def test_a_batch_and_its_then_say_how_many_members_are_left(scheduler):
    scheduler.add_job("j", for_tenant)
    scheduler.add_job("k", for_tenant, retries=1, backoff="1h")
    good, bad = RunRequest({}, job="j"), RunRequest({"action": "fail"}, job="j")
    batch = scheduler.enqueue_batch([good, bad, RunRequest({"action": "fail"}, job="k")], then=good)
    scheduler.run_due()
    *_, slow = batch.runs()
    left = "1 of 3 members left (1 succeeded, 1 failed)"
    check(scheduler.why(batch.then), "batch", f"to follow batch {batch.id}", left, slow.id)
    check(scheduler.why(batch.id), "batch", left, batch.then.id)
    check(scheduler.why(slow), "retry_wait", f"in batch {batch.id}")
    scheduler.advance("2h")
    check(scheduler.why(batch), "batch_ended", "2 succeeded, 1 failed", "--state failed")
    check(scheduler.why(scheduler.enqueue_batch([])), "batch_ended", "0 members")
