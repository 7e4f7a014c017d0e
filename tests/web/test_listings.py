"""Whichever index a listing takes, its pages are those of a plain filter over everything."""

import itertools
from datetime import timedelta
from functools import partial

import pytest
from sqlalchemy import select

from dispatcher.store.queries import definitions, run_pages
from dispatcher.store.schema import history, runs
from dispatcher.testing import ManualScheduler
from tests.web.sample import START, broken

JOBS = {"a/one": ["x"], "a/two": ["x", "y"], "a0/near": [], "bare": ["y"]}


def busy_morning(scheduler):
    jobs = {key: {"handler": "shop.charge_cards", "tags": tags} for key, tags in JOBS.items()}
    triggers = {
        "a/both": {"job": ["a/one", "bare"], "cron": "*/20 * * * *"},
        "a/half": {"job": "a/two", "cron": "*/30 * * * *", "misfire": "skip"},
        "b/hour": {"job": ["a0/near", "a/one"], "cron": "0 * * * *"},
    }
    scheduler.apply({"jobs": jobs, "triggers": triggers})
    scheduler.enqueue("bare", after="150m")
    scheduler.advance("1h")
    scheduler.outage("100m")
    broken.add("gateway")
    scheduler.advance("30m")
    broken.clear()
    scheduler.backfill("b/hour", START, START + timedelta(hours=1))
    scheduler.enqueue("a/two", after="1d")
    scheduler.advance("15m")


def add_unfinished(scheduler):
    for job in [*JOBS] * 3:
        scheduler.enqueue(job, at=START + timedelta(minutes=150))
    scheduler.fire("bare")
    scheduler.backfill("b/hour", START, START + timedelta(hours=2))
    for minutes, job in enumerate([*JOBS] * 3):
        scheduler.enqueue(job, after=f"{30 - minutes}m")
    scheduler.run_due()


def selects(selector, key):
    group = key.rpartition("/")[0] or "default"
    return selector in (None, key, f"{group}/*", *(f"tag:{tag}" for tag in JOBS.get(key, ())))


def every_page(list_page, position, size):
    found = []
    while page := list_page(after=position(found[-1]) if found else None, limit=size):
        found += page
    return found


@pytest.mark.parametrize("few", [2, 1000])
def test_pages_of_runs_agree_with_a_plain_filter(db_url, monkeypatch, few):
    monkeypatch.setattr(run_pages, "FEW", few)
    with ManualScheduler(db_url, start=START) as scheduler:
        busy_morning(scheduler)
        with scheduler.workers_away():
            add_unfinished(scheduler)
        with scheduler.store.read() as tx:
            ids = [each for table in (runs, history) for each in tx.column(select(table.c.id))]
        everything = scheduler.runs(limit=1000)
        assert [run.id for run in everything] == sorted(ids, reverse=True)
        states = {"succeeded", "failed", "skipped", "waiting", "pending", "queued"}
        assert {run.state for run in everything} == states
        in_outage, later = START + timedelta(minutes=110), START + timedelta(minutes=170)
        assert any(run.until and run.scheduled_for < in_outage < run.until for run in everything)
        for job, trigger, state, (since, until) in itertools.product(
            [None, "a/one", "a/*", "default/*", "tag:y"],
            [None, "b/hour"],
            [(), ("failed",), ("failed", "skipped", "waiting"), ("pending", "queued")],
            [(None, None), (in_outage, None), (None, in_outage), (in_outage, later)],
        ):
            wanted = [
                run
                for run in everything
                if selects(job, run.job)
                and trigger in (None, run.trigger)
                and run.state in (state or [run.state])
                and (not since or (run.until or run.scheduled_for) >= since)
                and (not until or run.scheduled_for <= until)
            ]
            if trigger or since or until:
                wanted.sort(key=lambda run: (run.scheduled_for, run.id), reverse=True)
            filters = {
                "job": job,
                "trigger": trigger,
                "state": state,
                "since": since,
                "until": until,
            }
            found = every_page(partial(scheduler.runs, **filters), lambda run: run.position, 7)
            assert found == wanted, filters


@pytest.mark.parametrize(("few", "merged"), [(1, 1), (50, 1), (50, 50)])
def test_pages_of_definitions_agree_with_a_plain_filter(db_url, monkeypatch, few, merged):
    monkeypatch.setattr(run_pages, "FEW", few)
    monkeypatch.setattr(definitions, "_MOST_MERGED", merged)
    with ManualScheduler(db_url, start=START) as scheduler:
        busy_morning(scheduler)
        for selector in (None, "a/*", "a/half", "tag:x", "tag:y", "tag:none"):
            jobs = every_page(partial(scheduler.jobs, selector), lambda job: job.key, 1)
            assert [job.key for job in jobs] == [key for key in JOBS if selects(selector, key)]
            by_tag = str(selector).startswith("tag:")
            for job in (None, "a/one", "bare"):
                wanted = [
                    each
                    for each in scheduler.triggers()
                    if job in (None, *each.jobs)
                    and any(selects(selector, key) for key in (each.jobs if by_tag else [each.key]))
                ]
                listing = partial(scheduler.triggers, selector, job=job)
                assert every_page(listing, lambda each: each.key, 1) == wanted, (selector, job)
