"""APScheduler 3: a `BackgroundScheduler` on `SQLAlchemyJobStore`, with its default ten threads.

Each cron job publishes one persistent message to a quorum queue and waits for the confirm, on one
of ten connections that are already open; or it sends a Celery task. SQLite is in WAL mode with full
sync, as ours is, and PostgreSQL is reached through psycopg 3. No late job is dropped as a misfire.
APScheduler keeps no history of runs.
"""

import json
import pickle
import queue
import sys
import time
from datetime import UTC, datetime

from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.cron import CronTrigger

from benchmarks.peers import celery_peer
from benchmarks.trial import PATIENCE_SECONDS, apart, open_channel
from benchmarks.workload import (
    BODY,
    JOB_DATA,
    PERSISTENT,
    QUORUM,
    cron_times,
    in_good_time,
    trigger_data,
)

QUEUE = "apscheduler"
MODULE = "benchmarks.peers.apscheduler_peer"
THREADS = 10

_channels = queue.SimpleQueue()


def burst(trial, store, count, expressions, function="publish"):
    trial.declare(QUEUE, QUORUM)
    due = _start(trial, store, function, count, expressions, 0)
    return {"rate": trial.filling_rate(QUEUE, count, due)}


def lateness(trial, store, count, gap):
    trial.declare(QUEUE, QUORUM)
    return trial.lateness(QUEUE, count, _start(trial, store, "publish", count, count, gap), gap)


def feeding_celery(trial, store, count):
    """Until Celery's results are in their queue. Nothing puts them in a database."""
    celery_peer.serve(trial, count)
    due = _start(trial, store, "send_task", count, 1, 0)
    return {"rate": trial.filling_rate(celery_peer.RESULTS, count, due)}


def add(trial, store, count):
    database = trial.database(store)
    seconds = apart(_time_adding, database.sqlalchemy_url, count)
    trial.expect(database.value("SELECT count(*) FROM apscheduler_jobs"), count, "jobs")
    return {"rate": count / seconds}


def publish(body=BODY):
    channel = _channels.get()
    channel.basic_publish("", QUEUE, body, PERSISTENT, mandatory=True)
    _channels.put(channel)


def publish_json(**data):
    publish(json.dumps(data))


def send_task():
    celery_peer.TASKS["noop"].apply_async(reply_to=celery_peer.RESULTS)


def serve(url, broker_url, function, count, expressions, gap):
    count, gap = int(count), float(gap)
    for _ in range(THREADS):
        channel = open_channel(broker_url)
        channel.confirm_delivery()
        _channels.put(channel)
    scheduler, store = _paused_scheduler(url)
    crons = _crons(int(expressions))
    model = scheduler.add_job(f"{MODULE}:{function}", crons[0]).__getstate__()

    def fill(due):
        rows = []
        for i in range(count):
            at = datetime.fromtimestamp(due + i * gap, UTC)
            state = model | {"id": str(i), "trigger": crons[i % len(crons)], "next_run_time": at}
            if function == "publish_json":
                state["kwargs"] = JOB_DATA | trigger_data(i)
            pickled = pickle.dumps(state, store.pickle_protocol)
            rows.append({"id": str(i), "next_run_time": at.timestamp(), "job_state": pickled})
        with store.engine.begin() as connection:
            connection.execute(store.jobs_t.insert(), rows)

    store.remove_all_jobs()
    due = in_good_time(fill, store.remove_all_jobs, lead=0.4 + count / 8000)
    scheduler.resume()
    print(f"due at {due};", flush=True)
    time.sleep(PATIENCE_SECONDS)


def _start(trial, store, *arguments):
    url, broker = trial.database(store).sqlalchemy_url, trial.broker_url
    trial.python(MODULE, url, broker, *arguments, CELERY_BROKER_URL=broker)
    return float(trial.wait_for_line(r"due at ([\d.]+);")[1])


def _paused_scheduler(url):
    store = SQLAlchemyJobStore(url)
    if url.startswith("sqlite"):
        with store.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    scheduler = BackgroundScheduler(
        jobstores={"default": store}, job_defaults={"misfire_grace_time": None}, timezone=UTC
    )
    scheduler.start(paused=True)
    return scheduler, store


def _crons(count):
    return [CronTrigger(second=s, minute=m, hour=h, timezone=UTC) for s, m, h in cron_times(count)]


def _time_adding(url, count):
    scheduler, _ = _paused_scheduler(url)
    crons = _crons(1000)
    began = time.time()
    for i in range(count):
        scheduler.add_job(publish, crons[i % len(crons)])
    return time.time() - began


if __name__ == "__main__":
    # Stored jobs name their function by this module's real name, so serve from that copy of it.
    from benchmarks.peers import apscheduler_peer

    apscheduler_peer.serve(*sys.argv[1:])
