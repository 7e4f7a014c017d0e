"""A visitor with no token sees names and figures, and no text that a user or a handler wrote."""

import re
from collections import Counter

import pytest

from consumers import Context, handler
from dispatcher import RunRequest
from dispatcher.broker.interface import Message
from dispatcher.operations import dead_letters
from tests.web.reading import links
from tests.web.sample import TOKEN
from tests.web.test_roles import make_token

# No rule of masking would hide this.
SECRET = "zebra"


@handler(name="withheld.work")
def work(context: Context, fails=False, **data):
    context.state["seen"] = SECRET
    if fails:
        raise RuntimeError(f"bad {SECRET}")
    return 424242 if data.get("number") else [SECRET]


@pytest.fixture
def addresses(scheduler):
    job = {"handler": "withheld.work", "description": SECRET, "data": {"args": ["-p", SECRET]}}
    publish = {"routing_key": "q", "headers": {"x-sign": SECRET}}
    scheduler.apply(
        {
            "jobs": {
                "a": job | {"persist_state": True, "retries": 1, "backoff": "1d"},
                "b": {"handler": "withheld.work", "per": "tenant", "ordered": True},
                "c": {"publish": publish},
            },
            "triggers": {
                "t": {"job": "a", "every": "1m", "description": SECRET, "data": {SECRET: 1}}
            },
            "calendars": {"days": {"weekdays": ["sun"]}},
            "feeds": {"orders": {"job": "c", "description": SECRET}},
        }
    )
    scheduler.add_job(
        "a", "withheld.work", persist_state=True, retries=1, backoff="1d", data={"x": SECRET}
    )
    runs = [
        scheduler.enqueue("a", {"number": True}, key=SECRET, meta={"trace": SECRET}),
        scheduler.enqueue("b", {"tenant": SECRET, "fails": True}),
        scheduler.enqueue("b", {"tenant": SECRET}),
    ]
    batch = scheduler.enqueue_batch([RunRequest({"tenant": f"{SECRET}s"}, job="b")])
    scheduler.advance("2m")
    runs.append(scheduler.enqueue("a", {"fails": True}))
    scheduler.run_due()
    for reason in (SECRET, f"{SECRET} too"):
        scheduler.pause("a", reason=reason)
    runs.append(scheduler.enqueue("a"))
    scheduler.advance("2m")
    with scheduler.store.write() as tx:
        message = Message(SECRET, SECRET, SECRET.encode(), {"headers": {"h": SECRET}})
        dead_letters.keep(tx, message, "orders", SECRET)
    listings = (
        "jobs triggers calendars limits feeds runs changes doctor queues workers dead-letters"
    )
    return {
        "/",
        *(f"/api/{name}" for name in listings.split()),
        *(f"/api/{path}{run.id}" for run in runs for path in ("runs/", "why?key=")),
        *("/api/pauses?limit=1", "/api/jobs/a", "/api/triggers/t", "/api/why?key=t", "/search?q=a"),
        *(f"/api/batches/{batch.id}", f"/api/dead-letters/{scheduler.dead_letters()[0].id}"),
    }


def crawl(client, todo):
    """Return each page that links lead to, but only a few of those that are much alike."""
    pages, alike, todo = {}, Counter(), set(todo)
    while todo:
        todo.remove(path := min(todo))
        pages[path] = ""
        alike[kind := re.sub(r"(&at|back|since)=.*|[0-9a-f-]{36}", "", path)] += 1
        if alike[kind] <= (30 if kind == "/runs/" else 8 if "/api/" in kind else 1):
            answer = client.get(path, follow_redirects=True)
            assert answer.status_code == 200, (path, answer.text)
            pages[path] = answer.text
            todo |= {each for each in links(answer.text) if each[0] == "/"} - pages.keys()
    return pages


def test_no_page_or_route_shows_free_text_without_a_token(visitor, addresses):
    pages = crawl(visitor, addresses)
    assert {"/limits", "/failures", "/changes", "/job?key=c", "/trigger?key=t"} < pages.keys()
    assert [path for path, page in pages.items() if re.search(f"{SECRET}|424242", page)] == []
    assert [path for path, page in pages.items() if 'action="/do/' in page] == []
    assert "Read-only" in pages["/"] and "withheld.work" in pages["/jobs"]

    visitor.headers["Authorization"] = f"Bearer {TOKEN}"
    showing = {path for path, page in crawl(visitor, addresses).items() if SECRET in page}
    assert {"/", "/limits", "/feeds", "/api/runs", "/job?key=c"} < showing


@pytest.mark.parametrize("query", ["data=zeb", "error=zeb", "failure=x", "key=zebra", "lane=zebra"])
def test_nor_can_it_be_guessed_by_searching(visitor, query):
    for path in ("/runs", "/api/runs"):
        assert visitor.get(f"{path}?{query}").status_code == 401


@pytest.mark.parametrize("path", ["/why", "/api/why"])
def test_why_does_not_confirm_a_guess_at_a_runs_key(scheduler, visitor, path):
    def answer():
        response = visitor.get(path, params={"key": SECRET})
        return response.status_code, response.text

    scheduler.add_job("a", "withheld.work")
    before = answer()
    run = scheduler.enqueue("a", key=SECRET)
    assert answer() == before
    scheduler.run_due()
    assert answer() == before
    visitor.headers["Authorization"] = f"Bearer {TOKEN}"
    assert run.id in answer()[1]


def test_paging_through_pauses_tells_nothing_of_their_reasons(scheduler, visitor):
    def positions(*reasons):
        scheduler.resume("a", all=True)
        for reason in reasons:
            scheduler.pause("a", reason=reason)
        found = [""]
        while found[-1] is not None:
            page = visitor.get("/api/pauses", params={"limit": 1, "after": found[-1]})
            found.append(page.json()["next"])
        assert len(found) - 1 == len(scheduler.pauses())
        return found

    scheduler.add_job("a", "withheld.work")
    assert positions(SECRET, "lion") == positions("okapi", "ibex")


def test_a_reader_sees_data_and_no_button(scheduler, visitor, addresses):
    visitor.headers["Authorization"] = f"Bearer {make_token(scheduler, 'viewer', 'read')}"
    pages = crawl(visitor, {"/"})
    assert SECRET in pages["/runs"] and "The role read cannot change anything" in pages["/"]
    assert [path for path, page in pages.items() if re.search('="/(do|ask)/', page)] == []
