"""Each way to enqueue, one call after another. Nothing else runs, so this is the caller's cost."""

import asyncio
import json
import socket
import time
from http.client import HTTPConnection
from itertools import count

import psycopg

from benchmarks import fillings
from benchmarks.databases import POSTGRES
from benchmarks.measurements import everyday
from benchmarks.trial import apart
from dispatcher import Scheduler

TOKEN = "the-benchmarks-own-token"
LARGE = {"text": "x" * 100_000}


def plain(url, calls, data=None):
    with Scheduler(url) as scheduler:
        return _rate(lambda: scheduler.enqueue("noop", data), calls)


def large(url, calls):
    return plain(url, calls, LARGE)


def keyed(url, calls):
    keys = map(str, count())
    with Scheduler(url) as scheduler:
        return _rate(lambda: scheduler.enqueue("noop", key=next(keys)), calls)


def awaited(url, calls):
    async def call(times):
        for _ in range(times):
            await scheduler.aenqueue("noop")

    with Scheduler(url) as scheduler:
        asyncio.run(call(everyday.WARM_UP))
        began = time.time()
        asyncio.run(call(calls))
        return calls / (time.time() - began)


def in_transaction(url, calls):
    def call():
        scheduler.enqueue("noop", connection=connection)
        connection.commit()

    with Scheduler(url) as scheduler, psycopg.connect(url) as connection:
        return _rate(call, calls)


def in_django(url, calls):
    import django
    from django.conf import settings
    from django.db import transaction

    given = psycopg.conninfo.conninfo_to_dict(url)
    database = {name.upper().removeprefix("DB"): value for name, value in given.items()}
    settings.configure(
        INSTALLED_APPS=["dispatcher.django"],
        DATABASES={"default": {"ENGINE": "django.db.backends.postgresql", **database}},
    )
    django.setup()
    from dispatcher.django import scheduler

    return _rate(transaction.atomic(lambda: scheduler.enqueue("noop")), calls)


def python(trial, way, calls):
    database = trial.database(POSTGRES, fillings.jobs)
    return _checked(trial, database, apart(way, database.url, calls), calls)


def http(trial, calls):
    def call():
        connection.request("POST", "/api/enqueue", json.dumps({"job": "noop"}), headers)
        connection.getresponse().read()

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    database, port = trial.database(POSTGRES, fillings.jobs), trial.reserve_port()
    trial.python("dispatcher", "web", "--port", port, "--token", TOKEN, "--db", database.url)
    trial.wait(is_listening, "the web server")
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    trial.callback(connection.close)
    return _checked(trial, database, _rate(call, calls), calls)


def command_line(trial):
    url = trial.database(POSTGRES, fillings.jobs).url
    seconds = everyday.program(trial, "-m", "dispatcher", "enqueue", "noop", "--db", url)["seconds"]
    return {"rate": 1 / seconds}


def _rate(call, calls):
    for _ in range(everyday.WARM_UP):
        call()
    began = time.time()
    for _ in range(calls):
        call()
    return calls / (time.time() - began)


def _checked(trial, database, rate, calls):
    stored = database.value("SELECT count(*) FROM dispatcher_live_runs")
    trial.expect(stored, everyday.WARM_UP + calls, "runs")
    return {"rate": rate}
