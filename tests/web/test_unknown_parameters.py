"""A query parameter that a route does not take is refused, and never ignored."""

import re


def test_every_route_refuses_one(client):
    for path, methods in client.get("/api/openapi.json").json()["paths"].items():
        for method in methods:
            answer = client.request(method, re.sub(r"\{\w+\}", "x", path), params={"order": "7"})
            assert answer.status_code == 422, (method, path)
            assert answer.json()["error"].startswith("unknown parameter 'order'; "), (method, path)


def test_the_nearest_known_one_is_named_and_nothing_is_done(client, scheduler):
    answer = client.delete("/api/triggers/billing/hourly?dryrun=true")
    assert answer.json() == {"error": "unknown parameter 'dryrun'; did you mean 'dry_run'?"}
    assert scheduler.get_trigger("billing/hourly").state == "active"
    assert "did you mean 'state'?" in client.get("/api/runs?states=failed").text


def test_the_name_of_a_header_or_of_a_part_of_the_path_is_not_one(client):
    assert "takes none" in client.get("/api/jobs/billing/charge?key=x").text
    assert "takes none" in client.post("/api/fire?idempotency-key=x", json={"job": "x"}).text


def test_the_token_is_checked_first(visitor):
    assert visitor.post("/api/fire?order=7", json={"job": "x"}).status_code == 401
