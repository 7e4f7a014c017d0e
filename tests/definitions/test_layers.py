"""Whose options win, and which job a handler's call goes to."""

import subprocess
import sys
import tomllib
from datetime import date, time
from typing import get_args, get_type_hints

import pytest

from consumers import handler
from dispatcher import Cron, Every, InvalidInput, Scheduler
from dispatcher.common.models import Option
from dispatcher.definitions import keywords
from dispatcher.definitions.job import JobOptions
from dispatcher.definitions.trigger import TriggerOptions
from dispatcher.formats.publish import Publish
from dispatcher.schedules import CALENDAR_FIELDS
from tests.definitions.fleet import release
from tests.support.waiting import wait_until


@pytest.fixture
def api(db_url):
    with Scheduler(db_url) as scheduler:
        yield scheduler


@pytest.fixture
def send():
    @handler(name="shop.send", retries=5, queue="mail", tags="post")
    def send(to: str = "all", dry_run: bool = True): ...

    return send


def test_what_is_stated_wins_even_at_its_default_and_conflicts_give_way(fleet):
    declared = {"retries": 5, "queue": "mail", "persist_state": True, "debounce": "5s"}
    stated = {"handler": "shop.send", "retries": 0, "overlap": "allow", "unique_for": "1h"}
    file = {"jobs": {"mail/bulk": stated}}
    fleet.api.apply(file)
    fleet.start(release(send=declared))

    job = fleet.api.get_job("mail/bulk")
    assert [job.options.get(name) for name in declared] == [0, "mail", False, None]
    assert job.origins == {"queue": "decorator"} | dict.fromkeys(list(stated)[1:], "file")
    assert fleet.api.apply(file).changes == []
    [change] = fleet.api.apply({"jobs": {"mail/bulk": {"handler": "shop.send"}}}).changes
    assert (change.differences["retries"], change.origins["retries"]) == ((0, 5), "decorator")


def test_a_first_enqueue_makes_the_job_with_its_options_and_no_trigger(api):
    @handler(name="shop.tidy", retries=5, queue="mail", tags="post", every="1h")
    def tidy(): ...

    assert api.enqueue(tidy).record().queue == "mail"
    [job] = api.jobs("tag:post")
    assert (job.options["retries"], api.triggers()) == (5, [])


def test_an_enqueuer_of_another_release_changes_nothing(fleet, send):
    fleet.start(release(send={}))
    fleet.api.enqueue(send)
    fleet.api.add_job("mail/x", send)
    assert [job.options["retries"] for job in fleet.api.jobs()] == [0, 0]


@pytest.mark.parametrize("was_enqueued", [False, True])
def test_a_call_that_would_miss_another_jobs_options_is_refused(api, send, was_enqueued):
    api.schedule(send, Every("1h"), key="hourly", data={"to": "ops"})
    if was_enqueued:
        api.enqueue(send)
    api.add_job("mail/x", send, retries=1)

    with pytest.raises(InvalidInput, match=r"run by 'mail/x', whose .* job='mail/x'"):
        api.enqueue(send)
    chosen = send.using(job="mail/x", scheduler=api).enqueue().record()
    assert (chosen.job, chosen.queue) == ("mail/x", "mail")
    assert send.using(job="shop.send", scheduler=api).enqueue().record().job == "shop.send"
    api.add_job("shop.send", send)
    assert api.enqueue(send).record().job == "shop.send"


def test_a_chosen_job_must_run_the_handler(api, send):
    api.add_job("other", "shop.other")
    with pytest.raises(InvalidInput, match=r"'other' runs shop\.other, not shop\.send"):
        send.using(job="other", scheduler=api).enqueue()


