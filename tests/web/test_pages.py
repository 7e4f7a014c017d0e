"""What the pages say, and what their forms do."""

import html
import re
from collections import Counter
from datetime import timedelta

import httpx
import pytest

from dispatcher import Cron, Every
from dispatcher.common.times import to_micros
from dispatcher.schedules import Timeline
from dispatcher.web import serve_in_background
from dispatcher.web.pages import charts
from tests.diagnosis.support import late_success
from tests.web.sample import MARKUP, START

both_stores = pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)


def cells(client, key):
    page = client.get("/trigger", params={"key": key}).text
    return re.findall(r'aria-label="5 Mar (\d\d:\d\d):00: ([a-z ]+)"', page)


def notice(client, action, **form):
    page = client.post(f"/do/{action}", data=form, follow_redirects=True).text
    return re.search(r'role="status">(.*?)<', page)[1]


@both_stores
def test_every_link_leads_to_a_page_with_no_markup_and_no_secret(client, scheduler):
    scheduler.pause(MARKUP, reason=MARKUP)
    scheduler.enqueue(MARKUP, key=MARKUP, after="1h")
    failed = scheduler.runs(state="failed")[0].id
    seen, todo = set(), {"/", "/unlock", "/api/jobs", "/api/runs", f"/api/runs/{failed}"}
    visits = Counter()
    while todo:
        todo.remove(path := min(todo))
        seen.add(path)
        # Links that differ only in their time, or in whose run they open, are much alike.
        visits[kind := re.sub(r"&at=.*|[0-9a-f-]{36}", "", path)] += 1
        if visits[kind] > 2 and failed not in path:
            continue
        answer = client.get(path)
        assert answer.status_code == 200, path
        assert not re.search("(data|url|result)-secret", answer.text), path
        if not path.startswith("/api/"):
            assert MARKUP not in answer.text and "<b>Bad" not in answer.text, path
            todo |= set(map(html.unescape, re.findall(r'href="([^"#]+)"', answer.text))) - seen
    assert {"/timeline", "/queues?period=24h", f"/runs/{failed}", "/reference"} < seen


@both_stores
def test_odd_text_in_a_query_is_answered_and_never_an_error_of_ours(client):
    fields = ["/?q", "/?after", "/jobs?q", "/trigger?key", "/runs?job", "/runs?since", "/why?key"]
    for field in [*fields, "/runs?after", "/api/changes?after", "/?done"]:
        for text in ("%00", "%ff'%25", "tag:", "retried:%C2%B2"):
            assert client.get(f"{field}={text}").status_code in (200, 404, 422), (field, text)


def test_the_strip_has_a_cell_for_each_due_instant(client, scheduler):
    scheduler.add_calendar("lunch", between=["11:30", "12:40"])
    scheduler.add_trigger("t", MARKUP, Cron("0,30 * * * *"), calendars=["lunch"], misfire="skip")
    scheduler.advance("30m")
    scheduler.outage("1h")
    scheduler.advance("150m")
    scheduler.pause("t")
    scheduler.advance("30m")
    scheduler.resume("t")
    scheduler.outage("1h")
    assert cells(client, "t") == [
        ("09:30", "succeeded"),
        ("10:00", "misfired"),
        ("10:30", "misfired"),
        ("11:00", "succeeded"),
        ("11:30", "left out"),
        ("12:00", "left out"),
        ("12:30", "left out"),
        ("13:00", "succeeded"),
        ("13:30", "paused"),
        ("14:00", "overdue"),
        ("14:30", "overdue"),
    ]
    assert "Overdue: 2 triggers" in client.get("/").text


def test_a_long_outage_fills_the_strip_and_no_more(client, scheduler):
    scheduler.add_trigger("t", [MARKUP, "billing/charge"], Every("1s"))
    scheduler.outage("3650d")
    scheduler.run_due()
    found = re.findall(r'<a class="cell (\w+)"', client.get("/?q=t").text)
    assert found == ["misfire"] * 19 + ["succeeded"]


