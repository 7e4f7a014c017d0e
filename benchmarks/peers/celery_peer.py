"""Celery: one prefork worker with two processes, late acks, rpc results and confirmed publishes.

Its prefetch is raised from 8 to the widest that ours gets. Gossip, mingle and heartbeat events are
off, and it logs nothing for a task. Its queues are classic, its default, which costs the broker
less than our quorum queues do.
"""

import json
import uuid

import pika
from celery import Celery

from consumers.worker.prefetch import WIDEST

QUEUE = "celery"
RESULTS = "celery.results"

app = Celery(backend="rpc://")
app.conf.update(
    task_acks_late=True,
    worker_prefetch_multiplier=WIDEST // 2,
    worker_enable_remote_control=False,
    broker_transport_options={"confirm_publish": True},
)


@app.task(name="noop")
def noop():
    pass


def declare(trial):
    trial.declare(QUEUE)
    trial.declare(RESULTS)


def launch_worker(trial):
    options = ("--concurrency=2", "--without-gossip", "--without-mingle", "--without-heartbeat")
    trial.python(
        "celery", f"--app={__name__}", "worker", *options, CELERY_BROKER_URL=trial.broker_url
    )


def drain(trial, count):
    declare(trial)
    for _ in range(count):
        task = app.amqp.as_task_v2(str(uuid.uuid4()), noop.name, reply_to=RESULTS)
        properties = pika.BasicProperties(
            "application/json", "utf-8", task.headers, delivery_mode=2, **task.properties
        )
        trial.channel.basic_publish("", QUEUE, json.dumps(task.body), properties)
    trial.wait(lambda: trial.depth(QUEUE) == count, "Celery's queue to fill")
    launch_worker(trial)
    rate = trial.draining_rate(QUEUE, count)
    trial.wait(lambda: trial.depth(RESULTS) == count, "Celery's results")
    _, _, body = trial.channel.basic_get(RESULTS, auto_ack=True)
    trial.expect(json.loads(body)["status"], "SUCCESS", "as the first result")
    return {"rate": rate}
