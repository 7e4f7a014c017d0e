"""The reference page describes every route, and each of its examples works."""

import html
import re
import shlex

import pytest

from consumers import handler
from dispatcher.web import serve_in_background
from dispatcher.web.pages.reference import Reference
from tests.engine.test_feeds import Producer
from tests.web.sample import TOKEN


@handler(name="reports.send")
def send(**data): ...


@pytest.fixture
def document(client):
    return client.get("/api/openapi.json").json()


def examples(page):
    """Map each route's id to its example, in the words that a shell would give to curl."""
    found = re.findall(r'</summary>\s*<div id="(\w+)">.*?<pre>(.*?)</pre>', page.text, re.DOTALL)
    return {name: shlex.split(html.unescape(text).replace("\\\n", "")) for name, text in found}


def send_example(client, words, **values):
    for name, value in {"$DISPATCHER_WEB_TOKEN": TOKEN, **values}.items():
        words = [word.replace(name, value) for word in words]
    method, url, *rest = words[2:] if words[1] == "-X" else ["GET", *words[1:]]
    options = list(zip(rest[::2], rest[1::2], strict=True))
    headers = dict(value.split(": ") for flag, value in options if flag == "-H")
    return client.request(method, url, headers=headers, content=dict(options).get("-d"))


def text_of(page, route):
    [part] = re.findall(rf'<div id="{route}">(.*?)</details>', page.text, re.DOTALL)
    return " ".join(html.unescape(re.sub("<[^>]+>", "", part)).split())


def test_every_routes_example_is_accepted(visitor, scheduler):
    shown = examples(visitor.get("/reference"))
    paths = visitor.get("/api/openapi.json").json()["paths"]
    assert shown.keys() == {
        each["operationId"] for path in paths.values() for each in path.values()
    }

    producer = Producer(scheduler)
    for name in ("apply", "put_feed"):
        assert send_example(visitor, shown[name]).is_success
    producer.send(b"{")
    scheduler.advance("2d")
    ids = {
        "RUN_ID": scheduler.runs(state="failed")[0].id,
        "BATCH_ID": send_example(visitor, shown["enqueue_batch"]).json()["id"],
        "LETTER_ID": scheduler.dead_letters()[0].id,
    }
    # Each route finds what it acts on, if things are made first and removed last.
    last = ["cancel", "remove_feed", "remove_trigger", "remove_job"]
    order = sorted(
        shown, key=lambda name: (name in last and last.index(name) + 1, name != "enqueue")
    )
    for name in order:
        answer = send_example(visitor, shown[name], **ids)
        assert answer.status_code == 200, (name, answer.text)


def test_a_route_has_its_role_fields_answer_and_paging(client):
    page = client.get("/reference")
    for route, phrases in {
        "list_jobs": [
            "It needs the role read, operate or admin.",
            "limit integer from 1 up to 1,000 · default 100",
            "items list of JobRecord",
            "items[].key string",
            "send next as after",
        ],
        "list_feeds": ["next is always null", 'items[].kind "feed" or "delay"'],
        "enqueue": ["job string · required", "idempotency-key string", "created boolean"],
        "export": ["It needs the role admin.", "source string · optional", "Plain text."],
    }.items():
        for phrase in phrases:
            assert phrase in text_of(page, route)
    linked = set(re.findall(r'href="#(type-[^"]+)"', page.text))
    assert "type-RunRecord" in linked
    assert linked <= set(re.findall(r'id="(type-[^"]+)"', page.text))


def test_every_route_parameter_and_field_of_a_body_is_described(document):
    stated = [each for path in document["paths"].values() for each in path.values()]
    assert [each["operationId"] for each in stated if "description" not in each] == []
    routes = [each for group in Reference(document).routes("").values() for each in group]
    assert [
        (route.id, field.name)
        for route in routes
        for fields in (*route.parameters.values(), route.body.fields if route.body else [])
        for field in fields
        if not field.description
    ] == []


def test_examples_have_the_prefix(scheduler, visitor):
    with serve_in_background(scheduler, port=0, token=TOKEN, path_prefix="/ops") as web:
        address = f"{web.address.rstrip('/').removesuffix('/ops')}/ops"
        words = examples(visitor.get(f"{address}/reference"))["list_jobs"]
        assert words[1] == f"{address}/api/jobs"
        assert send_example(visitor, words).status_code == 200
