"""How fast a queue of messages is taken in, by a feed and by a bare consumer."""

import json
import time

import pika

from benchmarks import fillings
from benchmarks.databases import POSTGRES
from benchmarks.deployment import Deployment
from benchmarks.workload import QUORUM
from dispatcher import Scheduler

QUEUE = "orders"


def _fill(trial, count, keyed):
    trial.declare(QUEUE, QUORUM)
    for n in range(count):
        headers = {"dispatcher-key": f"order-{n}", "x-delay": 3_600_000} if keyed else None
        properties = pika.BasicProperties(delivery_mode=2, message_id=f"m-{n}", headers=headers)
        body = json.dumps({"order_id": n, "customer": f"c-{n % 997}", "total": n / 100})
        trial.channel.basic_publish("", QUEUE, body, properties)
    trial.wait(lambda: trial.depth(QUEUE) == count, "the messages to be queued")


def with_feed(trial, count, keyed):
    ours = Deployment(trial, POSTGRES, fillings.jobs)
    _fill(trial, count, keyed)
    with Scheduler(ours.database.url) as scheduler:
        scheduler.add_feed(QUEUE, "noop", max_backlog=10 * count)
    ours.launch("run")
    return _intake_rate(trial, ours.database, "dispatcher_live_runs", count)


def with_bare_pika(trial, count):
    database = trial.database(POSTGRES)
    database.execute("CREATE TABLE messages (id bigserial PRIMARY KEY, sent_as text, body bytea)")
    _fill(trial, count, keyed=False)
    trial.python("benchmarks.peers.pika_consumer", trial.broker_url, database.url, QUEUE)
    return _intake_rate(trial, database, "messages", count)


def _intake_rate(trial, database, table, count):
    """Messages a second over the last nine tenths, which leaves out the consumer's start.

    A consumer whose prefetch is full takes a message only when it has acked one.
    """
    left, began = count, time.time()

    def is_under_way():
        nonlocal left, began
        if (depth := trial.depth(QUEUE)) < count * 0.9:
            return True
        left, began = depth, time.time()
        return False

    trial.wait(is_under_way, f"a consumer to start on {QUEUE}")
    emptied = trial.wait(lambda: not trial.depth(QUEUE), f"{QUEUE} to empty")
    trial.wait(lambda: database.value(f"SELECT count(*) FROM {table}") == count, "every row")
    return {"rate": left / (emptied - began)}
