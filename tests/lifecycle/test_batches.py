"""Batches: whole from their one transaction, with a `then` that runs once and never early."""

import asyncio
import re
from decimal import Decimal
from itertools import repeat

import psycopg
import pytest

from consumers import Context, Retry, handler
from dispatcher import BatchProgress, InvalidInput, NotFound, RunFailed, RunRequest, Scheduler
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.lifecycle.limits import serve_woken
from dispatcher.lifecycle.transitions import skip
from dispatcher.protocol import requests
from dispatcher.store import runs
from dispatcher.testing import ManualScheduler
from tests.engine.scripted_cluster import Scripted
from tests.store.test_hot_queries import scans, statements  # noqa: F401

summaries = []
on_sqlite = pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def no_summaries():
    summaries.clear()


@handler(name="batches.part")
def part(context: Context, n: int = 0, fails: int = 0, waits: int = 0, tenant=None) -> Decimal:
    if context.attempt <= fails:
        raise RuntimeError("broken")
    if context.attempt <= waits:
        raise Retry(after="5m")
    return Decimal(n)


@handler(name="batches.summary")
def summary(context: Context, tenant=None) -> Decimal:
    summaries.append(context.batch)
    return Decimal(context.batch.succeeded)


def test_then_runs_once_every_member_has_ended_and_sees_the_counts(scheduler):
    requests = [part.request(1), part.request(fails=1), part.request(3, waits=1)]
    batch = scheduler.enqueue_batch(requests, then=summary.request())
    scheduler.advance("4m")
    assert (batch.progress(), summaries) == (BatchProgress(3, 1, 1, 0, 0, False), [])
    assert batch.then.result("1h") == Decimal(2)
    scheduler.advance("1d")
    [seen] = summaries
    assert (seen.id, seen.total, seen.failed_ids) == (batch.id, 3, [batch.runs()[1].id])
    assert batch.progress() == BatchProgress(3, 2, 1, 0, 0, True)
    with pytest.raises(RunFailed, match="broken"):
        batch.results()
    first, error, last = scheduler.get_batch(batch.id).results(return_exceptions=True)
    assert (first, type(error), last) == (Decimal(1), RunFailed, Decimal(3))


def test_an_empty_batch_runs_then(scheduler):
    batch = scheduler.enqueue_batch([], then=summary.request())
    assert (batch.then.result(), batch.results(), batch.progress().finished) == (0, [], True)


def test_a_cancelled_batch_still_runs_then(scheduler):
    batch = scheduler.enqueue_batch([part.request(), part.request(waits=1)], then=summary.request())
    scheduler.run_due()
    assert (batch.cancel(), batch.cancel()) == ("cancelled", "finished")
    scheduler.run_due()
    assert [(each.succeeded, each.cancelled) for each in summaries] == [(1, 1)]


def slow_batch(scheduler, *others, **then):
    """Its last member ends after five minutes."""
    members = [*others, part.request(waits=1)]
    batch = scheduler.enqueue_batch(members, then=summary.using(**then).request(tenant="t"))
    scheduler.run_due()
    return batch


def counts():
    return [(each.succeeded, each.failed, each.cancelled, each.skipped) for each in summaries]


@on_sqlite
def test_results_wait_for_the_last_member_or_for_the_timeout(scheduler):
    batch = scheduler.enqueue_batch([part.request(1, waits=2), part.request(2, waits=1)])
    with pytest.raises(TimeoutError, match=f"batch {batch.id} has not ended after 7m"):
        batch.results("7m")
    assert (batch.then, batch.results("3m")) == (None, [1, 2])


@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        (part.using(key="k").request(), "member 1 of the batch: .* has a key"),
        (RunRequest(job="debounced"), "member 1 of the batch: .* has a key, debounce"),
        (RunRequest(job="laned"), "member 1 of the batch: .*tenant"),
        (RunRequest(job="missing"), "member 1 of the batch: there is no job"),
        ([part.request()], "batches don't nest"),
        ({"n": 1}, "give HANDLER.request"),
    ],
)
def test_one_bad_member_refuses_the_whole_batch(bad, problem):
    with ManualScheduler() as scheduler:
        scheduler.add_job("debounced", "any", debounce="5s")
        scheduler.add_job("laned", "any", per="tenant")
        with pytest.raises(InvalidInput, match=problem):
            scheduler.enqueue_batch([part.request(), bad], then=summary.request())
        assert scheduler.runs() == []


