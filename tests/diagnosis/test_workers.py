"""What `why` and `doctor` say about workers that drain, lack a handler, or report late."""

import psycopg
import pytest

from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.change_set import ChangeSet
from dispatcher.store import runs
from dispatcher.store.run_row import Reason
from tests.diagnosis import handlers
from tests.diagnosis.support import check, late_success, one_worker, troubles
from tests.engine.cluster import NAMES


def test_a_running_run_is_under_its_workers_lease_until_it_is_in_doubt(db_url):
    cluster = one_worker(db_url, lease="60s")
    kept, dropped = cluster.enqueue_and_start(2)
    cluster.pass_seconds(4)
    check(cluster.api.why(kept), "running", "worker w", "no timeout")
    cluster.held.pop()
    cluster.pass_seconds(2)
    check(cluster.api.why(dropped), "worker_silent", "has not confirmed", "(in 1m)")
    for _ in range(10):
        cluster.clock.advance("2s")
        cluster.settle()
    check(cluster.api.why(kept), "worker_silent", "has gone silent", "(in 40s)")


def test_a_draining_worker_finishes_its_run_and_takes_no_other(db_url):
    cluster = one_worker(db_url)
    [running] = cluster.enqueue_and_start()
    cluster.worker["draining"] = True
    queued = cluster.api.enqueue("j")
    cluster.pass_seconds(2)
    check(cluster.api.why(running), "running", "is draining")
    check(cluster.api.why(queued), "no_worker", "is draining, and takes no more runs: 'w'")
    [(_, message)] = troubles(cluster.api, "queues")
    assert "only draining workers" in message


def test_a_run_that_was_handed_back_waits_for_the_worker_that_has_its_handler(db_url):
    cluster = one_worker(db_url)
    run = cluster.api.enqueue("j")
    cluster.settle()
    cluster.receive(cluster.take_one(NAMES.jobs("default")), 1)
    cluster.in_transit.clear()
    cluster.say(cluster.held.pop(), "unhandled")
    cluster.reports_and_answers_flow()
    told = check(cluster.api.why(run), "handed_back", "a free slot on 'w'")
    assert "No worker" not in str(told)
    assert troubles(cluster.api, "handlers") == []

    cluster.worker["handlers"] = ["other"]
    cluster.beat()
    cluster.settle()
    check(cluster.api.why(run), "no_handler", "No worker of queue 'default' has the handler 'any'")
    assert [level for level, _ in troubles(cluster.api, "handlers")] == ["problem"]


@pytest.mark.parametrize(
    ("options", "outcome", "phrase"),
    [
        ({}, "succeeded", "That success ended the run"),
        ({"recover": False}, "worker_lost", "a retry would do it a second time"),
    ],
)
def test_a_late_success(db_url, options, outcome, phrase):
    cluster, run = late_success(db_url, **options)
    told = check(cluster.api.why(run), outcome, "Attempt 1 was given up", phrase)
    assert "attempt 2" not in str(told)


def test_a_report_that_waits_for_a_callers_transaction(postgres_url):
    cluster = one_worker(postgres_url)
    [run] = cluster.enqueue_and_start()
    with psycopg.connect(postgres_url) as caller:
        cluster.api.cancel(run, connection=caller)
        cluster.finish_all()
        check(cluster.api.why(run), "report_deferred", "no longer be running", "connection=")
        assert troubles(cluster.api, "reports") == []
        cluster.clock.advance("2m")
        [(_, message)] = troubles(cluster.api, "reports")
        assert run.id in message
        caller.rollback()
    cluster.pass_seconds(2)
    check(cluster.api.why(run), "succeeded")
    assert troubles(cluster.api, "reports") == []


def test_a_run_that_waits_for_a_newer_scheduler(scheduler):
    run = scheduler.enqueue(handlers.work)
    with scheduler.store.write() as tx:
        changes, [row] = ChangeSet(tx), runs.lock(tx, [run.id])
        transitions.hold(changes, row, Reason.TOO_NEW, "colour", tx.now + 5_000_000)
        changes.write()
    check(scheduler.why(run), "too_new", "does not know: colour", "Upgrade the schedulers")
    [(level, message)] = troubles(scheduler, "versions")
    assert (level, "'diagnosis.work'" in message, "colour" in message) == ("problem", True, True)
