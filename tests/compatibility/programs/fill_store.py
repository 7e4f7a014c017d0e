"""Store every kind of definition, some finished runs, and some that have yet to finish."""

from datetime import UTC, datetime, timedelta

import jobs  # noqa: F401

from dispatcher import At, CalendarInterval, Cron, Every, RRule, Scheduler

with Scheduler(broker="embedded") as scheduler:
    scheduler.add_job("echo", "jobs.echo", data={"raw": b"\0"}, tags=["kept"], timeout="1m")
    scheduler.add_job("count", "jobs.count", overlap="wait", persist_state=True)
    scheduler.add_job("fail_once", "jobs.fail_once", retries=1, backoff="10ms")
    scheduler.add_job("paused", "jobs.echo")
    scheduler.add_job("mail", publish={"routing_key": "mail"})
    scheduler.start()
    scheduler.enqueue("count").result("60s")
    scheduler.enqueue("fail_once").result("60s")

with Scheduler() as scheduler:
    start = "2100-01-01T00:00:00Z"
    scheduler.add_calendar("closed", holidays="DE-BY")
    scheduler.add_calendar("weekend", weekdays=["sat", "sun"])
    for key, schedule in {
        "cron": Cron("0 0 9 L * ?", timezone="Europe/Berlin", start=start),
        "every": Every("36h", start=start),
        "months": CalendarInterval("1 month", start=start),
        "rule": RRule("FREQ=WEEKLY;BYDAY=TU", start=start),
    }.items():
        scheduler.add_trigger(f"later/{key}", "echo", schedule, calendars=["closed", "weekend"])
    scheduler.add_trigger("due", "echo", At(datetime.now(UTC)), misfire_threshold="1h")
    scheduler.pause("paused", reason="stocktaking")

    scheduler.enqueue("echo", {"text": "żółć"}, key="pending", priority=3)
    scheduler.enqueue("echo", key="delayed", after=timedelta(days=1))
    scheduler.enqueue("count", key="limited")
    scheduler.enqueue("paused", key="paused")
    scheduler.cancel(scheduler.enqueue("echo", after="1h"))
