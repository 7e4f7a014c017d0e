"""The HTTP API does to a store what `Scheduler` does."""

from pathlib import Path

import pytest

from dispatcher.common.errors import StoreUnavailable

ICS = Path(__file__).parent.parent / "schedules" / "closures.ics"


def call(client, method, path, body=None, **query):
    answer = client.request(method, f"/api/{path}", json=body, params=query)
    assert answer.status_code == 200, answer.text
    return answer.json()


def test_a_shared_limit_can_be_made_listed_and_removed(client):
    call(client, "PUT", "limits/pay/eu", {"rate_limit": "5/s"})
    call(client, "PUT", "jobs/charge", {"handler": "h", "limit": "pay/eu"})
    [listed] = call(client, "GET", "limits")["items"]
    assert (listed["name"], listed["rate_limit"], listed["jobs"]) == ("pay/eu", "5/s", ["charge"])
    assert client.delete("/api/limits/pay/eu").status_code == 422
    assert client.put("/api/limits/other", json={"max_concurent": 1}).status_code == 422
    call(client, "DELETE", "jobs/charge")
    call(client, "DELETE", "limits/pay/eu")
    assert call(client, "GET", "limits")["items"] == []


def test_definitions_can_be_made_read_paused_and_removed(client, scheduler):
    call(client, "PUT", "calendars/weekend", {"weekdays": ["sat", "sun"]})
    call(client, "PUT", "jobs/ops/dump", {"handler": "shop.work", "retries": 2})
    trigger = {"job": "ops/dump", "cron": "0 9 * * *", "calendars": ["weekend"]}
    assert call(client, "PUT", "triggers/ops/daily", trigger)["changes"][0]["action"] == "added"
    assert call(client, "GET", "jobs/ops/dump")["options"]["retries"] == 2
    assert call(client, "GET", "calendars")["items"][0]["name"] == "weekend"
    fires = call(client, "GET", "upcoming", trigger="ops/daily", count=4)["items"]
    assert [fire[:10] for fire in fires] == ["2030-03-06", "2030-03-07", "2030-03-08", "2030-03-11"]

    call(client, "POST", "pause", {"selector": "ops/*", "reason": "move", "duration": "2h"})
    assert call(client, "GET", "triggers/ops/daily")["pause"]["reason"] == "move"
    assert call(client, "POST", "resume", {"selector": "ops/*"})["lifted"]
    assert call(client, "GET", "pauses")["items"] == []

    for path in ("triggers/ops/daily", "jobs/ops/*", "calendars/weekend"):
        assert call(client, "DELETE", path)["changes"][0]["action"] == "removed"
    assert scheduler.jobs("ops/*") == scheduler.calendars() == []


def test_a_document_is_planned_applied_and_pruned(client, scheduler):
    document = {"source": "deploy", "jobs": {"new": {"handler": "shop.work"}}}
    assert call(client, "POST", "plan", document)["changes"][0]["key"] == "new"
    assert not scheduler.jobs("new")
    call(client, "POST", "apply", document)
    assert scheduler.jobs("new")
    call(client, "POST", "apply", {"source": "deploy"}, prune=True)
    assert not scheduler.jobs("new")


def test_ics_is_content_and_never_a_path(client, scheduler):
    for method, path, body in [
        ("PUT", "/api/calendars/closed", {"ics": str(ICS)}),
        ("POST", "/api/apply", {"calendars": {"closed": {"ics": str(ICS)}}}),
        ("POST", "/api/plan", {"calendars": {"closed": {"ics": str(ICS)}}}),
    ]:
        answer = client.request(method, path, json=body)
        assert answer.status_code == 422
        assert "send the file's content" in answer.json()["error"]
    assert client.post("/api/apply", json=str(ICS)).status_code == 422
    call(client, "PUT", "calendars/sent", {"ics": ICS.read_text(encoding="utf-8")})
    scheduler.add_calendar("read", ics=str(ICS))
    read, sent = scheduler.calendars()
    assert sent.calendar.to_fields() == read.calendar.to_fields()


def test_runs_can_be_made_and_steered(client, scheduler):
    job = {"job": "billing/charge"}
    run = call(client, "POST", "enqueue", {**job, "data": {"n": 1}, "after": "1h", "key": "k"})
    assert call(client, "POST", "enqueue", {**job, "key": "k"})["id"] == run["id"]
    call(client, "POST", "move", {"key": "k", "at": "2030-04-01T10:00:00+02:00"})
    assert call(client, "GET", "run", key="k")["scheduled_for"] == "2030-04-01T08:00:00Z"
    assert call(client, "POST", "cancel", {"key": "k"}) == {"outcome": "cancelled"}
    ids = call(client, "POST", "retry", {"runs": [run["id"]]})["ids"]
    ids += call(client, "POST", "retry-failed", {"job": "tag:money"})["ids"]
    ids += call(client, "POST", "enqueue-many", {**job, "items": [{}, {"priority": 3}]})["ids"]
    ids += [call(client, "POST", "fire", job)["id"]]
    span = {"trigger": "billing/hourly", "start": "2030-03-05T07:00Z", "end": "2030-03-05T08:00Z"}
    assert len(call(client, "GET", "backfill", **span)["items"]) == 2
    ids += call(client, "POST", "backfill", span)["ids"]
    scheduler.run_due()
    states = [call(client, "GET", f"runs/{each}")["state"] for each in ids]
    assert states == ["waiting"] + ["succeeded"] * 6


