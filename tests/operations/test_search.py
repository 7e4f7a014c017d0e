"""A scan finds what reading every run would find, however small its steps."""

import random
from dataclasses import replace
from datetime import UTC
from itertools import chain

import pytest

from dispatcher import InvalidInput
from dispatcher.common.data_search import DataSearch
from dispatcher.common.error_patterns import pattern_of
from dispatcher.common.keys import Selector
from dispatcher.common.times import to_micros
from dispatcher.common.values import pack
from dispatcher.operations import search
from dispatcher.store.queries import causes, matching_runs
from dispatcher.store.queries.run_filter import RunFilter
from dispatcher.store.run_row import State
from dispatcher.store.runs import UNFINISHED
from dispatcher.testing import ManualScheduler
from tests.web.incident import incident


def choices(scheduler, ids):
    """Return each filter's values, with a plain test of a record for each."""
    hour = 3600 * 10**6
    ago = [to_micros(scheduler.now) - n * hour // 2 for n in (1, 3, 5)]
    options = {job.key: job.options for job in scheduler.jobs()}
    selectors = ["billing/charge", "shop/*", "tag:money", "default/*", "nothing"]

    def is_selected(run, selector):
        return str(selector) in Selector.matching(run.job, options[run.job].get("tags", ()))

    def finish(run):
        return run.finished_at and to_micros(run.finished_at)

    return {
        "job": (list(map(Selector.parse, selectors)), is_selected),
        "states": (
            [[State.FAILED], list(UNFINISHED), [State.WAITING], [State.SUCCEEDED, State.SKIPPED]],
            lambda run, states: run.state in states,
        ),
        "trigger": (["ops/sync", "billing/hourly"], lambda run, key: run.trigger == key),
        "batch": ([ids.batch], lambda run, batch: run.batch == batch),
        "lane": (["acme", "A-7"], lambda run, lane: run.lane == lane),
        "key": (["order-5003", "reminder-77"], lambda run, key: run.key == key),
        "queue": (
            ["billing", "default"],
            lambda run, queue: (run.queue or options[run.job]["queue"]) == queue,
        ),
        "since": (ago, lambda run, at: to_micros(run.until or run.scheduled_for) >= at),
        "until": (ago, lambda run, at: to_micros(run.scheduled_for) <= at),
        "finished_since": (ago, lambda run, at: finish(run) and finish(run) >= at),
        "finished_until": (ago, lambda run, at: finish(run) and finish(run) <= at),
        "error": (["GATEWAY", "mail"], lambda run, text: text.lower() in (run.error or "").lower()),
        "failure": (
            ["KeyError: 'sku'", "TimeoutError: could not reach the mail server for …"],
            lambda run, pattern: pattern_of(run.error) == pattern,
        ),
        "data": (
            [DataSearch.parse(f"order={n}") for n in (5003, 0, 77)],
            lambda run, wanted: str((run.data or {}).get("order")) == wanted.values[0],
        ),
    }


@pytest.mark.parametrize("step", [7, 5000])
def test_any_filter_finds_and_counts_what_reading_every_run_would(db_url, monkeypatch, step):
    monkeypatch.setattr(matching_runs, "SCANNED_AT_ONCE", step)
    with ManualScheduler(db_url) as scheduler:
        filters, chance = choices(scheduler, incident(scheduler, hours=4)), random.Random(step)
        every = [scheduler.get_run(run.id) for run in scheduler.runs(limit=10_000)]
        alone = [{name: value} for name, (values, _) in filters.items() for value in values]
        mixed = [chance.choice(alone) | chance.choice(alone) for _ in range(60)]
        for given in [{}, *alone, *mixed]:
            wanted = replace(RunFilter(), **given)
            expected = [r.id for r in every if all(filters[n][1](r, v) for n, v in given.items())]
            page = search.find_runs(store := scheduler.store, wanted, None, 100, 60, 60)
            assert (page.total, page.looked_back_to) == (len(expected), None), given
            found = list(page.items)
            while page.next:
                # With no time, each page is one step of the scan.
                found += (page := search.find_runs(store, wanted, page.next, 100, 0)).items
            assert sorted(run.id for run in found) == sorted(expected), given


def test_a_search_that_runs_out_of_time_says_how_far_it_looked(sqlite_url, monkeypatch):
    monkeypatch.setattr(matching_runs, "SCANNED_AT_ONCE", 5)
    with ManualScheduler(sqlite_url) as scheduler:
        incident(scheduler, hours=4)
        wanted = RunFilter(data=DataSearch.parse("1000"))
        page = search.find_runs(scheduler.store, wanted, None, 10, 0, 0)
    assert (page.items, page.total) == ([], 0)
    assert page.next and page.looked_back_to.tzinfo is UTC
    assert (scheduler.now - page.looked_back_to).total_seconds() <= 3600


@pytest.mark.parametrize("outage", ["0s", "2d"])
def test_each_unfinished_run_has_one_cause(db_url, outage):
    with ManualScheduler(db_url) as scheduler:
        incident(scheduler, hours=1)
        scheduler.pause("shop/summary", kind="job")
        scheduler.enqueue("shop/summary")
        scheduler.enqueue("mail/receipt", {"to": "x"}, key="k", after="1h")
        scheduler.run_due()
        scheduler.enqueue("ops/sync")
        scheduler.outage(outage)
        listed = {}
        with scheduler.store.read() as tx:
            counted = causes.counted(tx, 1000)
        for each in counted:
            found = search.find_runs(
                scheduler.store, RunFilter(waits_for=each.cause), None, 999, 60
            )
            assert len(found.items) == each.by_job.total()
            listed[each.cause] = [run.id for run in found.items]
        unfinished = scheduler.runs(state=UNFINISHED, limit=1000)
    assert sorted(chain(*listed.values())) == sorted(run.id for run in unfinished)
    with_timers = {"scheduler"} if outage == "2d" else {"pause", "retry", "time"}
    assert set(listed) == {"worker", "limit", "shared_limit", "batch", *with_timers}


ORDER = {
    "order": 7,
    "sku": "AB-1234",
    "zip": "01234",
    "paid": True,
    "price": 9.5,
    "customer": {"id": "42", "name": "Zoë"},
    "lines": [{"item": 300}, {"item": 70000}],
    "api_key": "hunter2",
}


@pytest.mark.parametrize(
    ("typed", "is_found"),
    [
        *((each, True) for each in ("order=7", " order = 7 ", "7", "sku=AB-1234", "1234", "Zoë")),
        *((each, True) for each in ("customer.id=42", "id=42", 'id="42"', "id='42'", "zip=01234")),
        *((each, True) for each in ("paid=true", "price=9.5", "item=70000", "lines.item=300")),
        *((each, False) for each in ("order=70", 'order="7"', "der=7", "paid=1", "sku=AB")),
        *((each, False) for each in ("order.id=42", "api_key=hunter2", "hunter", "9" * 30, "[")),
    ],
)
def test_data_is_searched_as_people_type_it(typed, is_found):
    wanted, packed = DataSearch.parse(typed), pack(ORDER)
    assert wanted.matches(packed) is is_found
    assert not is_found or all(any(n in packed for n in some) for some in wanted.needles)


def test_a_search_with_no_value_is_refused():
    with pytest.raises(InvalidInput, match="write field=value"):
        DataSearch.parse("order=")


@pytest.mark.parametrize(
    ("one", "other", "are_alike"),
    [
        ("KeyError: order 7 is gone", "KeyError: order 1234 is gone", True),
        ("no user ada@example.com", "no user bo@example.org", True),
        ("run 0190a3c2-77aa-7000 at 10.0.0.1:80", "run fe90a3c2-bb1a-7fff at 10.2.0.9:443", True),
        ("Timeout: after 3.5s\nline 4", "Timeout: after 30s\nother text", True),
        ("HTTPError: 404 Client Error", "HTTPError: 403 Client Error", False),
        ("the gateway answered 502", "the gateway answered 429", False),
        ("OSError: [Errno 28] failed", "OSError: [Errno 111] failed", False),
        ("Http404: gone", "Http410: gone", False),
        ("KeyError: 'sku'", "KeyError: 'price'", False),
    ],
)
def test_errors_are_grouped_by_what_went_wrong(one, other, are_alike):
    assert (pattern_of(one) == pattern_of(other)) is are_alike


def test_a_run_that_finishes_during_a_scan_is_found(db_url, monkeypatch):
    monkeypatch.setattr(matching_runs, "SCANNED_AT_ONCE", 5)
    with ManualScheduler(db_url) as scheduler:
        scheduler.add_job("j", "incident.work")
        oldest = scheduler.enqueue("j", {"n": 7})
        for _ in range(20):
            scheduler.enqueue("j", after="1h")
        wanted = RunFilter(since=to_micros(scheduler.now), data=DataSearch.parse("n=7"))
        found, _ = search.scanned(scheduler.store, wanted, None, lambda *_: not scheduler.run_due())
    assert [each.id for each in found] == [oldest.id]
