"""Trials of a broker that pauses, is short of memory, or limits its messages and queues."""

import json
import re
import time

import pika

from dispatcher.protocol.topology import JOB_DELIVERY_LIMIT
from tests.faults.rig import SLOTS

MEGABYTE = 1_000_000
ALL_AHEAD = {"default": {"ahead": "all"}}


def paused_leader_repeats_nothing(jobs):
    """The other nodes answer that the queue is empty while its leader is slow."""
    rig, leader = jobs.rig, jobs.rig.rabbit.nodes[-1]
    # The node on which a queue is declared leads it, and everyone else connects to the first.
    declared = rig.namespace.durable_queue(rig.namespace.jobs("default"), JOB_DELIVERY_LIMIT)
    with pika.Connection(pika.URLParameters(leader.url)) as connection:
        channel = connection.channel()
        channel.queue_declare(declared.name, durable=True, arguments=dict(declared.arguments))
    assert rig.rabbit.leader_of(declared.name) is leader
    rig.staff(schedulers=1, workers=1)
    jobs.define({"bulk": {"handler": "work", "data": {"seconds": 0.5}}}, queues=ALL_AHEAD)
    jobs.enqueue_many("bulk", 600)
    jobs.wait_for_calls(8 * SLOTS)
    leader.freeze()
    try:
        time.sleep(2)
    finally:
        leader.thaw()
    # The backlog must outlast the lease that a false suspicion would start.
    jobs.wait_for_calls(len(jobs.calls()) + 2 * SLOTS * (jobs.lease + 4))
    jobs.hurry()
    jobs.wait_until_final()
    jobs.wait_until_drained()
    jobs.check_each_ran_once()
    assert "sending the run again" not in rig.schedulers[0].output()


def _enqueue_large_runs(jobs, count, **sections):
    jobs.rig.staff(schedulers=1, workers=0)
    jobs.define({"large": {"handler": "work", "data": {"seconds": 0.1}}}, **sections)
    for _ in range(count // 10):
        jobs.enqueue_many("large", 10, {"ballast": bytes(MEGABYTE)})


def large_backlog_fits_a_small_broker(jobs):
    """The runs hold more than the broker may keep in memory."""
    _enqueue_large_runs(jobs, 300)
    jobs.wait_for(lambda: jobs.runs(state="queued"), "runs to be queued")
    assert "memory" not in jobs.rig.rabbit.ctl("eval", "rabbit_alarm:get_alarms().")
    jobs.rig.add_worker()
    jobs.check_each_ran_once()


def worker_takes_few_large_runs_at_once(jobs):
    count = 200
    _enqueue_large_runs(jobs, count, queues=ALL_AHEAD)
    jobs.wait_for(lambda: jobs.rig.job_queue().message_count == count, "all to be queued")
    # Quick jobs are the ones for which a worker takes the most ahead.
    jobs.hurry()
    worker = jobs.rig.add_worker()
    jobs.check_each_ran_once()
    assert worker.peak_memory < count * MEGABYTE, f"it held {worker.peak_memory // MEGABYTE} MB"


def large_states_are_granted_together(jobs):
    """The states add up to more than the broker takes in one message."""
    rig, names = jobs.rig, [f"counter-{number}" for number in range(20)]
    worker = rig.add_worker("--pool", "thread", slots=len(names))
    rig.staff(schedulers=1, workers=1)
    job = {"handler": "count", "persist_state": True, "data": {"ballast": MEGABYTE}}
    jobs.define(dict.fromkeys(names, job), queues=ALL_AHEAD)
    for name in names:
        jobs.enqueue(name)
    jobs.wait_until_final()
    # The scheduler is to find all the requests for permits at once.
    worker.freeze()
    for name in names:
        jobs.enqueue(name)
    jobs.wait_for(lambda: len(jobs.runs(state="queued")) == len(names), "all to be queued")
    rig.schedulers[0].freeze()
    worker.thaw()
    time.sleep(2)
    rig.schedulers[0].thaw()
    jobs.check_each_ran_once()
    assert [call.found for call in jobs.calls()] == [0] * len(names) + [1] * len(names)
    # A grant that was refused may get through later, by the luck of how requests are batched.
    logged = "".join(path.read_text() for path in rig.rabbit.folder.glob("log/*.log"))
    assert "accepting AMQP connection" in logged, "the broker's log was not found"
    assert "is larger than" not in logged, "the broker refused a message for its size"


def length_policy_loses_no_report(jobs):
    """The jobs fit under the limit. With the heartbeats, their reports do not."""
    rig, limit = jobs.rig, 20
    pattern, policy = f"^{re.escape(rig.namespace.name)}\\.", json.dumps({"max-length": limit})
    rig.rabbit.ctl("set_policy", "--apply-to", "queues", rig.namespace.name, pattern, policy)
    rig.staff(schedulers=1, workers=0)
    jobs.define({"bulk": {"handler": "work", "data": {"seconds": 0.6}}}, queues=ALL_AHEAD)
    runs = jobs.enqueue_many("bulk", limit - 1)
    jobs.wait_for(lambda: len(jobs.runs(state="queued")) == len(runs), "all to be queued")
    rig.schedulers[0].end()
    rig.add_worker(slots=1)
    jobs.wait_for(lambda: sum(call.ended for call in jobs.calls()) == len(runs), "all to run")
    rig.staff(schedulers=1, workers=1)
    jobs.check_each_ran_once()
