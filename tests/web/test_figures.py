"""Each figure on a page, beside the same one counted from the store's records."""

import re
from collections import Counter
from datetime import timedelta

import httpx
import pytest

from dispatcher import RunRequest
from dispatcher.protocol.messages import RunProgress
from dispatcher.store import nodes
from dispatcher.store.runs import UNFINISHED
from dispatcher.web import serve_in_background
from dispatcher.web.pages import failures, queues
from tests.diagnosis.support import late_success, one_worker
from tests.web.incident import down, incident
from tests.web.reading import both_stores, heading, links, part, rows, text
from tests.web.sample import MARKUP, TOKEN


@pytest.fixture
def ids(scheduler):
    return incident(scheduler, hours=4)


def every(scheduler, **filters):
    return scheduler.runs(**filters, limit=10_000)


def stamp(instant):
    return f"{instant.day} {instant:%b %H:%M:%S}"


def page_of(cluster, path):
    with serve_in_background(cluster.api, port=0, token=TOKEN) as web:
        headers = {"Authorization": f"Bearer {TOKEN}"}
        return httpx.get(web.address + path, headers=headers, trust_env=False, timeout=30).text


@both_stores
def test_the_overviews_figures(client, scheduler, ids):
    states, page = Counter(run.state for run in every(scheduler)), client.get("/").text
    assert Counter(node.kind for node in scheduler.workers()) == {"scheduler": 1, "worker": 1}
    figures = (
        f"1 scheduler 1 worker 0 busy {states['succeeded']} succeeded {states['failed']} failed"
    )
    assert figures in text(page)
    assert heading(client.get(links(page, "failed in 24 h")[0]).text) == f"{states['failed']} runs"


@both_stores
def test_failures_are_grouped_by_job_and_error(client, scheduler, ids):
    page, expected = client.get("/failures").text, {}
    for run in every(scheduler):
        if run.error and run.state != "succeeded":
            ended = run.finished_at or scheduler.get_run(run.id).attempts[-1].finished_at
            expected.setdefault((run.job, run.error[:24]), []).append((run.state, ended))
    shown = {(key.split()[0], key.split(" ", 1)[1][:24]): row for key, row in rows(page).items()}
    assert shown.keys() == expected.keys() and len(shown) == 5
    for group, runs in expected.items():
        states, times = Counter(state for state, _ in runs), [at for _, at in runs]
        figures = [
            str(states["failed"]),
            str(states["waiting"]),
            stamp(min(times)),
            stamp(max(times)),
        ]
        assert shown[group][1:5] == figures
    assert f"{len(every(scheduler, state='failed'))} failed12 retrying5 groups" in text(page)
    for target, count in re.findall(r'href="(/runs\?job[^"]*)">(\d+)<', page):
        assert heading(client.get(target.replace("&amp;", "&")).text).split()[0] == count
    assert len(rows(client.get("/failures?period=1h").text)) == 4


def test_a_capped_count_says_so(client, scheduler, ids, monkeypatch):
    monkeypatch.setattr(failures, "GROUPED_AT_ONCE", 20)
    monkeypatch.setattr(queues, "COUNTED_FOR_A_CAUSE", 12)
    page = client.get("/failures").text
    assert "Only the latest 20 are counted" in text(page) and "20 failed" in text(page)
    whole = client.get(links(page, "Count them all")[0]).text
    assert f"{len(every(scheduler, state='failed'))} failed" in text(whole)
    assert rows(part(client.get("/queues").text, "waiting"))["retry"][0] == "12+"


@both_stores
def test_a_backlog_is_counted_under_its_causes(client, scheduler):
    scheduler.add_job("limited", "shop.work", rate_limit="1/d")
    scheduler.add_job("orphan", "nobody.has_this")
    scheduler.enqueue_many("limited", [{}] * 201)
    scheduler.enqueue_many("orphan", [{}] * 40)
    scheduler.enqueue_many(MARKUP, [RunRequest(after="10m")] * 100)
    scheduler.advance("1m")

    def counts(path):
        table = part(client.get(path).text, "waiting")
        for target, (count, *_) in zip(links(table), rows(table).values(), strict=True):
            assert heading(client.get(target).text) == f"{count} runs"
        return {cause: (int(row[0]), row[2]) for cause, row in rows(table).items()}

    before = {"handler": (40, "orphan"), "limit": (200, "limited"), "time": (100, MARKUP)}
    assert counts("/") == counts("/queues") == before
    scheduler.outage("1h")
    overdue = (140, f"{MARKUP} (100), orphan (40)")
    assert counts("/queues") == {"scheduler": overdue, "limit": (200, "limited")}
    assert len(every(scheduler, state=UNFINISHED)) == 340