def test_scheduling_twice_without_a_key_asks_for_one(api, send):
    for _ in range(2):
        api.schedule(send, Cron("0 9 * * *"))
    for schedule, data in ((Cron("0 17 * * *"), None), (Cron("0 9 * * *"), {"to": "ops"})):
        with pytest.raises(InvalidInput, match="its own key="):
            api.schedule(send, schedule, data=data)
    assert [each.schedule for each in api.triggers()] == [Cron("0 9 * * *")]
    api.remove_trigger("shop.send")
    api.schedule(send, Cron("0 17 * * *"))
    api.schedule(send, Cron("0 18 * * *"), key="shop.send")
    assert [each.schedule for each in api.triggers()] == [Cron("0 18 * * *")]


def test_a_schedules_data_is_its_triggers_and_it_keeps_what_add_job_stated(api, send):
    api.add_job("shop.send", send, timeout="1m", data={"to": "ops"})
    api.schedule(send, Every("1h"), data={"dry_run": False}, retries=1)
    assert api.enqueue(send).record().data == {"to": "ops"}
    assert api.get_trigger("shop.send").data == {"dry_run": False}
    assert api.get_job("shop.send").origins["retries"] == "schedule"

    api.schedule(send, Every("1h"), data={"dry_run": False})
    options = api.get_job("shop.send").options
    assert (options["timeout"], options["retries"]) == ("1m", 5)


def test_embedded_mode_fires_declared_triggers_and_converts_dates_in_a_file():
    seen = set()

    @handler(name="shop.report", every="50ms", data={"day": date(2027, 1, 31)})
    def report(day: date, at: time | None = None):
        seen.add((day, at))

    file = '[jobs.j]\nhandler = "shop.report"\ndata = { day = 2027-02-01, at = 09:30:00 }'
    with Scheduler("memory", "embedded") as scheduler:
        scheduler.apply(tomllib.loads(file))
        scheduler.start()
        scheduler.enqueue("j")
        wait_until(lambda: len(seen) == 2)
    assert seen == {(date(2027, 1, 31), None), (date(2027, 2, 1), time(9, 30))}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retrys": 3}, "unknown option 'retrys'; did you mean 'retries'"),
        ({"overlap": "wiat"}, "overlap is 'wiat'; it should be 'allow'"),
        ({"retries": True}, "retries is True; it should be a valid integer"),
        ({"cron": "61 * * * *"}, "61"),
        ({"timezone": "UTC"}, "timezone belongs to a trigger"),
        ({"triggers": {"every": "1h"}}, "give a list"),
        ({"triggers": ["0 9 * * *"]}, "write each as a dict"),
        ({"triggers": [{"every": "1h", "job": "x"}]}, "unknown option 'job'"),
        ({"triggers": [{"every": "1h"}, {"every": "60m"}]}, "declared twice"),
    ],
)
def test_a_bad_declaration_is_refused_at_import(options, message):
    with pytest.raises(InvalidInput, match=f"handler 'shop.f': .*{message}"):
        handler(name="shop.f", **options)(lambda: None)


def test_declaring_options_and_triggers_loads_no_heavy_library():
    program = """
import sys, consumers, consumers.worker
@consumers.handler(retries=3, cron="0 9 * * *", triggers=[{"every": "1h", "data": {"n": 1}}])
def count(n: int = 0) -> int: ...
print([name for name in ("pydantic", "sqlalchemy") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("typed", "model", "positional"),
    [
        (keywords.AnyJobKeywords, JobOptions, {"handler"}),
        (keywords.TriggerKeywords, TriggerOptions, {"job"}),
        (keywords.PublishKeywords, Publish, set()),
    ],
)
def test_the_keywords_for_type_checkers_agree_with_the_models(typed, model, positional):
    hints = get_type_hints(typed)
    assert hints.keys() | positional == model.options.keys() | model.other_options
    for name, option in model.options.items():
        words = [each for each in get_args(option.kind) if isinstance(each, str)]
        if words or option.kind in (int, bool):
            assert Option.of(hints[name]).kind == option.kind


def test_the_keywords_of_calendars_agree_with_their_reader():
    assert keywords.CalendarKeywords.__optional_keys__ == CALENDAR_FIELDS
