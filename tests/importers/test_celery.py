import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest
from celery import Celery, signals
from celery.beat import BeatLazyFunc, Scheduler
from celery.schedules import BaseSchedule, crontab, maybe_schedule, schedule, solar
from kombu import Exchange, Queue
from kombu.utils.json import loads

from dispatcher.common.errors import InvalidInput
from dispatcher.definitions.tagged_values import untagged
from dispatcher.importers.celery.beat import import_celery
from tests.importers.support import NOW, applied, document, fires, says


class Lunar(BaseSchedule):
    pass


class Sunset(solar):
    __init__ = BaseSchedule.__init__  # Solar's own needs an astronomy package.


class Fiscal(crontab):
    pass


def tidy(*args, **kwargs):
    pass


def app_with(settings=None, **entry):
    app = Celery("shop", set_as_current=False, broker="memory://")
    app.conf.update(settings or {})
    app.conf.beat_schedule = {"e": {"task": "shop.tidy", "schedule": 60, **entry}}
    return app


def celerys_fires(app):
    entry = app.conf.beat_schedule["e"]
    timing = maybe_schedule(entry["schedule"], entry.get("relative", False), app=app)
    found = [NOW]
    timing.nowfun = lambda: found[-1].astimezone(app.timezone)
    for _ in range(50):
        found.append(found[-1] + timing.remaining_estimate(timing.nowfun()))
    return found[1:]


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
@pytest.mark.parametrize(
    "entry",
    [
        lambda: {"schedule": crontab()},
        lambda: {"schedule": crontab(minute="*/7", hour="3,17-22", day_of_week="thu,fri")},
        lambda: {"schedule": crontab(0, 9, day_of_month="1-7", day_of_week="mon")},
        lambda: {"schedule": crontab(30, 7, day_of_month=13, day_of_week=5)},
        lambda: {"schedule": crontab(0, 6, day_of_month="*/2", day_of_week="0-3")},
        lambda: {"schedule": crontab(0, 6, day_of_month="2-30/3", day_of_week="*/2")},
        lambda: {"schedule": crontab(0, 0, day_of_month=31, month_of_year="*/2")},
        lambda: {"schedule": crontab([5, 50], "22-1", day_of_week="sat-sun")},
        lambda: {"schedule": 30},
        lambda: {"schedule": 0.25},
        lambda: {"schedule": timedelta(days=3, minutes=1)},
        lambda: {"schedule": timedelta(seconds=45), "relative": True},
        lambda: {"schedule": timedelta(seconds=150), "relative": True},
        lambda: {"schedule": timedelta(minutes=170), "relative": True},
        lambda: {"schedule": schedule(timedelta(days=2, hours=20), relative=True)},
    ],
)
def test_the_next_fifty_fires_are_celerys_own(entry, zone):
    app = app_with({"timezone": zone}, **entry())

    with applied(import_celery(app, NOW)) as scheduler:
        assert fires(scheduler, "celery/e") == celerys_fires(app)


TOPIC = Queue("feeds", Exchange("media", "topic"), routing_key="feed.#")


@pytest.mark.parametrize(
    ("settings", "task_options", "options"),
    [
        ({}, {}, {}),
        ({"task_default_queue": "main", "task_default_priority": 2}, {}, {}),
        ({"task_routes": {"shop.*": {"queue": "shop", "priority": 3}}}, {}, {}),
        ({"task_routes": [lambda name, args, *_, **__: {"queue": f"q{args[0]}"}]}, {}, {}),
        ({"task_routes": {"shop.*": "shop"}}, {"queue": "own"}, {}),
        ({"task_routes": {"shop.*": "shop"}}, {"queue": "own"}, {"queue": "urgent", "priority": 7}),
        ({"task_queues": [TOPIC]}, {}, {"queue": "feeds"}),
        ({"task_queues": [TOPIC]}, {}, {"queue": "feeds", "routing_key": "feed.rss"}),
        ({}, {}, {"exchange": "direct", "routing_key": "k", "headers": {"tenant": "a"}}),
    ],
)
@pytest.mark.filterwarnings("ignore::celery.exceptions.CDeprecationWarning")
def test_the_message_is_the_one_that_beat_sends(settings, task_options, options):
    kwargs = {"day": datetime(2030, 1, 1, tzinfo=UTC), "total": Decimal("1.50"), "tags": ("a",)}
    app = app_with(settings, args=(1, "two"), kwargs=kwargs, options=options)
    app.task(name="shop.tidy", shared=False, **task_options)(tidy)
    job = document(import_celery(app, NOW))["jobs"]["celery/e"]
    sent = {}

    def record(**message):
        sent.update(message)

    signals.before_task_publish.connect(record)
    try:
        beat = Scheduler(app)
        beat.apply_async(beat.schedule["e"])
    finally:
        signals.before_task_publish.disconnect(record)

    publish = job["publish"]
    assert publish.get("exchange", "") == sent["exchange"]
    assert publish["routing_key"] == sent["routing_key"]
    assert publish.get("properties", {}).get("priority") == sent["properties"].get("priority")
    assert publish["task"] == sent["headers"]["task"]
    assert publish["headers"].items() <= sent["headers"].items()
    assert publish["args"] == list(sent["body"][0])
    assert loads(json.dumps(job["data"])) == sent["body"][1] | {"tags": ["a"]}


