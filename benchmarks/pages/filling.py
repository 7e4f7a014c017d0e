"""Fills a store with ten runs for each trigger, in awkward shapes.

One job has all the triggers, one trigger has a tenth of the runs, three tenths are a backlog, and
each of the day's failures has an error of its own.
"""

from datetime import timedelta

from benchmarks.fillings import EACH_LATER, TIMES
from consumers import handler
from dispatcher import RunRequest
from dispatcher.common.times import SECOND, to_micros
from dispatcher.store.ids import id_floor

MINUTE = 60 * SECOND
DAY = 1440 * MINUTE
DATA = {"order": 1000008, "customer": {"id": "c-42", "email": "a@example.com"}, "note": "x" * 120}


@handler(name="pages.noop")
def noop(**data):
    pass


def fill(scheduler, database, size):
    """The engine writes one row of each kind, and SQL multiplies them. Returns names for PATHS."""
    job = {"handler": "pages.noop"}
    scheduler.apply(
        {
            "jobs": {"hub": {**job, "tags": "hub"}, "busy": job},
            "triggers": {
                "model": {"job": "hub", "cron": "0 * * * *", "data": DATA},
                "busy": {"job": "busy", "every": "10m"},
            },
        }
    )
    scheduler.advance("1h")
    now, done = to_micros(scheduler.now), scheduler.runs(job="hub")[0].id
    batch = scheduler.enqueue_batch([RunRequest(job="hub")]).id
    scheduler.run_due()
    scheduler.pause("tag:many", reason="so that paused triggers must be counted")
    delayed = scheduler.enqueue("hub", after="1d").id
    with scheduler.workers_away():
        queued = scheduler.enqueue("hub").id
        scheduler.run_due()
    pending = scheduler.enqueue("hub").id

    def multiply(table, count, model, **changes):
        database.multiply(f"dispatcher_{table}", count, model, **changes)

    trigger, own = f"'all/' || (1000000 + i % {size})", f"'own/' || (1000000 + i % {size // 10})"
    multiply("triggers", size, "key = 'model'", key=trigger, group_name="'all'")
    multiply("mentions", size, "owner = 'model'", owner=trigger)
    multiply("jobs", size // 10, "key = 'hub'", key=own, group_name="'own'")
    multiply("mentions", size // 10, "owner = 'hub'", owner=own, target="'many'")
    multiply("changes", size, "key = 'model'", key=trigger, id="'00-' || (1000000 + i)")
    multiply(
        "tallies", 30 * 1440, f"minute = {now}", minute=f"minute - (i + 1) * {MINUTE}", queue="'q'"
    )

    first_ids = []

    def runs(table, count, model, **changes):
        start = f"{id_floor(now - 30 * DAY + len(first_ids))}8000-"
        first_ids.append(f"{start}100000000000")
        multiply(table, count, f"id = '{model}'", id=f"'{start}' || (100000000000 + i)", **changes)
        return first_ids[-1]

    def history(count, span=29 * DAY, **changes):
        at = f"{now - span + len(first_ids)} + CAST(i AS bigint) * {span * 28 // 29 // count}"
        if "reason" in changes:
            changes["until"] = f"{at} + {SECOND}"
        return runs("history", count, done, **dict.fromkeys(TIMES, at), **changes)

    def earlier(*times):
        return {name: f"{name} - i" for name in times}

    history(size, job="'busy'", trigger="'busy'")
    enqueued = {"job": own, "trigger": "NULL", "origin": "'enqueue'"}
    history(size * 8 // 10, **enqueued, key="'order-' || (1000000 + i)")
    history(size // 10, **enqueued, lane="'t' || i % 100")
    history(size // 10, **enqueued, batch=f"'{batch}'")
    middle = history(size * 44 // 10, trigger=trigger)
    history(size * 4 // 10, trigger=trigger, state="'skipped'", reason="'misfire'")
    failure = {"trigger": trigger, "state": "'failed'", "error": "'KeyError: no order ' || i"}
    history(size // 10, **failure)
    failed = history(size // 10, DAY, **failure)
    runs("live_runs", size // 2, queued, **earlier("ready_at", "sent_at", "queued_at"))
    runs("live_runs", size * 3 // 2, pending, **earlier("ready_at"))
    runs("live_runs", size, delayed, **EACH_LATER)
    database.disconnect()
    return {
        "batch": batch,
        "failed": failed,
        "queued": queued,
        "middle": f"{now - 5 * DAY}_{middle}",
        "week_ago": f"{scheduler.now - timedelta(days=7):%Y-%m-%dT%H:%M:%SZ}",
    }
