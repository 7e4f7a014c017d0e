"""Imports a Celery app's `beat_schedule` as publish jobs, which its workers take unchanged."""

import sys
from contextlib import redirect_stdout
from datetime import datetime, tzinfo
from pathlib import PurePath
from typing import Any

from celery import Celery
from celery.app.backends import by_url
from celery.app.utils import find_app
from celery.beat import ScheduleEntry
from celery.schedules import crontab

from dispatcher.common.errors import InvalidInput, a_type, short_repr
from dispatcher.common.masking import masked
from dispatcher.importers.celery.message import job_fields
from dispatcher.importers.celery.schedules import timing_fields
from dispatcher.importers.draft import Draft, Entry, Imported
from dispatcher.schedules import parse_zone

_CLEANUP = "celery.backend_cleanup"


def load_app(name: str) -> Any:
    """Import an app as `celery -A NAME beat` does, which runs its code. Nothing is sent."""
    module, colon, attribute = name.partition(":")
    if module.endswith(".py"):
        module = ".".join(PurePath(module).with_suffix("").parts)
    if not all(part.replace("-", "_").isidentifier() for part in module.split(".")) or not all(
        part.isidentifier() for part in attribute.split(".") if part
    ):
        # The text is not repeated, since it may be a broker's URL with its password.
        raise InvalidInput(
            "the app is not a module's name; from the project's folder, give what `celery -A` "
            "takes, such as proj or proj.celery:app"
        )
    try:
        # Whatever the app prints must stay out of the schedule file.
        with redirect_stdout(sys.stderr):
            app = find_app(f"{module}{colon}{attribute}")
            if isinstance(app, Celery):
                app.loader.import_default_modules()
                app.finalize()
                app.conf.get("beat_schedule")  # Settings load on first use, and can fail.
                return app
    except (Exception, SystemExit) as error:
        raise InvalidInput(
            f"the app {name} can't be loaded: {type(error).__name__}: "
            f"{short_repr(masked(str(error)), 200)}; run this where `celery -A` finds it"
        ) from None
    raise InvalidInput(f"{name} is {a_type(app)}, not a Celery app; write MODULE:NAME")


def import_celery(
    app: Any, now: datetime, *, timezone: str | None = None, group: str = "celery"
) -> Imported:
    """Import the app's entries. `timezone` is needed only if the app follows its host's zone."""
    entries = dict(app.conf.beat_schedule or {})
    if not entries:
        raise InvalidInput(
            "the app's beat_schedule is empty; for schedules kept in Django's database, use "
            "`import django-celery-beat`"
        )
    draft = Draft("Imported from Celery's beat_schedule.", now)
    zone = _zone(app, timezone, draft)
    note_settings(app, draft)
    if not str(scheduler := app.conf.beat_scheduler).endswith("PersistentScheduler"):
        draft.note(f"Entries kept by {short_repr(scheduler)} itself are not read.")
    if _CLEANUP not in entries and _needs_cleanup(app):
        draft.note(f"{_CLEANUP} is included, since beat adds it for this result backend.")
        entries[_CLEANUP] = {
            "task": _CLEANUP,
            "schedule": crontab(minute=0, hour=4),
            "options": {"expires": 12 * 3600},
        }
    for name, given in entries.items():
        _add(draft, app, zone, group, str(name), given)
    return draft.finish()


def _add(draft: Draft, app: Any, zone: tzinfo, group: str, name: str, given: Any) -> None:
    place = f"entry {short_repr(name)}"
    try:
        entry = ScheduleEntry(**dict(given, name=name, app=app))
    except (TypeError, ValueError, AttributeError, OverflowError) as error:
        reason = (
            f"Beat refuses it too ({error}). Give it a task, and a number, timedelta or crontab."
        )
        return draft.leave_out(place, reason, is_faulty=True)
    if not isinstance(entry.task, str) or entry.schedule is None:
        return draft.leave_out(
            place, "It needs a task's name and a schedule. Add them.", is_faulty=True
        )
    job, trigger = add_pair(draft, group, name, place)
    with job.left_out_if_faulty():
        job.fields = job_fields(app, entry, job.notes)
    with trigger.left_out_if_faulty():
        trigger.fields |= timing_fields(entry.schedule, zone, draft.now, trigger.notes)
    give_deadline(app, trigger, draft)
    return None


def add_pair(draft: Draft, group: str, name: str, place: str) -> tuple[Entry, Entry]:
    """Start the job and the trigger that one of beat's entries becomes."""
    job = draft.add("jobs", group, name, place)
    trigger = draft.add("triggers", group, name, place, named=False)
    trigger.fields["job"] = job.key
    return job, trigger


def give_deadline(app: Any, trigger: Entry, draft: Draft) -> None:
    deadline = app.conf.beat_cron_starting_deadline
    if deadline is not None and "cron" in trigger.fields:
        threshold = f"{max(1, round(deadline))}s"
        trigger.fields |= {"misfire": "skip", "misfire_threshold": threshold}
        draft.note(
            "beat_cron_starting_deadline became misfire_threshold. After a shorter outage "
            "every missed fire runs, where beat runs one."
        )


def _zone(app: Any, timezone: str | None, draft: Draft) -> tzinfo:
    if app.conf.timezone or app.conf.enable_utc:
        zone = parse_zone(str(app.timezone))
        if timezone is not None and parse_zone(timezone) != zone:
            raise InvalidInput(f"the app's own zone is {zone}; leave --timezone out")
        draft.note(f"Times are in {zone}, the app's zone.")
        return zone
    if timezone is None:
        raise InvalidInput("the app follows its host's zone; name that with --timezone")
    draft.note(f"Times are in {parse_zone(timezone)}, from --timezone.")
    return parse_zone(timezone)


def note_settings(app: Any, draft: Draft) -> None:
    conf = app.conf
    draft.note(
        "Point DISPATCHER_BROKER at the workers' RabbitMQ and virtual host, and stop beat, "
        "or each task is sent twice."
    )
    if not str(conf.broker_url or "amqp").lstrip("['").startswith(("amqp", "pyamqp", "librabbit")):
        draft.note("The app's broker is not RabbitMQ. Its workers must move there to get these.")
    if not {"json", "application/json"} & set(conf.accept_content or ()):
        draft.note('Messages are JSON, which the workers refuse. Add "json" to accept_content.')
    routes = conf.task_routes if isinstance(conf.task_routes, list | tuple) else [conf.task_routes]
    if any(route and not isinstance(route, dict | list | tuple) for route in routes):
        draft.note("The app's router was asked once for each entry, and its answers are fixed.")


def _needs_cleanup(app: Any) -> bool:
    if not (app.conf.result_backend and app.conf.result_expires):
        return False
    try:
        # Only the backend's class is loaded, because an instance might connect.
        backend, _ = by_url(app.conf.result_backend, app.loader)
    except Exception as error:  # It may be the app's own code, or need a missing driver.
        raise InvalidInput(
            f"the app's result backend can't be loaded ({type(error).__name__}); "
            "run this in the workers' environment"
        ) from None
    return not backend.supports_autoexpire