@pytest.mark.parametrize(
    ("settings", "entry", "words", "sections"),
    [
        ({}, {"schedule": Lunar()}, "custom schedule (Lunar)", {"jobs"}),
        ({}, {"schedule": Sunset()}, "solar schedule", {"jobs"}),
        ({}, {"schedule": Fiscal()}, "custom schedule (Fiscal)", {"jobs"}),
        ({}, {"args": [BeatLazyFunc(list)]}, "not plain data", set()),
        ({}, {"kwargs": {"a": float("nan")}}, "LEFT OUT", set()),
        ({"task_create_missing_queues": False}, {"options": {"queue": "x"}}, "Routing it", set()),
        ({}, {"options": {"countdown": 5}}, "'countdown' is not carried", None),
        ({}, {"options": {"expires": 5}}, "became the message's expiration", None),
        ({}, {"schedule": 1 / 3}, "rounded to milliseconds", None),
        ({}, {}, "broker is not RabbitMQ", None),
        ({"accept_content": ["pickle"]}, {}, "accept_content", None),
        ({"beat_scheduler": "shop:Database"}, {}, "are not read", None),
        ({"beat_cron_starting_deadline": 30}, {"schedule": crontab()}, "misfire_threshold", None),
        ({"timezone": "Europe/Berlin"}, {"schedule": crontab(30, 2)}, "Daylight saving", None),
        ({"result_backend": "file:///results"}, {}, "backend_cleanup is included", None),
    ],
)
def test_differences_are_named(settings, entry, words, sections):
    result = import_celery(app_with(settings, **entry), NOW)

    assert says(result, words)
    assert set(document(result)) == ({"jobs", "triggers"} if sections is None else sections)


def test_an_app_on_its_hosts_clock_needs_the_zone_named():
    app = app_with({"enable_utc": False}, schedule=crontab(0, 9))

    with pytest.raises(InvalidInput, match="--timezone"):
        import_celery(app, NOW)
    found = document(import_celery(app, NOW, timezone="Asia/Tokyo"))
    assert found["triggers"]["celery/e"]["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize("entry", [{"schedule": "daily"}, {"schedule": None}, {"argz": []}])
def test_an_entry_that_beat_cannot_run_is_left_out_by_name(entry):
    app = app_with(**entry)
    app.conf.beat_schedule["other"] = {"task": "shop.tidy", "schedule": 60}

    result = import_celery(app, NOW)

    assert says(result, "entry 'e': LEFT OUT")
    assert list(document(result)["triggers"]) == ["celery/other"]


def test_text_that_looks_like_a_placeholder_is_sent_as_it_was(manual_scheduler):
    args = ["{run_id} {{local_date}}"]
    jobs = document(import_celery(app_with({}, args=args), NOW))["jobs"]
    manual_scheduler.apply({"jobs": jobs})
    manual_scheduler.enqueue(*jobs)
    manual_scheduler.run_due()
    assert manual_scheduler.published[0].json()[0] == args


def test_none_is_carried_over():
    result = import_celery(app_with(args=[None], kwargs={"a": None, "b": {"$null": 1}}), NOW)

    job = document(result)["jobs"]["celery/e"]
    assert job["publish"]["args"] == [{"$null": True}]
    assert untagged(job["data"]) == {"a": None, "b": {"$null": 1}}
