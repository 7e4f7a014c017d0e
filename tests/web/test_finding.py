"""The search box, the filters of runs, and searches of jobs and triggers."""

import pytest

from dispatcher.operations import search
from dispatcher.store.queries import matching_runs
from dispatcher.web.pages import runs as runs_page
from tests.web.incident import incident
from tests.web.reading import alert, both_stores, forms, heading, links, part, rows, text
from tests.web.sample import MARKUP


@pytest.fixture
def ids(scheduler):
    return incident(scheduler, hours=3)


def look_for(client, typed):
    return client.get("/search", params={"q": typed}, follow_redirects=True)


@both_stores
def test_one_box_finds_ids_keys_names_and_data(client, ids):
    for path in (f"/runs/{ids.failed}", f"/batches/{ids.batch}", f"/dead-letters/{ids.letter}"):
        assert look_for(client, f" {path[-36:].upper()} ").url.path == path
    for typed in ("order-5000", "order=5000", "5000"):
        [(run_id, cells)] = rows(look_for(client, typed).text).items()
        assert run_id == ids.failed
        assert cells[-5] == 'billing/charge key order-5000 order=5000 customer={"id": "c-2"}'
    assert heading(look_for(client, "customer.id=c-3").text) == "18 runs"
    for typed in ("nightly", "NIGHT", "OPS/n"):
        found = links(look_for(client, typed).text, "ops/nightly")
        assert found == ["/job?key=ops/nightly", "/trigger?key=ops/nightly"]
    assert heading(look_for(client, "nowhere").text) == "0 runs"


@both_stores
def test_jobs_and_triggers_are_found_by_any_part_and_in_any_case(client, scheduler, ids):
    scheduler.add_job("Été/100%_sûr", "incident.work")
    for typed, keys in {
        "OPS": ["ops/nightly", "ops/sync"],
        "nightly": ["ops/nightly"],
        "ops/*": ["ops/nightly", "ops/sync"],
        "tag:money": ["billing/charge", "billing/refund"],
        "été": ["Été/100%_sûr"],
        "%_": ["Été/100%_sûr"],
    }.items():
        assert list(rows(client.get("/jobs", params={"q": typed}).text)) == keys
    assert list(rows(client.get("/triggers?q=NIGHTLY").text)) == ["ops/nightly"]
    assert list(rows(client.get("/triggers?q=tag:money").text)) == ["billing/hourly"]
    assert links(client.get("/runs?job=SYNC").text, "ops/sync") == ["/runs?job=ops/sync"]


@both_stores
def test_an_old_run_that_failed_just_now_is_among_the_last_hours_failures(client, scheduler):
    with scheduler.workers_away():
        old = scheduler.enqueue("incident.work", {"broken": True})
        scheduler.advance("5h")
    scheduler.run_due()
    page = client.get("/runs?state=failed&finished_since=1h ago").text
    assert (heading(page), list(rows(page))) == ("1 run", [old.id])
    assert heading(client.get("/runs?state=failed&since=1h ago").text) == "0 runs"


def test_the_total_counts_every_page(client, ids):
    address, seen = "/runs?error=gateway+answered+502+for&queue=billing", []
    total = heading(client.get(address).text)
    while address:
        seen += rows(page := client.get(address).text)
        address = next(iter(links(page, "Next page")), None)
    assert total == f"{len(set(seen))} runs" and len(seen) > 121


def test_a_bounded_search_says_how_far_it_looked_and_goes_on(client, ids, monkeypatch):
    monkeypatch.setattr(matching_runs, "SCANNED_AT_ONCE", 40)
    for module in (runs_page, search):
        monkeypatch.setattr(module, "THOROUGH_SECONDS", 0)
    page, steps = client.get("/runs?data=order=1000").text, 0
    assert "This has looked at the runs made since 5 Mar" in text(part(page, "reach"))
    while not rows(page):
        page, steps = client.get(links(page, "Go on looking")[0]).text, steps + 1
    assert steps > 1 and "order=1000" in text(page)

    answer = client.get("/api/runs?data=order=1000&count=true").json()
    assert (answer["items"], answer["total"]) == ([], 0)
    assert answer["next"] and answer["looked_back_to"]


def test_the_api_takes_the_same_filters(client, ids):
    for query in ("key=order-5000", "data=order=5000", "error=ORDER 5000&finished_since=2h ago"):
        answer = client.get(f"/api/runs?{query}&count=true").json()
        assert ([run["id"] for run in answer["items"]], answer["total"]) == ([ids.failed], 1)


@pytest.mark.parametrize(
    ("field", "typed", "fix"),
    [
        ("finished_since", "lately", "'2h ago'"),
        ("data", "order=", "field=value"),
        ("job", "a/b/c", "group/name"),
        ("lane", "a\tb", "a lane's name"),
    ],
)
def test_a_bad_filter_keeps_the_form(client, field, typed, fix):
    answer = client.get("/runs", params={field: typed, "error": MARKUP})
    [kept] = forms(answer.text, "/runs")
    assert (answer.status_code, kept[field], kept["error"]) == (422, typed, MARKUP)
    assert fix in alert(answer.text)
