"""Whether a feed is reading, and why not."""

import pytest

from dispatcher import NotFound
from dispatcher.engine.services import receive_messages
from tests.diagnosis import handlers
from tests.diagnosis.support import check
from tests.engine.test_feeds import Producer


@pytest.fixture
def producer(scheduler, monkeypatch):
    monkeypatch.setattr(receive_messages, "TEND_EVERY_SECONDS", 0)
    return Producer(scheduler)


def test_a_feed_that_is_read_until_the_scheduler_stops(scheduler, producer):
    scheduler.add_feed("orders", handlers.work)
    scheduler.run_due()
    assert check(scheduler.why("orders"), "reading", "is being read").job == "diagnosis.work"
    with pytest.raises(NotFound, match="did you mean 'orders'"):
        scheduler.why("ordres")
    scheduler.outage("1h")
    check(scheduler.why("orders"), "no_scheduler", "Feed 'orders' is not being read")


def test_a_feed_behind_its_jobs_backlog(scheduler, producer):
    scheduler.add_feed("orders", handlers.work, max_backlog=2)
    with scheduler.workers_away():
        for number in range(20):
            producer.send({"number": number})
        scheduler.run_due()
        check(scheduler.why("orders"), "full", "shorter backlog", "raise its max_backlog from 2")


@pytest.mark.parametrize("job", ["missing", "other"])
def test_a_feed_with_no_queue_even_if_its_job_has_its_name(scheduler, producer, job):
    scheduler.add_job(job, handlers.work)
    scheduler.add_feed("missing", job)
    scheduler.run_due()
    check(scheduler.why("missing"), "problem", "there is no queue 'missing'")
