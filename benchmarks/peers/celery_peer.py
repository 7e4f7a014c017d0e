"""Celery: one prefork worker with two processes, late acks, rpc results and confirmed publishes.

Its prefetch is raised from 8 to the widest that ours gets. Gossip, mingle and heartbeat events are
off, and it logs nothing for a task. Its queues are classic, its default, which costs the broker
less than our quorum queues do.
"""

import json
import uuid
from contextlib import asynccontextmanager

import pika
from celery import Celery

from benchmarks import shared_jobs
from benchmarks.measurements import everyday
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
TASKS = {
    job.__name__: app.task(job, name=job.__name__)
    for job in (shared_jobs.noop, shared_jobs.note_start)
}
FIRST_CALL = """from celery import Celery
Celery(backend="rpc://", broker_transport_options={"confirm_publish": True}).send_task("noop")"""


def serve(trial, count):
    _declare(trial)
    _launch_worker(trial)
    trial.wait_for_consumers(QUEUE, 1)
    return trial.broker_url, lambda: trial.depth(RESULTS) == count


@asynccontextmanager
async def client(url):
    async def enqueue(job, **arguments):
        # The results that nobody waits for go to a queue where they can be counted.
        options = {"reply_to": RESULTS} if job == "noop" else {}
        sent = TASKS[job].apply_async(kwargs=arguments, **options)

        async def result():
            sent.get(timeout=60)

        return result

    app.conf.broker_url = url
    yield enqueue


def first_call(trial):
    _declare(trial)
    return everyday.program(trial, "-c", FIRST_CALL, CELERY_BROKER_URL=trial.broker_url)


def noops(trial, count):
    _declare(trial)
    for _ in range(count):
        task = app.amqp.as_task_v2(str(uuid.uuid4()), "noop", reply_to=RESULTS)
        properties = pika.BasicProperties(
            "application/json", "utf-8", task.headers, delivery_mode=2, **task.properties
        )
        trial.channel.basic_publish("", QUEUE, json.dumps(task.body), properties)
    trial.wait(lambda: trial.depth(QUEUE) == count, "Celery's queue to fill")
    _launch_worker(trial)
    figures = everyday.draining_rate(trial, count, lambda: trial.depth(RESULTS) == count)
    _, _, body = trial.channel.basic_get(RESULTS, auto_ack=True)
    trial.expect(json.loads(body)["status"], "SUCCESS", "as the first result")
    return figures


def _declare(trial):
    trial.declare(QUEUE)
    trial.declare(RESULTS)


def _launch_worker(trial):
    options = ("--concurrency=2", "--without-gossip", "--without-mingle", "--without-heartbeat")
    trial.python(
        "celery", f"--app={__name__}", "worker", *options, CELERY_BROKER_URL=trial.broker_url
    )
