"""Use each dependency through Dispatcher, beside a worker of jobs.py."""

import json
import os
import threading
from datetime import UTC, date, datetime
from pathlib import Path
from urllib.request import Request, urlopen

from opentelemetry import trace
from prometheus_client import generate_latest
from sqlalchemy import create_engine

from dispatcher import Cron, Every, InvalidInput, RRule, Scheduler
from dispatcher.metrics import scheduler_registry
from dispatcher.web import serve_in_background

TOKEN = "a-token-of-enough-length"
ICS = """BEGIN:VCALENDAR
BEGIN:VEVENT
UID:works
DTSTART;TZID=W. Europe Standard Time:20300102T000000
DURATION:P1D
RRULE:FREQ=DAILY;COUNT=2
END:VEVENT
END:VCALENDAR
"""


def use_schedules(scheduler):
    Path("works.ics").write_text(ICS)
    scheduler.add_calendar("works", ics="works.ics")
    scheduler.add_calendar("holidays", holidays="DE-BY")
    mornings = Cron("0 0 9 * * ?", timezone="Europe/Berlin")
    scheduler.add_trigger("mornings", "echo", mornings, calendars=["works", "holidays"])
    fires = scheduler.upcoming("mornings", 3, after=datetime(2030, 1, 1, tzinfo=UTC))
    assert [fire.day for fire in fires] == [4, 5, 7], fires

    rule = RRule("FREQ=MONTHLY;BYDAY=-1FR", start="2030-01-01T00:00:00Z")
    assert rule.next_after(datetime(2030, 2, 1, tzinfo=UTC)).date() == date(2030, 2, 22)

    # Before 6.2.1, croniter passes over the end of February when it searches backwards.
    period = datetime(2024, 1, 1, tzinfo=UTC), datetime(2024, 3, 10, tzinfo=UTC)
    assert Cron("0 0 12 29,30,31 * ?").last_between(*period).date() == date(2024, 2, 29)

    # Today may be a holiday or not, so one of these two triggers fires.
    Path("past.ics").write_text(ICS.replace("2030", "2020"))
    scheduler.add_calendar("past", ics="past.ics")
    scheduler.add_calendar("only-holidays", holidays="DE-BY", invert=True)
    succeeded = threading.Event()
    scheduler.listen(lambda event: event.trigger and succeeded.set(), ["run.succeeded"])
    for name in ("holidays", "only-holidays"):
        scheduler.add_trigger(name, "echo", Every("200ms"), calendars=[name, "past"])
    assert succeeded.wait(60), "no trigger fired"


def use_callers_transaction(scheduler):
    url = os.environ["DISPATCHER_DB"].replace("postgresql:", "postgresql+psycopg:")
    with create_engine(url).connect() as connection:
        scheduler.enqueue("echo", {"kept": False}, key="once", connection=connection)
        connection.rollback()
        run = scheduler.enqueue("echo", {"kept": True}, key="once", connection=connection)
        connection.commit()
    assert run.result("60s") == {"kept": True}

    try:
        Scheduler("postgresql://127.0.0.1/name?port=x")
    except InvalidInput:
        return
    raise AssertionError("a port that is no number was accepted")


def use_tracing(scheduler):
    span = trace.NonRecordingSpan(trace.SpanContext(1, 2, is_remote=False))
    with trace.use_span(span):
        data = {"at": datetime(2030, 1, 2, tzinfo=UTC), "raw": b"\0"}
        assert scheduler.enqueue("echo", data).result("60s") == data


def use_web(scheduler):
    with serve_in_background(scheduler, port=0, token=TOKEN) as server:

        def fetch(path, body=None):
            headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
            url = server.url.partition("/?")[0].rstrip("/") + path
            with urlopen(Request(url, body, headers), timeout=60) as response:
                return response.read().decode()

        assert "mornings" in fetch("/")
        assert "mornings" in fetch("/api/triggers")
        assert "/api/runs" in json.loads(fetch("/api/openapi.json"))["paths"]


with Scheduler() as scheduler:
    registry = scheduler_registry(scheduler)
    scheduler.add_job("echo", "jobs.echo")
    scheduler.start()
    use_schedules(scheduler)
    use_callers_transaction(scheduler)
    use_tracing(scheduler)
    use_web(scheduler)
    assert b"dispatcher_store_up 1.0" in generate_latest(registry)