def test_a_batch_is_refused_past_its_limits(monkeypatch):
    with ManualScheduler() as scheduler:
        with pytest.raises(InvalidInput, match="batches don't nest"):
            scheduler.enqueue_batch([scheduler.enqueue_batch([])])
        with pytest.raises(InvalidInput, match="over 100,000 members"):
            scheduler.enqueue_batch(repeat(RunRequest(job="j")))
        monkeypatch.setattr(requests, "MAX_BATCH_BYTES", 2**20)
        scheduler.add_job("j", "any", data={"text": "x" * 600_000})
        with pytest.raises(InvalidInput, match="over 1 MiB in all"):
            scheduler.enqueue_batch([RunRequest(job="j")] * 2)
        assert scheduler.runs() == []
    monkeypatch.undo()
    context = Context()
    with pytest.raises(InvalidInput, match="8 MiB in all"):
        context.enqueue_batch([RunRequest({"text": "x" * 10**6}, job="j")] * 9)
    context.enqueue_batch([RunRequest(job="j")] * 10_000)
    with pytest.raises(InvalidInput, match="up to 10,000 members"):
        context.enqueue_batch([RunRequest(job="j")])


def test_then_waits_for_a_member_that_is_retried_and_never_runs_again(scheduler):
    batch = slow_batch(scheduler, part.request(fails=2, waits=3))
    assert batch.retry_failed() == batch.runs()[:1]
    scheduler.advance("4m")
    [retried] = batch.retry_failed()
    scheduler.advance("4m")
    assert (batch.progress().succeeded, counts()) == (1, [])
    assert (retried.result("1h"), counts()) == (Decimal(0), [(2, 0, 0, 0)])

    batch = slow_batch(scheduler, part.request(fails=1))
    batch.then.result("1h")
    batch.retry_failed()
    assert not batch.progress().finished
    scheduler.advance("1h")
    assert (batch.progress().succeeded, counts()[1:]) == (2, [(1, 1, 0, 0)])


@pytest.mark.parametrize("retried_after", ["1m", "1h"])
@on_sqlite
def test_a_then_that_is_cancelled_and_retried_still_follows_its_batch(scheduler, retried_after):
    batch = slow_batch(scheduler)
    assert (batch.then.record().reason, batch.then.record().next_try_at) == ("batch", None)
    with pytest.raises(InvalidInput, match="follows batch"):
        scheduler.move(batch.then, after="0s")
    scheduler.cancel(batch.then)
    scheduler.advance(retried_after)
    scheduler.retry(batch.then)
    assert counts() == []
    scheduler.advance("1h")
    assert counts() == [(1, 0, 0, 0)]


@on_sqlite
@pytest.mark.parametrize(
    "options",
    [
        {"overlap": "wait"},
        {"per": "tenant", "rate_limit": "1/s"},
        {"ordered": True},
        {"queue": "q"},
    ],
)
def test_edits_and_pauses_of_its_job_never_let_then_go_early(scheduler, options):
    batch = slow_batch(scheduler)
    for each in (options, {}, options):
        scheduler.add_job("batches.summary", summary, **each)
        scheduler.pause("batches.summary")
        scheduler.advance("10s")
        scheduler.resume("batches.summary")
        scheduler.advance("10s")
    scheduler.pause("batches.summary")
    scheduler.advance("1h")
    assert (batch.progress().finished, counts()) == (True, [])
    scheduler.resume("batches.summary")
    scheduler.advance("1h")
    assert counts() == [(1, 0, 0, 0)]


def test_members_whose_job_is_removed_have_ended(scheduler):
    slow_batch(scheduler)
    scheduler.remove_job("batches.part", cancel_runs=True)
    scheduler.run_due()
    assert counts() == [(0, 0, 1, 0)]


