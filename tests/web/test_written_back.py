"""What GET shows can be PUT back, and only what was edited changes."""

from datetime import UTC, datetime

import pytest

from consumers import handler
from tests.web.test_api import ICS

DATA = {
    "raw": b"\0\xff",
    "at": datetime(2030, 1, 2, tzinfo=UTC),
    "most": float("inf"),
    "on": True,
    "logins": [{"user": "a", "password": "first"}, {"user": "b", "password": "second"}],
    "dsn": "postgresql://app:hunter2@db/app",
    "args": ["--password", "third", "--token", "fourth"],
    "note": "send Bearer fifth, or --token sixth",
}
SCHEDULES = {
    "cron": {"cron": "0 30 2 ? * MON#2", "timezone": "Europe/Berlin", "calendars": ["us"]},
    "every": {"every": "90m", "jitter": "5s", "misfire": "skip"},
    "at": {"at": "2031-01-01T09:00:00Z"},
    "rrule": {"rrule": "DTSTART:20300101T090000Z\nRRULE:FREQ=WEEKLY;BYDAY=TU"},
}


@pytest.fixture
def defined(scheduler):
    jobs = {
        "dump": {"handler": "shop.work", "data": DATA, "timeout": "5m", "limit": "gateway"},
        "send": {
            "publish": {
                "routing_key": "mail",
                "format": "msgpack",
                "headers": {"token": "hunter2"},
            },
            "data": DATA,
        },
    }
    scheduler.apply(
        {
            "source": "git",
            "calendars": {"us": {"holidays": "US"}, "closed": {"ics": ICS.read_bytes()}},
            "limits": {"gateway": {"rate_limit": "5/s"}},
            "jobs": jobs,
            "triggers": {k: {"job": "dump", "data": DATA, **v} for k, v in SCHEDULES.items()},
        }
    )


def records(client):
    for section in ("calendars", "limits", "jobs", "triggers"):
        for each in client.get(f"/api/{section}").json()["items"]:
            yield f"/api/{section}/{each.get('key') or each['name']}", each


def stored(scheduler):
    return scheduler.jobs(), scheduler.triggers(), scheduler.calendars(), scheduler.limits()


def test_every_record_goes_back_with_no_change(client, scheduler, defined):
    before = stored(scheduler), scheduler.changes()
    for path, record in records(client):
        answer = client.put(path, json=record).json()
        assert (answer["changes"], answer["unchanged"]) == ([], 1), path
    assert (stored(scheduler), scheduler.changes()) == before


def test_an_edit_changes_only_that(client, scheduler, defined):
    for path, record in records(client):
        if "options" in record:
            record["options"]["description"] = "edited"
            answer = client.put(path, json=record)
            assert answer.is_success, answer.text
            [change] = answer.json()["changes"]
            assert list(change["differences"]) == ["description"], path
    assert scheduler.get_job("dump").data == scheduler.get_trigger("every").data == DATA
    assert set(scheduler.get_job("dump").origins) == {"timeout", "limit", "description"}


def test_a_record_can_be_copied_to_another_key_unless_it_has_a_mask(client, scheduler, defined):
    for path, record in list(records(client)):
        answer = client.put(f"{path}-copy", json=record)
        if "***" in str(record):
            assert "send the real value" in answer.text
        else:
            assert answer.is_success, answer.text
    calendars = {each.name: each.calendar for each in scheduler.calendars()}
    assert calendars["closed-copy"] == calendars["closed"]


def test_edited_data_keeps_its_types_and_each_secret_its_place(client, scheduler, defined):
    data = client.get("/api/jobs/dump").json()["data"] | {"on": 1}
    data["logins"] = [{"user": "c"}, *reversed(data["logins"])]
    assert client.put("/api/jobs/dump", json={"handler": "shop.work", "data": data}).is_success
    found = scheduler.get_job("dump").data
    assert found == DATA | {"logins": [{"user": "c"}, *reversed(DATA["logins"])]}
    assert type(found["on"]) is int


def test_a_flag_that_is_moved_keeps_its_secret(client, scheduler, defined):
    def put(*args):
        return client.put("/api/jobs/dump", json={"handler": "shop.work", "data": {"args": args}})

    assert put("-v", "--token", "***", "--password", "***").is_success
    args = scheduler.get_job("dump").data["args"]
    assert args == ["-v", "--token", "fourth", "--password", "third"]
    assert "send the real value" in put("-v", "--token", "***", "--secret", "***").text


def test_the_decorators_options_stay_the_decorators(client, scheduler):
    @handler(name="shop.tidy", retries=4)
    def tidy(): ...

    scheduler.add_job("shop.tidy", tidy)
    record = client.get("/api/jobs/shop.tidy").json()
    record["options"]["timeout"] = "1m"
    assert client.put("/api/jobs/shop.tidy", json=record).is_success
    assert scheduler.get_job(tidy).origins == {"retries": "decorator", "timeout": "file"}


def test_a_mistyped_record_is_refused(client, defined):
    record = client.get("/api/jobs/dump").json()
    for edit in ({"retries": 3}, {"options": [1]}):
        assert client.put("/api/jobs/dump", json=record | edit).status_code == 422