@both_stores
@pytest.mark.parametrize("retries", [0, 1])
def test_retries_change_neither_lateness_nor_the_count_of_failures(client, scheduler, retries):
    scheduler.add_job("slow", "incident.work", queue="slow", retries=retries, backoff="1s")
    with scheduler.workers_away():
        scheduler.enqueue_many("slow", [{"broken": True}] * 10)
        scheduler.advance("62s")
    scheduler.advance("1m")
    scheduler.retry_failed(job="slow")
    scheduler.advance("1m")
    assert {run.attempt for run in every(scheduler, job="slow")} == {2 + 2 * retries}
    row = rows(part(client.get("/queues").text, "queues"))["queue slow"]
    assert row[-4:] == ["0", "10", "62 s", "62 s"]
    assert "10 runs failed in the last hour." in [each.message for each in scheduler.doctor()]


@both_stores
@pytest.mark.parametrize("zone", ["UTC", "Asia/Kathmandu"])
def test_a_days_charts_and_queues_add_up(client, scheduler, zone):
    incident(scheduler, hours=23)
    client.cookies["dispatcher-zone"] = zone
    page = client.get("/queues?period=24h").text
    since = min(map(float, rows(part(page, "figures"))))
    ended = [
        run
        for run in every(scheduler, state=["succeeded", "failed"])
        if run.finished_at.timestamp() >= since
    ]
    by_bucket = Counter(((run.finished_at.timestamp() - since) // 1440, run.state) for run in ended)
    table = rows(part(page, "figures"))
    for start, row in table.items():
        bucket = (float(start) - since) // 1440
        assert row[1:3] == [str(by_bucket[bucket, state]) for state in ("succeeded", "failed")]
    bars = re.findall(r"<title>\d\d:\d\d: (\d+) succeeded, (\d+) failed", page)
    assert [list(bar) for bar in bars] == [row[1:3] for row in reversed(table.values())]
    assert sum(int(n) for bar in bars for n in bar) == len(ended) > 300
    assert len(re.findall(r'y="100%" dy="18"', page)) >= 6
    for queue in ("billing", "default"):
        own = [run for run in ended if run.queue == queue]
        late = [(run.started_at - run.scheduled_for).total_seconds() for run in own]
        row = rows(part(page, "queues"))[f"queue {queue}"]
        assert row[6:8] == [str(sum(r.state == s for r in own)) for s in ("succeeded", "failed")]
        assert queue != "billing" or row[8:] == [f"{sum(late) / len(late):.2g} s", "5 s"]


@both_stores
def test_triggers_are_counted_and_listed_by_state(client, scheduler):
    down.clear()
    jobs = {name: {"handler": "incident.work", "tags": [name]} for name in ("a", "b", "c")}
    kinds = {
        "bad": (8, {"job": "a", "every": "1m", "data": {"broken": True}}),
        "own": (3, {"job": "a", "every": "1d"}),
        "tagged": (4, {"job": "b", "every": "1d"}),
        "both": (2, {"job": ["b", "c"], "every": "1d"}),
        "half": (5, {"job": ["a", "b"], "every": "1d"}),
        "once": (1, {"job": "a", "at": scheduler.now + timedelta(seconds=30)}),
    }
    triggers = {
        f"{group}/{n}": each for group, (count, each) in kinds.items() for n in range(count)
    }
    scheduler.apply({"jobs": jobs, "triggers": triggers})
    scheduler.advance("90s")
    for selector in ("own/*", "tag:b", "c"):
        scheduler.pause(selector)
    scheduler.outage("2m")
    found = scheduler.triggers()
    expected = {
        "All": found,
        "Overdue": [t for t in found if t.next_fire_at and t.next_fire_at < scheduler.now],
        "Set aside": [],
        "Failed in 24 h": [t for t in found if scheduler.runs(trigger=t.key, state="failed")],
        "Paused": [t for t in found if t.state == "paused"],
        "Ended": [t for t in found if t.state == "finished"],
    }
    assert [len(each) for each in expected.values()] == [25, 8, 0, 9, 9, 1]
    for label, own in expected.items():
        [target] = links(client.get("/triggers").text, f"{label} {len(own)}")
        assert list(rows(client.get(target).text)) == [each.key for each in own]
    assert "Overdue 8Set aside 0Failed in 24 h 9" in text(client.get("/").text)


def test_every_problem_can_be_listed_and_pauses_are_not_called_no_problem(client, scheduler):
    scheduler.retry_failed()
    scheduler.run_due()
    assert heading(client.get("/").text) == "No problems"
    scheduler.pause("*")
    assert heading(client.get("/").text) == "1 pause in force"
    for n in range(15):
        scheduler.add_job(f"late/{n:02}", "nobody.has_this", expect_every="1m")
    scheduler.advance("2m")
    assert "There are 5 more like these" in client.get("/").text
    page = client.get(links(client.get("/").text, "Every problem")[0]).text
    assert heading(page) == "16 problems"
    assert all(text(page).count(f"'late/{n:02}'") == 2 for n in range(15))
    overdue = client.get(links(client.get("/jobs").text, "Overdue 15")[0]).text
    assert list(rows(overdue)) == [f"late/{n:02}" for n in range(15)]
    assert "Overdue: it is expected to succeed every 1m" in text(
        client.get("/job?key=late/00").text
    )


@both_stores
def test_batches_limits_lanes_feeds_and_letters(client, scheduler, ids):
    members = Counter(run.state for run in every(scheduler, batch=ids.batch))
    assert members == {"succeeded": 13, "failed": 2, "waiting": 5}
    row = rows(client.get("/batches").text)[ids.batch]
    assert (row[0].split()[0], row[2:]) == ("shop/import", ["15 of 20", "13", "2", "0", "0"])
    counts = part(client.get(f"/batches/{ids.batch}").text, "counts")
    assert "unfinished 5 succeeded 13 failed 2 cancelled 0 skipped 0 then shop/summary" in text(
        counts
    )
    listed = [heading(client.get(target).text).split()[0] for target in links(counts)[:5]]
    assert listed == ["5", "13", "2", "0", "0"]

    page, unfinished = client.get("/limits").text, every(scheduler, state=UNFINISHED)
    refunds = str(sum(run.job == "billing/refund" for run in unfinished))
    assert rows(part(page, "shared"))["stripe"][1:] == ["0 of 20", "1/h", refunds, "billing/refund"]
    lanes = Counter(f"{run.job} {run.lane}" for run in unfinished if run.lane)
    assert {key: int(row[2]) for key, row in rows(part(page, "lanes")).items()} == lanes
    assert next(iter(rows(part(page, "lanes")).values()))[3] == "by a failed run"

    page, [feed] = client.get("/feeds").text, scheduler.feeds()
    assert rows(part(page, "feeds"))["feed orders.created"][2].startswith(feed.state)
    letters = rows(part(page, "letters"))
    assert letters.pop("queue orders.created")[1] == "2"
    assert list(letters) == [each.id for each in scheduler.dead_letters()]


def test_a_job_says_where_its_options_came_from(client, scheduler):
    scheduler.add_job("own", "shop.work", retries=3)
    options = text(part(client.get("/job?key=own").text, "options"))
    assert "retries 3 from add_job" in options and "backoff 10s default" in options
    last = every(scheduler, job="billing/charge", state="succeeded")[0].finished_at
    assert f"success was at {stamp(last)}" in text(client.get("/job?key=billing/charge").text)


def test_progress_busy_workers_and_a_successor(sqlite_url):
    cluster = one_worker(sqlite_url)
    run = cluster.api.enqueue("j", {"version": 1}, key="k")
    cluster.settle()
    cluster.take_some(1)
    cluster.worker |= {"progress": [RunProgress(run.id, 1, 30, 200, "resizing")], "busy": 1}
    successor = cluster.api.enqueue("j", {"version": 2}, key="k")
    cluster.pass_seconds(2)
    for path in ("/runs", f"/runs/{run.id}"):
        page = page_of(cluster, path)
        assert 'value="30" max="200"></progress> 30 of 200 (15%), resizing' in page
    assert rows(page)[successor.id][-1] == f"successor: {run.id}"
    page = page_of(cluster, "/queues")
    assert rows(part(page, "waiting"))["earlier_run"][0] == "1"
    assert rows(part(page, "queues"))["queue default"][1:3] == ["1", "1"]
    assert rows(part(page, "workers"))["w"][3] == "1 of 2"


def test_a_late_success_a_draining_worker_and_a_backlog_are_shown(sqlite_url):
    cluster, run = late_success(sqlite_url, recover=False)
    cluster.api.enqueue_many("j", [{}] * 20)
    cluster.settle()
    assert "reported success late" in page_of(cluster, f"/runs/{run.id}")
    page = page_of(cluster, "/queues")
    assert rows(part(page, "queues"))["queue default"][1:5] == ["none", "0", "20", "12"]
    assert ">draining<" in page


@pytest.mark.parametrize("cause", ["No scheduler is running", "cannot use the broker"])
def test_queues_gives_the_real_cause_first(client, scheduler, cause):
    scheduler.enqueue(MARKUP)
    scheduler.outage("5m")
    if "broker" in cause:
        with scheduler.store.write() as tx:
            nodes.beat(tx, [("s", "scheduler", False, {"outage": "it is away"})])
    page = client.get("/queues").text
    assert heading(page) == "Nothing is being sent to workers" and cause in part(page, "outage")
    assert "dispatcher worker" not in page
    assert rows(part(page, "waiting"))["worker"][1] == "a scheduler to send them"
    assert rows(part(page, "queues"))["queue default"][1] == "unknown"