@on_sqlite
def test_members_that_expire_or_overlap_have_ended(scheduler):
    scheduler.add_job("batches.part", part, overlap="skip")
    members = [
        part.request(waits=1),
        part.request(),
        part.using(expires="1s", after="1m").request(),
    ]
    scheduler.enqueue_batch(members, then=summary.request())
    scheduler.run_due()
    scheduler.outage("2m")
    scheduler.advance("1h")
    assert counts() == [(1, 0, 0, 2)]


@on_sqlite
def test_the_delay_and_expiry_of_then_count_from_the_end_of_the_batch(scheduler):
    slow_batch(scheduler, after="10m", expires="1m")
    scheduler.advance("14m")
    assert counts() == []
    scheduler.advance("1m")
    assert counts() == [(1, 0, 0, 0)]


def test_cancelling_a_batch_frees_the_lane_that_a_failed_member_holds(scheduler):
    scheduler.add_job("batches.part", part, per="tenant", ordered=True)
    members = [part.request(tenant="a", fails=1), part.request(tenant="a")]
    batch = scheduler.enqueue_batch(members, then=summary.request())
    behind = part.enqueue(7, tenant="a")
    scheduler.advance("1h")
    assert [run.holds_lane for run in scheduler.runs(batch=batch)] == [False, True]
    assert (counts(), batch.cancel()) == ([], "cancelled")
    assert (behind.result(), counts()) == (7, [(0, 1, 1, 0)])


@on_sqlite
def test_then_may_be_in_the_same_ordered_lane_as_the_members(scheduler):
    scheduler.add_job("batches.part", part, ordered=True)
    batch = scheduler.enqueue_batch([part.request(waits=1)] * 2, then=part.request(3))
    assert (batch.then.result("1h"), batch.progress().finished) == (3, True)


def test_members_are_kept_until_the_whole_batch_is_old(db_url):
    with ManualScheduler(db_url, retention="2m") as scheduler:
        batch = slow_batch(scheduler, part.request(fails=1, waits=2))
        scheduler.advance("4m")
        scheduler.advance("1m")
        assert counts() == [(1, 1, 0, 0)]
        batch.retry_failed()
        for _ in range(6):
            scheduler.advance("1m")
        assert batch.progress() == BatchProgress(2, 2, 0, 0, 0, True)
        for _ in range(4):
            scheduler.advance("1m")
        assert scheduler.runs() == []
        with pytest.raises(NotFound, match="there is no batch"):
            batch.progress()


@on_sqlite
def test_a_clock_that_jumps_ahead_and_back_neither_hurries_nor_loses_then(scheduler):
    scheduler.add_job("batches.part", part)
    scheduler.pause("batches.part")
    batch, right = slow_batch(scheduler), scheduler.now
    for time in (right.replace(year=2150), right):
        scheduler.clock.set(time)
        scheduler.advance("1m")
    assert counts() == []
    scheduler.clock.set(right.replace(year=2150))
    batch.cancel()
    scheduler.clock.set(right)
    scheduler.advance("1m")
    assert counts() == [(0, 0, 1, 0)]


@on_sqlite
def test_publish_jobs_end_when_delivered_or_answered(scheduler):
    scheduler.add_job("told", publish={"routing_key": "theirs"})
    scheduler.add_job("asked", timeout="1m", publish={"routing_key": "theirs", "replies": True})
    members = [RunRequest(job="told"), RunRequest(job="asked")]
    batch = scheduler.enqueue_batch(members, then=summary.request())
    scheduler.run_due()
    assert (batch.progress().succeeded, counts()) == (1, [])
    scheduler.reply(next(each for each in scheduler.published if "reply_to" in each.properties), 5)
    assert (batch.results(), counts()) == ([None, 5], [(2, 0, 0, 0)])


