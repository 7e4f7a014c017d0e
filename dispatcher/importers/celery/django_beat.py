"""Imports the periodic tasks in django-celery-beat's tables as publish jobs."""

import json
import os
import sys
from contextlib import redirect_stdout
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from celery import Celery, current_app, schedules
from kombu.utils.json import object_hook

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked
from dispatcher.importers.celery.beat import add_pair, give_deadline, note_settings
from dispatcher.importers.celery.message import job_fields
from dispatcher.importers.celery.schedules import timing_fields
from dispatcher.importers.database import open_tables
from dispatcher.importers.draft import Draft, Imported, NotCarried, catch_up
from dispatcher.process.module_loader import search_for_modules_in
from dispatcher.schedules import parse_zone, schedule_from_fields

_TABLES = ("periodictask", "crontabschedule", "intervalschedule", "clockedschedule")
_CRONTAB_FIELDS = ("minute", "hour", "day_of_week", "day_of_month", "month_of_year")
_MILLISECOND = timedelta(milliseconds=1)

# Each table's rows, by their id.
_Rows = dict[str, dict[int, Any]]


def import_django_beat(
    url: str | None, app: Any, now: datetime, *, group: str = "celery"
) -> Imported:
    """Import from the database at `url`, or else from Django's. `app` routes the tasks."""
    rows = _rows_through_django() if url is None else _rows_at(url)
    if not rows["periodictask"]:
        raise InvalidInput("the database has no periodic tasks; check that it is the right one")
    draft = Draft("Imported from django-celery-beat's tables.", now)
    if app is None:
        # A Django project makes its Celery app as its settings are imported.
        app = current_app if url is None else Celery(set_as_current=False)
    if app.main in (None, "default"):
        draft.note(
            'No Celery app was loaded, so a task whose entry names no queue goes to "celery". '
            "If the app has routes or another default queue, pass --app."
        )
    note_settings(app, draft)
    draft.note(
        "Each trigger goes on from its last run. Beat saves those when it stops, "
        "so stop it before the import that you apply."
    )
    for task in sorted(rows["periodictask"].values(), key=lambda task: task.name):
        job, trigger = add_pair(draft, group, task.name, f"task {task.id}")
        with job.left_out_if_faulty():
            description = " ".join((task.description or "").split())[:2000]
            job.fields = {"description": description or None}
            job.fields |= job_fields(app, _entry(task), job.notes)
        with trigger.left_out_if_faulty():
            trigger.fields |= _timing(task, rows, _only_zone(app), now, trigger.notes)
        trigger.fields["paused"] = not task.enabled or None
        catch_up(trigger)
        give_deadline(app, trigger, draft)
    return draft.finish()


def _rows_at(url: str) -> _Rows:
    with open_tables(url, "django_celery_beat_") as tables:
        return {name: {row.id: row for row in tables.rows(name)} for name in _TABLES}


def _rows_through_django() -> _Rows:
    if not os.environ.get("DJANGO_SETTINGS_MODULE"):
        raise InvalidInput(
            "no database is named; give its URL, pass --app, or set DJANGO_SETTINGS_MODULE"
        )
    search_for_modules_in(Path.cwd())
    try:
        # Whatever the project prints must stay out of the schedule file.
        with redirect_stdout(sys.stderr):
            import django
            from django.apps import apps

            django.setup()
            current_app.loader.import_default_modules()
            models = {name: apps.get_model("django_celery_beat", name) for name in _TABLES}
            return {
                name: {row["id"]: SimpleNamespace(**row) for row in model.objects.values()}
                for name, model in models.items()
            }
    except Exception as error:  # It may come from the project's own code.
        raise InvalidInput(
            f"Django can't read the tables: {type(error).__name__}: "
            f"{short_repr(masked(str(error)), 200)}; run this where manage.py works"
        ) from None


def _only_zone(app: Any) -> tzinfo | None:
    """The app's zone, if the project has told beat to ignore the zone of each crontab."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is None or not settings.configured:
        return None
    is_aware = getattr(settings, "DJANGO_CELERY_BEAT_TZ_AWARE", True)
    return None if is_aware else parse_zone(str(app.timezone))


def _entry(task: Any) -> SimpleNamespace:
    """The task's message, in the form of an entry of `beat_schedule`."""
    try:
        args, kwargs, headers = (
            json.loads(text or empty, object_hook=object_hook)
            for text, empty in ((task.args, "[]"), (task.kwargs, "{}"), (task.headers, "{}"))
        )
        headers = {**headers, "periodic_task_name": task.name}
    except (ValueError, TypeError, ArithmeticError, RecursionError):
        raise NotCarried("Its arguments or headers are not valid JSON. Mend them.") from None
    given = {name: getattr(task, name) for name in ("queue", "exchange", "routing_key", "priority")}
    given |= {"headers": headers, "expires": task.expire_seconds or None}
    options = {name: value for name, value in given.items() if value not in (None, "")}
    return SimpleNamespace(task=task.task, args=args, kwargs=kwargs, options=options)


def _timing(
    task: Any, rows: _Rows, only_zone: tzinfo | None, now: datetime, notes: list[str]
) -> dict[str, Any]:
    start, expires = _instant(task.start_time), _instant(task.expires)
    if expires and expires <= now:
        raise NotCarried("It has expired.")
    # Beat counts from the last edit of a task that has not run, unless it has a start.
    last = _instant(task.last_run_at) or (None if start else _instant(task.date_changed))
    if interval := rows["intervalschedule"].get(task.interval_id):
        try:
            every = timedelta(**{interval.period: interval.every})
            first = last and last + every
        except (TypeError, OverflowError):
            raise NotCarried(
                f"Its interval of {interval.every} {interval.period} is not valid."
            ) from None
        fields = timing_fields(schedules.schedule(every), UTC, now, [])
    elif crontab := rows["crontabschedule"].get(task.crontab_id):
        zone = only_zone or parse_zone(str(crontab.timezone))
        fields = timing_fields(_crontab(crontab), zone, now, notes)
        after = max(filter(None, [last, start and start - _MILLISECOND]))
        first = schedule_from_fields(fields).next_after(after)
    elif clocked := rows["clockedschedule"].get(task.clocked_id):
        fields, first = {}, _instant(clocked.clocked_time)
    else:
        kind = "A solar schedule" if task.solar_id else "A task with no schedule"
        raise NotCarried(f"{kind} has no equivalent. Give the job a trigger of your own.")
    first = max(filter(None, [first, start]), default=now)
    if fields and not task.one_off:
        return fields | {"start": first, "end": expires and expires - _MILLISECOND}
    # Beat disables a one-off after its run, and then forgets that it ran.
    if task.total_run_count or (not task.enabled and first <= now):
        raise NotCarried("It is a one-off that has run, or that was disabled when it was due.")
    if expires and expires <= first:
        raise NotCarried("It expires before its one run.")
    return {"at": first}


def _crontab(row: Any) -> Any:
    try:
        return schedules.crontab(**{name: getattr(row, name) for name in _CRONTAB_FIELDS})
    except (ValueError, schedules.ParseException) as error:
        raise NotCarried(f"Beat can't read its crontab either: {short_repr(str(error))}.") from None


def _instant(stored: datetime | str | None) -> datetime | None:
    """Django stores UTC in a database that keeps no zones. SQLite gives it as text."""
    if stored is None:
        return None
    moment = datetime.fromisoformat(stored) if isinstance(stored, str) else stored
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