@both_stores
def test_triggers_are_searched_and_paged(client, scheduler):
    keys = [f"many/{number:03}" for number in range(60)]
    scheduler.apply({"triggers": {key: {"job": MARKUP, "every": "1d"} for key in keys}})
    for search in ("man", "many/*", " many/"):
        first = client.get("/", params={"q": search}).text
        second = client.get(html.unescape(re.search(r'rel="next" href="(.*?)"', first)[1])).text
        assert re.findall(r'<tr data-key="(.*?)"', first + second) == keys
    assert re.findall(r'<tr data-key="(.*?)"', client.get("/?q=tag:money").text) == [
        "billing/hourly"
    ]
    assert "No trigger matches" in client.get("/?q=zebra").text


def test_a_date_as_the_end_of_a_filter_includes_its_day(client):
    assert "billing/charge" in client.get("/runs?since=2030-03-05&until=2030-03-05").text
    assert "No run matches" in client.get("/runs?until=2030-03-04").text


def test_bulk_actions_say_what_became_of_each_run(client, scheduler):
    failed, waiting = scheduler.runs(state="failed")[0], scheduler.enqueue(MARKUP, after="1h")
    both = [failed.id, waiting.id]
    assert notice(client, "cancel", run=both) == (
        "Left 1 run alone: already finished. Cancelled 1 run."
    )
    assert notice(client, "retry-failed", job="tag:money") == "Retrying 1 run."
    assert re.match("Retrying 1 run.* Left 1 run alone", notice(client, "retry", run=both))
    assert notice(client, "fire", selector="billing/hourly") == "Fired 1 run."
    scheduler.advance("1h")
    assert {run.state for run in scheduler.runs()} == {"succeeded"}


@both_stores
def test_the_charts_count_what_finished(client):
    page = client.get("/queues?period=6h").text
    bars = re.findall(r"<title>(\d\d:\d\d): (\d) succeeded, (\d) failed", page)
    assert bars == [
        ("07:00", "1", "0"),
        ("07:30", "1", "0"),
        ("08:00", "0", "1"),
        ("09:00", "2", "0"),
    ]


def test_the_timeline_draws_sparse_fires_singly_and_dense_ones_as_a_band():
    def marks(expression):
        found = charts.lane(Timeline(Cron(expression)), to_micros(START))
        return [(mark.left, mark.last - mark.first) for mark in found]

    assert marks("0 0,12 * * *") == [(25, timedelta(0)), (75, timedelta(0))]
    assert marks("* * 12-17 * * ?") == [(25, timedelta(hours=6, seconds=-1))]


def test_a_schedule_is_listed_without_the_start_that_was_filled_in(client, scheduler):
    assert ", from 2030-" in scheduler.get_trigger(MARKUP).schedule.describe()
    page = client.get("/").text
    assert "(UTC)" in page and ", from 2030-" not in page


def test_a_late_success_a_draining_worker_and_a_backlog_are_shown(sqlite_url):
    cluster, run = late_success(sqlite_url, recover=False)
    cluster.api.enqueue_many("j", [{}] * 20)
    cluster.settle()
    with (
        serve_in_background(cluster.api, port=0) as web,
        httpx.Client(base_url=web.address, trust_env=False, timeout=30) as client,
    ):
        assert "reported success late" in client.get(f"/runs/{run.id}").text
        assert client.get(f"/api/runs/{run.id}").json()["attempts"][0]["succeeded_at"]
        page = client.get("/queues").text
        [queue] = client.get("/api/queues").json()["items"]
    assert (queue["unstarted"], queue["waiting_for_room"], queue["workers"]) == (20, 12, 0)
    for text in ('"backlog">20<', '"waiting for room">12<', ">draining<"):
        assert text in page


def test_each_of_several_pauses_has_its_own_button(client, scheduler):
    key = "billing/hourly"
    for reason in ("incident", None):
        scheduler.pause(key, reason=reason)
    assert client.get("/trigger", params={"key": key}).text.count(">Lift this pause<") == 2
    assert notice(client, "resume", selector=key, reason="", lifts="one").startswith("Another")
    assert [each.reason for each in scheduler.get_trigger(key).pauses] == ["incident"]