def test_a_late_success_does_not_end_a_member_whose_next_attempt_is_running():
    cluster = Scripted(lease="3s")
    batch = cluster.api.enqueue_batch([RunRequest(job="j")], then=RunRequest(job="j"))
    cluster.settle()
    cluster.take_all()
    [first] = cluster.lose_the_worker()
    cluster.take_all()
    cluster.say(first, "result", outcome="succeeded")
    cluster.reports_and_answers_flow()
    assert batch.then.record().reason == "batch"
    cluster.a_worker_finishes(0, "failed")
    cluster.reports_and_answers_flow()
    assert (batch.progress().succeeded, batch.then.record().state) == (1, "queued")


# In other people's transactions


def test_a_batch_and_its_cancel_commit_or_roll_back_with_the_caller(postgres_url):
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as connection:
        for end in (connection.rollback, connection.commit):
            members = [part.request(waits=9)] * 2
            batch = scheduler.enqueue_batch(members, then=summary.request(), connection=connection)
            assert (len(batch.runs()), scheduler.runs()) == (2, [])
            end()
        for end in (connection.rollback, connection.commit):
            batch.cancel(connection=connection)
            scheduler.advance("1m")
            assert counts() == []
            end()
        scheduler.run_due()
        assert counts() == [(0, 0, 2, 0)]


@pytest.mark.parametrize("commits", [True, False])
def test_then_waits_for_an_open_transaction_that_retries_a_member(postgres_url, commits):
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as connection:
        batch = slow_batch(scheduler, part.request(fails=1))
        scheduler.retry(batch.runs()[0], connection=connection)
        scheduler.advance("6m")
        assert counts() == []
        connection.commit() if commits else connection.rollback()
        scheduler.advance("2s")
        assert counts() == [(2, 0, 0, 0) if commits else (1, 1, 0, 0)]


def test_then_is_let_go_after_a_transaction_that_had_it_locked(postgres_url):
    with ManualScheduler(postgres_url) as scheduler, psycopg.connect(postgres_url) as connection:
        scheduler.cancel(slow_batch(scheduler).then, connection=connection)
        scheduler.advance("6m")
        connection.rollback()
        scheduler.advance("2s")
        assert counts() == [(1, 0, 0, 0)]


def test_two_schedulers_that_each_end_one_of_the_last_members_let_then_go(postgres_url):
    with ManualScheduler(postgres_url) as scheduler:
        batch = slow_batch(scheduler, part.request(waits=1))
        with scheduler.store.work() as one, scheduler.store.work() as other:
            for tx, member in zip((one, other), batch.runs(), strict=True):
                changes = ChangeSet(tx)
                skip(changes, *changes.track(runs.lock(tx, [member.id])), "expired", None)
                assert serve_woken(changes) == []
                changes.write()
        scheduler.run_due()
        assert counts() == [(0, 0, 0, 2)]


def test_every_call_has_an_awaitable_form(postgres_url):
    async def use(scheduler):
        async with await psycopg.AsyncConnection.connect(postgres_url) as connection:
            members = [part.request(1), part.request(2, fails=1)]
            made = await scheduler.aenqueue_batch(
                members, then=summary.request(), connection=connection
            )
            await connection.commit()
            batch = await scheduler.aget_batch(made.id)
            assert (batch, await batch.then.aresult("60s")) == (made, Decimal(1))
            assert await batch.aretry_failed(connection=connection) == (await batch.aruns())[1:]
            await connection.commit()
            assert await batch.aresults("60s") == [Decimal(1), Decimal(2)]
            assert await batch.acancel(connection=connection) == "finished"
            assert (await batch.aprogress()).succeeded == 2

    with Scheduler(postgres_url, "embedded") as scheduler:
        scheduler.start()
        asyncio.run(use(scheduler))


# From handlers


@handler(name="batches.split")
def split(context: Context, job="batches.part", stages=1, fails=False):
    members = [part.request(1), RunRequest({"n": 2}, job=job)]
    context.enqueue_batch(
        members, then=split.request(stages=stages - 1) if stages > 1 else summary.request()
    )
    assert not fails


