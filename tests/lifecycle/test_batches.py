"""Batches: whole from their one transaction, with a `then` that runs once and never early."""

from decimal import Decimal

import pytest

from consumers import Context, Retry, handler
from dispatcher import BatchProgress, RunFailed

summaries = []


@pytest.fixture(autouse=True)
def no_summaries():
    summaries.clear()


@handler(name="batches.part")
def part(context: Context, n: int = 0, fails: int = 0, waits: int = 0, tenant=None) -> Decimal:
    if context.attempt <= fails:
        raise RuntimeError("broken")
    if context.attempt <= waits:
        raise Retry(after="5m")
    return Decimal(n)


@handler(name="batches.summary")
def summary(context: Context, tenant=None) -> Decimal:
    summaries.append(context.batch)
    return Decimal(context.batch.succeeded)


def test_then_runs_once_every_member_has_ended_and_sees_the_counts(scheduler):
    requests = [part.request(1), part.request(fails=1), part.request(3, waits=1)]
    batch = scheduler.enqueue_batch(requests, then=summary.request())
    scheduler.advance("4m")
    assert (batch.progress(), summaries) == (BatchProgress(3, 1, 1, 0, 0, False), [])
    assert batch.then.result("1h") == Decimal(2)
    scheduler.advance("1d")
    [seen] = summaries
    assert (seen.id, seen.total, seen.failed_ids) == (batch.id, 3, [batch.runs()[1].id])
    assert batch.progress() == BatchProgress(3, 2, 1, 0, 0, True)
    with pytest.raises(RunFailed, match="broken"):
        batch.results()
    first, error, last = scheduler.get_batch(batch.id).results(return_exceptions=True)
    assert (first, type(error), last) == (Decimal(1), RunFailed, Decimal(3))


def test_an_empty_batch_runs_then(scheduler):
    batch = scheduler.enqueue_batch([], then=summary.request())
    assert (batch.then.result(), batch.results(), batch.progress().finished) == (0, [], True)


def test_a_cancelled_batch_still_runs_then(scheduler):
    batch = scheduler.enqueue_batch([part.request(), part.request(waits=1)], then=summary.request())
    scheduler.run_due()
    assert (batch.cancel(), batch.cancel()) == ("cancelled", "finished")
    scheduler.run_due()
    assert [(each.succeeded, each.cancelled) for each in summaries] == [(1, 1)]
