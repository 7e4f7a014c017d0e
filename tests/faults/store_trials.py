"""Trials of a store that is copied, restored, or held by a caller's long transaction."""

import queue
import signal
import time
from datetime import UTC, datetime, timedelta

import psycopg

from tests.faults.rig import SLOTS


def copy_of_a_live_store_is_refused(jobs):
    """The copy has the same broker and namespace. Once the original is gone, it may take over."""
    rig = jobs.rig
    rig.staff(schedulers=1, workers=1)
    trigger = {"job": jobs.key("once"), "every": "200ms"}
    jobs.define({"once": {"handler": "work", "recover": False}}, triggers={"often": trigger})
    jobs.wait_for_calls(5)
    copy = rig.copy_store()
    intruder = rig.add_scheduler(db=copy)
    intruder.may_exit = True
    jobs.wait_for(lambda: not intruder.is_running or intruder.is_ready(), "the copy's verdict")
    assert not intruder.is_running, "a scheduler started on the copy"
    assert intruder.exit_code and "copy" in intruder.output().splitlines()[-1], intruder.output()
    rig.client.remove_trigger("often")
    jobs.check_each_ran_once()

    rig.schedulers[0].end()
    rig.use_store(copy)
    restored_at = time.time()
    rig.staff(schedulers=1, workers=1)
    jobs.wait_for(lambda: jobs.calls()[-1].due > restored_at, "the restored store to fire")


def fire_repeated_after_a_restore_keeps_its_id(jobs):
    rig, received = jobs.rig, queue.SimpleQueue()
    with rig.channel() as channel:
        theirs = channel.queue_declare("", exclusive=True).method.queue
        channel.basic_consume(theirs, lambda *message: received.put(message[2]), auto_ack=True)
        job, start = jobs.key("daily"), datetime.now(UTC) + timedelta(seconds=2)
        jobs.names.add("daily")
        rig.client.apply(
            {
                "jobs": {job: {"publish": {"routing_key": theirs}}},
                "triggers": {"daily": {"job": job, "every": "1d", "start": start}},
            }
        )
        sent = []
        for store in (rig.db, rig.copy_store()):
            rig.use_store(store)
            rig.staff(schedulers=1, workers=0)
            jobs.wait_for(lambda: not received.empty(), "the daily message")
            sent.append(received.get())
            rig.schedulers[0].end(signal.SIGTERM)
    first, again = ((each.message_id, each.headers["dispatcher-scheduled-for"]) for each in sent)
    assert first == again and all(first), f"{first} was sent again as {again}"


def held_keys_delay_only_their_runs(jobs):
    """A caller has enqueued under the keys that handlers' follow-ups use, and not committed."""
    rig, keys = jobs.rig, [f"order-{number}" for number in range(100)]
    rig.staff(schedulers=2, workers=1)
    work = {"handler": "work"}
    jobs.define({"parent": {"handler": "follow"}, "child": work, "bystander": work})
    with psycopg.connect(rig.db) as connection:
        for key in keys:
            jobs.enqueue("child", key=key, connection=connection)
        for key in keys:
            jobs.enqueue("parent", {"job": jobs.key("child"), "key": key})
        jobs.wait_for_calls(len(keys), "parent")
        slowest = _time_bystanders(jobs)
        committing_at = datetime.now(UTC)
    jobs.wait_until_final("child")
    jobs.check_each_ran_once()
    # A follow-up's run waits only a while for an open call, which then gets a run of its own.
    ran = jobs.runs("child", state="succeeded")
    assert {run.key for run in ran if run.started_at > committing_at} == set(keys)
    return slowest


def held_cancels_delay_only_their_runs(jobs):
    """A caller cancels runs that a worker then reports on, and in the end rolls back."""
    rig = jobs.rig
    rig.staff(schedulers=2, workers=0)
    work = {"handler": "work"}
    jobs.define({"held": work, "bystander": work}, queues={"default": {"ahead": "all"}})
    runs = jobs.enqueue_many("held", 400)
    jobs.wait_for(lambda: len(jobs.runs(state="queued")) == len(runs), "all to be queued")
    with psycopg.connect(rig.db) as connection:
        for run in runs:
            rig.client.cancel(run, connection=connection)
        rig.add_worker()
        jobs.wait_for_calls(len(runs), "held")
        # The store still has these runs as queued, and they alone would fill a window.
        jobs.define({}, queues={"default": {"ahead": "window"}})
        slowest = _time_bystanders(jobs)
        assert not jobs.runs("held", state="succeeded")
        connection.rollback()
    jobs.check_each_ran_once()
    return slowest


def _time_bystanders(jobs):
    """For two leases, run other work. Return the longest wait for its results to be recorded."""
    waits, deadline = [], time.time() + 2 * jobs.lease
    while (began := time.time()) < deadline:
        jobs.enqueue_many("bystander", SLOTS)
        jobs.wait_until_final("bystander")
        waits.append(time.time() - began)
    return max(waits)
