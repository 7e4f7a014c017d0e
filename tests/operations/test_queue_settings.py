"""A queue's settings are applied, planned, logged and pruned like any other definition."""

from collections import Counter

import pytest

from dispatcher import InvalidInput, Scheduler


def file(**queues):
    return {"source": "app", "jobs": {"j": {"handler": "note", "queue": "bulk"}}, "queues": queues}


def states_of_a_backlog(scheduler):
    with scheduler.workers_away():
        runs = [scheduler.enqueue("j") for _ in range(20)]
        scheduler.run_due()
        return Counter(run.record().state for run in runs)


@pytest.mark.parametrize(
    ("then", "queued"),
    [
        (file(bulk={"ahead": "ALL"}), 20),
        (file(bulk={"ahead": "window"}), 8),
        (file(bulk={}), 8),
        (file(other={"ahead": "all"}), 8),
    ],
)
def test_a_queue_gets_its_whole_backlog_while_its_file_says_so(scheduler, then, queued):
    scheduler.apply(file(bulk={"ahead": "all"}))
    scheduler.apply(then, prune=True)
    assert states_of_a_backlog(scheduler)["queued"] == queued


def test_changes_are_planned_logged_and_told_to_listeners(scheduler):
    events = []
    scheduler.listen(events.append, "queue")
    scheduler.apply(file(bulk={"ahead": "all"}))
    assert scheduler.apply(file(bulk={"ahead": "all"})).changes == []
    [planned] = scheduler.plan(file(bulk={})).changes
    assert (planned.kind, planned.differences) == ("queue", {"ahead": ("all", "window")})
    scheduler.apply(file(bulk={}))
    assert scheduler.apply(file()).changes == []
    assert scheduler.apply({"source": "other"}, prune=True).changes == []
    scheduler.apply(file(), prune=True)
    scheduler.run_due()

    actions = ["added", "changed", "removed"]
    assert [(each.kind, each.queue) for each in events] == [(f"queue.{a}", "bulk") for a in actions]
    assert sorted(each.action for each in scheduler.changes("bulk")) == actions


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ({"q": {"ahead": 100}}, "queue 'q': ahead is 100; it should be 'window' or 'all'"),
        ({"q": {"ahaed": "all"}}, "queue 'q': unknown option 'ahaed'; did you mean 'ahead'"),
        ({"a b": {}}, "queue 'a b' is not a usable name"),
        ({"ahead": "all"}, r"'ahead' stands directly under \[queues\]"),
        ({"a": {"b": {"ahead": "all"}}}, "TOML splits the key 'a.b' at its dot"),
        ({"q": {}, "q ": {}}, "queue 'q' is defined in two spellings"),
    ],
)
def test_bad_settings_are_refused(sqlite_url, queues, message):
    with pytest.raises(InvalidInput, match=message):
        Scheduler(sqlite_url).apply({"queues": queues})