def test_a_handler_makes_a_batch_if_it_succeeds_and_a_then_may_make_the_next(scheduler):
    failing, run = split.enqueue(fails=True), split.enqueue(stages=2)
    scheduler.run_due()
    assert (scheduler.runs(parent=failing), counts()) == ([], [(2, 0, 0, 0)])
    [batch_id] = {member.batch for member in scheduler.runs(parent=run)}
    assert scheduler.get_batch(batch_id).results() == [Decimal(1), Decimal(2)]


def test_a_handlers_batch_that_is_refused_later_is_on_record_whole(scheduler):
    run = split.enqueue(job="missing")
    run.result()
    made = scheduler.runs(parent=run)
    assert [(each.job, each.state) for each in made] == [
        (job, "failed") for job in ("batches.summary", "missing", "batches.part")
    ]
    assert all("member 1 of the batch: there is no job 'missing'" in each.error for each in made)
    batch = scheduler.get_batch(made[1].batch)
    assert (batch.progress().failed, batch.then.id, batch.retry_failed()) == (2, made[0].id, [])


@on_sqlite
def test_a_member_cannot_make_a_batch(scheduler):
    direct = handler(lambda: scheduler.enqueue_batch([]), name="batches.direct")
    batch = scheduler.enqueue_batch([split.request(), direct.request()])
    assert ["don't nest" in str(each) for each in batch.results(return_exceptions=True)] == [
        True
    ] * 2


@on_sqlite
def test_a_chained_run_sees_the_data_of_the_run_before(scheduler):
    @handler(name="batches.look")
    def look(context: Context):
        return [context.previous.data, context.batch]

    scheduler.add_job("next", look)
    scheduler.add_job("first", part, on_success="next")
    run = scheduler.enqueue("first", {"n": 4})
    run.result()
    assert [each.result for each in scheduler.runs(parent=run)] == [[{"n": 4}, None]]


# Listing


def test_runs_are_listed_by_batch_and_lane_a_page_at_a_time(scheduler):
    for job in "ab":
        scheduler.add_job(job, part, per="tenant")
    members = [
        RunRequest({"tenant": n % 2, "fails": int(n % 3 == 0), "waits": n % 5}, job="ab"[n // 6])
        for n in range(12)
    ]
    batch = scheduler.enqueue_batch(members)
    scheduler.enqueue_batch(members)
    scheduler.run_due()
    every = scheduler.runs()
    for filters in (
        {"batch": batch.id},
        {"batch": batch.id, "state": "failed"},
        {"batch": batch.id, "lane": "1", "job": "b"},
        {"lane": "0"},
        {"lane": "0", "job": "a", "state": "waiting"},
    ):
        wanted = [r for r in every if all(getattr(r, k) == v for k, v in filters.items())]
        for period in ({}, {"since": "1h"}):
            listed = []
            while page := scheduler.runs(
                **filters, **period, limit=2, after=listed[-1].position if listed else None
            ):
                listed += page
            assert listed == wanted != []
    assert len(scheduler.retry_failed(batch=batch, lane=1)) == 2


def test_a_batch_is_served_and_listed_by_indexes(db_url, statements):  # noqa: F811
    with ManualScheduler(db_url) as scheduler:
        scheduler.add_job("batches.part", part, per="tenant")
        statements.clear()
        members = [part.request(tenant="a", fails=9), part.request(tenant="a", waits=9)]
        batch = scheduler.enqueue_batch(members, then=summary.request())
        scheduler.run_due()
        for filters in ({"batch": batch}, {"lane": "a"}, {"parent": batch.id}):
            assert scheduler.runs(**filters) == scheduler.runs(**filters, since="1h") != []
        batch.retry_failed()
        batch.cancel()
        scheduler.get_batch(batch.id).results(return_exceptions=True)
        batch.then.result()
        reads = {sql: given for sql, given in statements if sql.startswith("SELECT")}
        scheduler.enqueue_many(part, [{"tenant": "b"}] * 1000)
        with scheduler.store.write() as tx:
            ours = [sql for sql in reads if re.search(r"WHERE.*\.(batch|lane|parent) ", sql, re.S)]
            assert len(ours) > 10
            assert {sql: found for sql in ours if (found := scans(tx, sql, reads[sql]))} == {}