def test_why_and_health_are_served(client):
    told = call(client, "GET", "why", key="billing/hourly", at="08:00")
    assert (told["outcome"], told["instant"]) == ("failed", "2030-03-05T08:00:00Z")
    assert "store" in {each["check"] for each in call(client, "GET", "doctor")["items"]}
    assert call(client, "GET", "queues")["items"][0]["queue"] == "default"
    kinds = {each["kind"] for each in call(client, "GET", "workers")["items"]}
    assert kinds == {"scheduler", "worker"}


def test_every_listing_pages_without_gaps_or_repeats(client, scheduler):
    scheduler.add_job("token=looks-secret", "shop.work")
    scheduler.add_job("z", "shop.work")
    scheduler.pause("billing/*")
    for name in ("a", "b"):
        scheduler.add_calendar(name, weekdays=["sun"])
    for path in ("runs", "jobs", "triggers", "calendars", "pauses", "changes"):
        whole = call(client, "GET", path)
        assert whole["next"] is None and len(whole["items"]) > 1
        paged, after = [], {}
        for _ in whole["items"]:
            page = call(client, "GET", path, limit=1, **after)
            paged, after = paged + page["items"], {"after": page["next"]}
        assert (paged, page["next"]) == (whole["items"], None)


def test_a_plus_in_a_pasted_time_is_its_offset(client):
    answer = client.get("/api/runs?trigger=billing/hourly&since=2030-03-05T10:00:00+01:00")
    assert [run["scheduled_for"] for run in answer.json()["items"]] == ["2030-03-05T09:00:00Z"]


def test_bad_input_gets_one_line_and_changes_nothing(client, scheduler):
    before = scheduler.runs()
    job = '"job": "billing/charge"'
    for path, body, status, words in [
        ("fire", '{"job": "billing/chrge"}', 404, "did you mean 'billing/charge'"),
        ("fire", f'{{{job}, "dta": "body-secret"}}', 422, "did you mean 'data'"),
        ("enqueue", f'{{{job}, "delay": "5s"}}', 422, "unknown field 'delay'; use after, at"),
        ("fire", '{"job": ', 422, "JSON"),
        ("fire", '{"job": "\\ud800"}', 422, ""),
        ("fire", f'{{{job}, "data": {{"n": {"9" * 30}}}}}', 422, "data"),
        ("fire", f'{{{job}, "data": {"[" * 200_000}}}', 400, "body"),
        ("enqueue", f'{{{job}, "at": "2030-05-01T09:00"}}', 422, "offset"),
        ("enqueue", f'{{{job}, "after": "5"}}', 422, "unit"),
        ("cancel", "{}", 422, "either a run, or its key"),
        ("apply", '{"calendars": 3}', 422, "not a table"),
    ]:
        json = {"Content-Type": "application/json"}
        answer = client.post(f"/api/{path}", content=body, headers=json)
        error = answer.json()["error"]
        assert answer.status_code == status and words in error, error
        assert "\n" not in error and "body-secret" not in error
    assert scheduler.runs() == before


def test_a_store_that_is_down_is_a_503(client, scheduler, monkeypatch):
    def down():
        raise StoreUnavailable("the store is down; start it")

    monkeypatch.setattr(scheduler.store, "read", down)
    for path in ("/", "/api/runs"):
        answer = client.get(path)
        assert answer.status_code == 503 and "store is down" in answer.text


@pytest.mark.parametrize("path", ["runs", "jobs", "triggers", "workers", "changes"])
def test_openapi_names_the_fields_that_are_sent(client, path):
    document = call(client, "GET", "openapi.json")

    def follow(schema):
        return document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]["properties"]

    content = document["paths"][f"/api/{path}"]["get"]["responses"]["200"]["content"]
    fields = follow(follow(content["application/json"]["schema"])["items"]["items"])
    assert fields.keys() == call(client, "GET", path)["items"][0].keys()


