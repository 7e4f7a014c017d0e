"""What the pages say, and what their forms do."""

import html
import re
from collections import Counter
from datetime import timedelta

from dispatcher import Cron, Every
from dispatcher.common.times import to_micros
from dispatcher.schedules import Timeline
from dispatcher.web.pages import charts
from tests.web.reading import alert, both_stores, links, part, rows, text
from tests.web.sample import MARKUP, START


def cells(client, key):
    page = client.get("/trigger", params={"key": key}).text
    return re.findall(r'aria-label="5 Mar (\d\d:\d\d):00: ([a-z ]+)"', page)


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
        visits[kind := re.sub(r"(&at|back|since)=.*|[0-9a-f-]{36}", "", path)] += 1
        if visits[kind] > 2 and failed not in path:
            continue
        answer = client.get(path, follow_redirects=True)
        assert answer.status_code == 200, path
        assert not re.search("(data|url|result)-secret", answer.text), path
        if not path.startswith(("/api/", "/download")):
            assert MARKUP not in answer.text and "<b>Bad" not in answer.text, path
            todo |= set(map(html.unescape, re.findall(r'href="([^"#]+)"', answer.text))) - seen
    assert {"/timeline", "/queues?period=24h", f"/runs/{failed}", "/reference"} < seen


@both_stores
def test_odd_text_in_a_query_is_answered_and_never_an_error_of_ours(client):
    fields = {
        "/runs": "job since after data error failure key queue lane batch state waits_for",
        "/ask/backfill": "trigger start",
        "/ask/letters": "queue",
        "/download": "kind",
        "/zone": "name back",
        "/feeds": "queue after",
        **dict.fromkeys(("/triggers", "/jobs", "/timeline", "/search"), "q after"),
        **dict.fromkeys(("/trigger", "/job", "/why", "/changes", "/api/changes"), "key after"),
        **dict.fromkeys(("/batches", "/failures"), "after"),
    }
    for field in (f"{path}?{name}" for path, names in fields.items() for name in names.split()):
        for odd in ("%00", "%ff'%25", "tag:", "%C2%B2=%00", "%ED%A0%80"):
            status = client.get(f"{field}={odd}", follow_redirects=True).status_code
            assert status in (200, 404, 422), (field, odd)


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
    scheduler.add_trigger("tick", [MARKUP, "billing/charge"], Every("1s"))
    scheduler.outage("3650d")
    scheduler.run_due()
    found = re.findall(r'<a class="cell (\w+)"', client.get("/triggers?q=tick").text)
    assert found == ["misfire"] * 19 + ["succeeded"]


@both_stores
def test_triggers_are_searched_and_paged(client, scheduler):
    keys = [f"many/{number:03}" for number in range(40)]
    scheduler.apply({"triggers": {key: {"job": MARKUP, "every": "1d"} for key in keys}})
    for search in ("man", "many/*", " many/"):
        first = client.get("/triggers", params={"q": search}).text
        second = client.get(html.unescape(re.search(r'rel="next" href="(.*?)"', first)[1])).text
        assert re.findall(r'<tr data-key="(.*?)"', first + second) == keys
    assert re.findall(r'<tr data-key="(.*?)"', client.get("/triggers?q=tag:money").text) == [
        "billing/hourly"
    ]
    assert "No trigger matches" in client.get("/triggers?q=zebra").text


def test_a_date_as_the_end_of_a_filter_includes_its_day(client):
    assert "billing/charge" in client.get("/runs?since=2030-03-05&until=2030-03-05").text
    assert "No run matches" in client.get("/runs?until=2030-03-04").text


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


def test_a_paused_triggers_fires_are_shown_as_paused(client, scheduler):
    scheduler.pause("billing/hourly", duration="150m")
    upcoming = text(part(client.get("/trigger?key=billing/hourly").text, "upcoming"))
    assert "paused 5 Mar 10:00:00 paused 5 Mar 11:00:00 in 2 h 50 min 5 Mar 12:00:00" in upcoming
    assert "first real fire 5 Mar 12:00:00" in upcoming
    assert (
        rows(client.get("/triggers").text)["billing/hourly"][1] == "paused next fire 5 Mar 12:00:00"
    )
    timeline = client.get("/timeline?q=hourly").text
    assert re.findall(r'<rect class="(\w+)"', timeline) == ["held"] * 2 + ["fire"] * 22
    assert "next fire 5 Mar 12:00:00" in text(timeline)
    scheduler.pause("tag:money")
    assert "none until it is resumed" in client.get("/trigger?key=billing/hourly").text


def test_a_chosen_zone_is_used_to_show_and_to_read_times(client):
    refused = client.get("/zone?name=Tokio&back=/runs")
    assert "Asia/Tokyo" in alert(refused.text) and 'value="Tokio"' in refused.text
    page = client.get("/zone?name=asia/tokyo&back=/runs?state=failed", follow_redirects=True).text
    [row] = rows(page).values()
    assert row[3] == "5 Mar 17:00:00" and "Times are in Asia/Tokyo" in text(page)
    assert rows(client.get("/runs", params={"since": row[3], "until": row[3]}).text) == rows(page)
    why = client.get("/why", params={"key": "billing/hourly", "at": row[3]}).text
    assert links(why, "Open the run") == [f"/runs/{next(iter(rows(page)))}"]
    assert "Times are in UTC" in text(client.get("/zone?name=", follow_redirects=True).text)
