"""Has django-celery-beat fill its tables, and prints what its own scheduler would send and when."""

import json
import sys
from datetime import UTC, datetime, timedelta
from importlib import import_module
from unittest.mock import patch
from zoneinfo import ZoneInfo

import django
from django.core.management import call_command

sys.path.insert(0, ".")
app = import_module("shop").app
django.setup()
models = import_module("django_celery_beat.models")
ModelEntry = import_module("django_celery_beat.schedulers").ModelEntry

call_command("migrate", verbosity=0)
NOW = datetime.now(UTC).replace(microsecond=0)
FAR = datetime(2060, 1, 5, 8, 0, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)


def task(name, task="shop.tidy", **fields):
    models.PeriodicTask.objects.create(name=name, task=task, **fields)


def crontab(zone="UTC", **fields):
    return models.CrontabSchedule.objects.create(timezone=ZoneInfo(zone), **fields)


def interval(every, period):
    return models.IntervalSchedule.objects.create(every=every, period=period)


def clocked(at):
    return models.ClockedSchedule.objects.create(clocked_time=at)


nine = crontab("America/New_York", minute="0", hour="9")
task("mornings", crontab=nine, last_run_at=FAR, args='[7, "café"]', kwargs='{"dry": true}')
task(
    "both-days",
    crontab=crontab(minute="5", hour="4", day_of_month="1-7", day_of_week="mon"),
    last_run_at=FAR,
)
task(
    "steps",
    crontab=crontab("Asia/Kolkata", minute="*/25", hour="22-2", day_of_week="6,0"),
    last_run_at=FAR,
)
task("expiring", crontab=nine, last_run_at=FAR, expires=FAR + 100 * HOUR)
task("overdue", interval=interval(2, "hours"), last_run_at=NOW - 3 * HOUR, total_run_count=4)
task("counted", interval=interval(90, "seconds"), last_run_at=NOW + HOUR)
task("new", interval=interval(3, "days"))
task("starts-later", interval=interval(7, "minutes"), start_time=FAR)
task("once", clocked=clocked(FAR), one_off=True, task="shop.mail")
task("once-by-crontab", crontab=nine, one_off=True, last_run_at=FAR)
task(
    "routed",
    crontab=nine,
    last_run_at=FAR,
    queue="urgent",
    priority=7,
    headers='{"a": "b"}',
    expire_seconds=60,
)
task("disabled", crontab=nine, enabled=False)
task("done", clocked=clocked(NOW - HOUR), one_off=True, enabled=False)
task("broken", crontab=nine, args="[1,")
sunrise = models.SolarSchedule.objects.create(event="sunrise", latitude=1, longitude=1)
task("solar", solar=sunrise)


def is_due(model, at):
    """Ask beat's own entry, with its clock at this time."""

    class Clock(datetime):
        @classmethod
        def now(cls, tz=None):
            return at.astimezone(tz)

    with (
        patch("django_celery_beat.tzcrontab.datetime", Clock),
        patch(
            "celery.schedules.BaseSchedule.now",
            lambda self: at.astimezone(getattr(self, "tz", UTC)),
        ),
        patch.object(ModelEntry, "_default_now", lambda self: at),
        patch.object(models.PeriodicTask, "save"),
    ):
        return ModelEntry(model, app).is_due()


def fires(model):
    """Move the clock as beat would sleep, and record each run."""
    found, at = [], model.last_run_at or model.date_changed
    while len(found) < 50 and model.enabled:
        due, wait = is_due(model, at)
        if due:
            found.append(at.isoformat())
            model.last_run_at, model.total_run_count = at, model.total_run_count + 1
        elif model.enabled:
            at += timedelta(seconds=max(wait, 1e-6))
            # Beat rounds the wait for a start up to a whole second.
            at = min(at, model.start_time) if model.start_time and not found else at
    return found


compared = models.PeriodicTask.objects.filter(enabled=True).exclude(name__in=["broken", "solar"])
print(json.dumps({model.name: fires(model) for model in compared}))