@pytest.mark.parametrize(
    "data",
    [
        {"login": {"password": "hunter2"}},
        {"urls": ["postgresql://app:hunter2@db/app"]},
        {"dsn": "host=db password=hunter2 port=1"},
        {"body": '{"token": "hunter2"}'},
    ],
)
def test_what_was_read_masked_cannot_be_written_elsewhere(client, scheduler, data):
    call(client, "PUT", "jobs/dump", {"handler": "shop.work", "data": data})
    read = call(client, "GET", "jobs/dump")["data"]
    job = {"handler": "shop.work", "data": read}
    for method, path, body in [
        ("PUT", "jobs/copy", job),
        ("PUT", "triggers/dump", {"job": "dump", "every": "1h", "data": read}),
        ("POST", "apply", {"jobs": {"dump": job}}),
        ("POST", "plan", {"jobs": {"dump": job}}),
        ("POST", "enqueue", {"job": "dump", "data": read}),
        ("POST", "enqueue-many", {"job": "dump", "items": [{"data": read}]}),
        ("POST", "fire", {"job": "dump", "data": read}),
    ]:
        answer = client.request(method, f"/api/{path}", json=body)
        assert (answer.status_code, "send the real value" in answer.text) == (422, True), path
    assert scheduler.get_job("dump").data == data
    assert not scheduler.runs(job="dump")


def test_stars_that_hide_no_secret_are_stored(client, scheduler):
    data = {"rule": "***", "title": "*** SALE ***", "password": "***x"}
    call(client, "PUT", "jobs/dump", {"handler": "shop.work", "data": data})
    assert scheduler.get_job("dump").data == data


def test_a_call_takes_its_options_and_says_whether_it_made_a_run(client, scheduler):
    scheduler.add_job("j", "shop.work")
    body = {"job": "j", "key": "k", "after": "1h", "queue": "mail", "meta": {"user": 7}}
    first = call(client, "POST", "enqueue", body)
    again = call(client, "POST", "enqueue", body | {"data": {"n": 2}, "on_duplicate": "replace"})
    assert (first["created"], again) == (True, {"id": first["id"], "created": False})
    assert call(client, "POST", "cancel", {"job": "j", "key": "k"}) == {"outcome": "cancelled"}
    run = call(client, "GET", "run", job="j", key="k")
    assert (run["data"], run["meta"], run["merged_calls"]) == ({"n": 2}, {"user": 7}, 1)


@pytest.mark.parametrize(
    ("path", "body"), [("enqueue", {}), ("fire", {}), ("enqueue-many", {"items": [{}, {}]})]
)
def test_an_idempotency_key_makes_a_request_safe_to_repeat_for_a_day(client, scheduler, path, body):
    def post(key):
        headers = {"Idempotency-Key": key}
        return client.post(f"/api/{path}", json={"job": "j", **body}, headers=headers).json()

    for trigger in scheduler.triggers():
        scheduler.remove_trigger(trigger.key)
    scheduler.add_job("j", publish={"routing_key": "theirs"})
    post("abc")
    scheduler.advance("23h")
    post('"abc"')
    assert len(scheduler.runs(job="j")) == (each := len(body.get("items", [{}])))
    scheduler.advance("2h")
    post("abc")
    assert len(scheduler.runs(job="j")) == 2 * each


def test_an_idempotency_key_is_refused_beside_another_key(client, scheduler):
    scheduler.add_job("j", "shop.work")
    headers = {"Idempotency-Key": "abc"}
    answer = client.post("/api/enqueue", json={"job": "j", "key": "k"}, headers=headers)
    assert "Idempotency-Key sets key" in answer.json()["error"]
    assert scheduler.runs(job="j") == []


def test_runs_are_cancelled_and_brought_back_in_bulk(client, scheduler):
    scheduler.add_job("remind", "h")
    run = scheduler.enqueue("remind", after="30d")
    assert client.post("/api/cancel-many", json={}).status_code == 422
    for dry_run in (True, False):
        body = {"job": "remind", "dry_run": dry_run}
        assert call(client, "POST", "cancel-many", body)["jobs"] == {"remind": 1}
    retried = call(client, "POST", "retry-failed", {"job": "remind", "state": "cancelled"})
    assert retried == {"ids": [run.id], "delayed": 1, "passed_over": {}}


def test_taking_over_and_cancelling_runs_must_be_asked_for(client):
    jobs = {"jobs": {"remind": {"handler": "shop.work"}}}
    call(client, "POST", "apply", {"source": "a", **jobs})
    assert "take_over" in client.post("/api/apply", json={"source": "b", **jobs}).text
    call(client, "POST", "apply", {"source": "b", **jobs}, take_over=True)
    assert client.get("/api/export?source=b").text.startswith('source = "b"\n\n[jobs.remind]')
    client.post("/api/enqueue", json={"job": "remind", "after": "1d"})
    assert "cancel_runs" in client.delete("/api/jobs/remind").text
    for flag in ("dry_run", "cancel_runs"):
        assert client.delete(f"/api/jobs/remind?{flag}=true").json()["changes"][0]["runs"] == 1
    assert client.get("/api/jobs/remind").status_code == 404
