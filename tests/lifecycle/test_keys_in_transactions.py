"""Keyed calls in callers' transactions on PostgreSQL, which only read and insert."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psycopg
import pytest

from consumers import handler
from dispatcher import RunRequest, Scheduler
from dispatcher.common.times import to_micros
from dispatcher.store import keyed_runs
from tests.engine.cluster import NAMES
from tests.engine.scripted_cluster import Scripted
from tests.support.run_history import at
from tests.support.waiting import wait_until


@pytest.fixture
def cluster(postgres_url):
    made = Scripted(postgres_url)
    yield made
    made.api.shutdown()


@pytest.fixture
def connect(postgres_url):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(psycopg.connect(postgres_url))


def real_runs(cluster):
    return [cluster.api.get_run(run) for run in cluster.api.runs() if run.reason != "merged"][::-1]


@pytest.mark.parametrize("level", list(psycopg.IsolationLevel)[1:], ids=lambda level: level.name)
def test_calls_in_opposite_orders_neither_wait_nor_abort(cluster, connect, level):
    one, two = connect(), connect()
    one.isolation_level = two.isolation_level = level
    cluster.api.enqueue("j", key="a", after="1h")
    calls = [
        cluster.api.enqueue("j", {"n": n}, key=key, after="1h", connection=connection)
        for n, (connection, key) in enumerate([(one, "a"), (two, "b"), (one, "b"), (two, "a")])
    ]
    one.commit()
    two.commit()
    cluster.settle()
    assert [(run.key, run.data) for run in real_runs(cluster)] == [("a", {"n": 3}), ("b", {"n": 2})]
    # Each call's handle leads to the run that stands for it.
    assert [call.record().key for call in calls] == list("abba")
    assert cluster.api.cancel(calls[3]) == "cancelled"
    assert calls[0].record().state == "cancelled"


@pytest.mark.parametrize("on_duplicate", ["merge", "keep"])
def test_a_double_click_runs_once_and_after_both_commits(cluster, connect, on_duplicate):
    one, two = connect(), connect()
    for connection in (one, two):
        cluster.api.enqueue("j", key="k", on_duplicate=on_duplicate, connection=connection)
    other = cluster.api.enqueue("j", key="other")
    one.commit()
    cluster.pass_seconds(2)
    assert (cluster.ready(), other.record().state) == (1, "queued")
    assert cluster.api.why("k").outcome == "open_call"
    two.commit()
    cluster.pass_seconds(2)
    assert [(run.key, run.state) for run in real_runs(cluster)] == [
        ("k", "queued"),
        ("other", "queued"),
    ]


def test_a_repeat_that_a_transaction_can_see_gets_the_same_run(cluster, connect):
    first, caller = cluster.api.enqueue("j", {"n": 1}, key="k"), connect()
    for _ in ("unpublished", "published"):
        again = cluster.api.enqueue("j", {"n": 1}, key="k", connection=caller)
        assert (again, again.created) == (first, False)
        caller.commit()
        cluster.settle()
    assert [run.state for run in real_runs(cluster)] == ["queued"]


def test_a_rolled_back_call_changes_nothing(cluster, connect):
    first, caller = cluster.api.enqueue("j", {"n": 1}, key="k"), connect()
    cluster.api.enqueue("j", {"n": 2}, key="k", connection=caller)
    cluster.settle()
    caller.rollback()
    cluster.pass_seconds(2)
    assert (first.record().state, first.record().data) == ("queued", {"n": 1})


@pytest.mark.parametrize("on_duplicate", ["merge", "replace", "keep"])
def test_a_call_that_its_run_could_not_wait_for_gets_a_successor(cluster, connect, on_duplicate):
    first, caller = cluster.api.enqueue("j", key="k"), connect()
    cluster.api.enqueue("j", key="k", on_duplicate=on_duplicate, connection=caller)
    cluster.pass_seconds(20)
    assert first.record().state == "queued"
    caller.commit()
    cluster.settle()
    assert [run.reason for run in real_runs(cluster)] == [None, "successor"]


def test_a_repeat_wins_over_an_earlier_call_that_it_could_not_see(cluster, connect):
    cluster.api.enqueue("j", {"switch": "on"}, key="k")
    cluster.settle()
    one, two = connect(), connect()
    cluster.api.enqueue("j", {"switch": "off"}, key="k", connection=one)
    cluster.api.enqueue("j", {"switch": "on"}, key="k", connection=two)
    one.commit()
    two.commit()
    cluster.settle()
    assert cluster.api.get_run(key="k", job="j").data == {"switch": "on"}


def test_a_call_that_commits_late_is_last_in_line(cluster, connect):
    caller = connect()
    late = cluster.api.enqueue("j", {"n": 1}, key="k", on_duplicate="replace", connection=caller)
    cluster.api.enqueue("j", {"n": 2}, key="k")
    cluster.settle()
    caller.commit()
    cluster.settle()
    assert cluster.api.get_run(key="k", job="j").id == late.id


@pytest.mark.parametrize(("was_running", "runs"), [(True, 1), (False, 2)])
def test_a_run_that_ends_before_the_commit_stands_only_if_it_was_running(
    cluster, connect, was_running, runs
):
    cluster.api.enqueue("j", key="k")
    cluster.settle()
    if was_running:
        cluster.take_all()
    cluster.api.enqueue("j", key="k", connection=(caller := connect()))
    cluster.clock.advance("1s")
    for message in iter(lambda: cluster.take_one(NAMES.jobs("default")), None):
        cluster.receive(message, 1)
        cluster.in_transit.clear()
    now = to_micros(cluster.clock.now())
    cluster.say(cluster.held.pop(), "result", outcome="succeeded", started_at=now)
    cluster.reports_and_answers_flow()
    caller.commit()
    cluster.settle()
    assert len(real_runs(cluster)) == runs


def test_a_stored_calls_handle_steers_the_run_that_takes_it(cluster, connect):
    first, caller = cluster.api.enqueue("j", {"n": 1}, key="k", after="1h"), connect()
    again = cluster.api.enqueue("j", {"n": 2}, key="k", after="1h", connection=caller)
    caller.commit()
    cluster.api.move(again, after="5h")
    cluster.settle()
    assert first.record().scheduled_for == at("5h")
    cluster.api.cancel(again)
    assert cluster.api.retry(again) == [first]


def test_unique_for_holds_for_a_call_that_commits_after_the_first_has_run(cluster, connect):
    caller = connect()
    late = cluster.api.enqueue("j", key="k", unique_for="1h", connection=caller)
    first = cluster.api.enqueue("j", key="k", unique_for="1h")
    cluster.pass_seconds(20)
    cluster.take_all()
    cluster.finish_all()
    caller.commit()
    cluster.settle()
    assert (late.record().id, late.result("0s"), cluster.ready()) == (first.id, 1, 0)


def test_a_call_does_not_wait_for_a_run_that_a_caller_has_locked(cluster, connect):
    first, caller = cluster.api.enqueue("j", {"n": 1}, key="k", after="1h"), connect()
    cluster.api.cancel(first, connection=caller)
    second = cluster.api.enqueue("j", {"n": 2}, key="k")
    cluster.settle()
    caller.commit()
    cluster.pass_seconds(2)
    assert (second.record().state, second.record().data) == ("queued", {"n": 2})


def test_a_large_transaction_takes_few_locks_and_its_last_call_wins(cluster, connect):
    caller, count = connect(), keyed_runs.MOST_IN_LINE + 600
    requests = [RunRequest({"n": n}, key="k", after="1h") for n in range(count)]
    requests += [RunRequest(key=str(n), after="1h") for n in range(200)]
    cluster.api.enqueue_many("j", requests, connection=caller)
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    assert caller.execute(locks).fetchone()[0] <= 33
    caller.commit()
    cluster.pass_seconds(2)
    run = cluster.api.get_run(key="k", job="j")
    assert (run.data, run.merged_calls) == ({"n": count - 1}, count - 1)
    assert len(cluster.api.runs(state="waiting", limit=1000)) == 201


def test_concurrent_edits_leave_every_record_indexed_at_its_last_version(postgres_url):
    indexed, under_way, overlaps, guard = {}, Counter(), [], threading.Lock()

    @handler(name="keys.reindex")
    def reindex(record: int):
        with guard:
            under_way[record] += 1
            overlaps.extend([record] * (under_way[record] - 1))
            [[version]] = reader.execute("SELECT version FROM records WHERE id = %s", [record])
        # A slow index gives a second run of this key the chance to overlap.
        threading.Event().wait(0.02)
        with guard:
            indexed[record] = version
            under_way[record] -= 1

    def edit(seed):
        chance = random.Random(seed)
        with psycopg.connect(postgres_url) as connection:
            for _ in range(25):
                records = chance.sample(range(50), 4)
                for record in sorted(records):
                    bump = "UPDATE records SET version = version + 1 WHERE id = %s"
                    connection.execute(bump, [record])
                for record in records:
                    scheduler.enqueue(reindex, {"record": record}, connection=connection)
                connection.execute("SELECT pg_sleep(%s)", [chance.choice([0, 0, 0, 0.15])])
                (connection.rollback if chance.random() < 0.2 else connection.commit)()

    with (
        psycopg.connect(postgres_url, autocommit=True) as reader,
        Scheduler(postgres_url, "embedded") as scheduler,
    ):
        reader.execute(
            "CREATE TABLE records AS SELECT id, 0 AS version FROM generate_series(0, 49) id"
        )
        scheduler.add_job("keys.reindex", reindex, debounce="50ms")
        scheduler.start()
        with ThreadPoolExecutor(8) as threads:
            list(threads.map(edit, range(8)))
        unfinished = ["waiting", "pending", "queued", "running"]
        wait_until(lambda: not scheduler.runs(state=unfinished, limit=1), 120, "the reindexes")
        assert indexed == dict(reader.execute("SELECT id, version FROM records WHERE version > 0"))
        assert (overlaps, scheduler.runs(state="failed")) == ([], [])
        assert scheduler.runs(state="skipped", limit=1)[0].reason == "merged"
