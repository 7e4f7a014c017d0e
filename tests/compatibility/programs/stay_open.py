"""An application that uses the store, waits for a line of input, and prints how calls then fail."""

import json
import os
import sqlite3

import psycopg

from dispatcher import Scheduler

url = os.environ["DISPATCHER_DB"]
is_sqlite = url.startswith("sqlite")
connection = sqlite3.connect(url.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(url)
scheduler = Scheduler()
scheduler.add_job("echo", "jobs.echo")
# By the end of this, the driver has prepared its statements.
for n in range(10):
    run = scheduler.enqueue("echo", key=f"own-{n}")
    scheduler.enqueue("echo", key=f"callers-{n}", connection=connection)
    connection.commit()
print("ready")
input()

errors = {}
for name, call in {
    "enqueue": lambda: scheduler.enqueue("echo"),
    "enqueue with a key": lambda: scheduler.enqueue("echo", key="new"),
    "enqueue with a connection": lambda: scheduler.enqueue("echo", connection=connection),
    "cancel": lambda: scheduler.cancel(key="own-0"),
    "cancel with a connection": lambda: scheduler.cancel(key="own-0", connection=connection),
    "result": lambda: run.result("60s"),
    "start": scheduler.start,
}.items():
    try:
        call()
        errors[name] = None
    except Exception as error:
        errors[name] = str(error)
    connection.commit()
print(json.dumps(errors))
