"""An ordinary Celery application, which knows nothing of Dispatcher."""

import os
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

from celery import Celery
from celery.exceptions import Ignore

app = Celery("shop", broker=os.environ["AMQP_URL"], backend="rpc://")


@app.task(name="shop.add", bind=True)
def add(task, first, second):
    return {"sum": first + second, "id": task.request.id, "tenant": task.request.headers["tenant"]}


@app.task(name="shop.fail")
def fail():
    raise LookupError("no such order")


@app.task(name="shop.flaky", bind=True)
def flaky(task):
    if not task.request.retries:
        raise task.retry(countdown=1, exc=KeyError())
    return task.request.retries


@app.task(name="shop.quiet", ignore_result=True)
def quiet():
    return "heard"


@app.task(name="shop.write")
def write(path, text):
    Path(path).write_text(text)


@app.task(name="shop.next_day")
def next_day(day):
    return {"day": day + timedelta(days=1), "id": UUID(int=1), "total": Decimal("1.50")}


@app.task(name="shop.ignored")
def ignored():
    raise Ignore
