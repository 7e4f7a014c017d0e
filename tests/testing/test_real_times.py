"""A time that code takes from the real clock is as far ahead on the kit's."""

from datetime import UTC, datetime, timedelta

import pytest

from consumers import handler
from dispatcher import At
from dispatcher.testing import ManualScheduler, real_times

NOW = datetime(2027, 3, 1, 12, 0, 0, 5000, tzinfo=UTC)
SOON = NOW + timedelta(hours=1, milliseconds=-3)


@pytest.fixture(autouse=True)
def real_clock(monkeypatch):
    monkeypatch.setattr(real_times, "datetime", type("Fixed", (), {"now": lambda _: NOW}))


@handler(name="times.remind")
def remind(): ...


@handler(name="times.plan")
def plan(context):
    context.enqueue(remind, at=SOON)


@pytest.mark.parametrize(
    "ask",
    [
        lambda kit: remind.using(at=SOON).enqueue(),
        lambda kit: kit.move(remind.using(after="1d").enqueue(), at=SOON),
        lambda kit: kit.schedule(remind, At(SOON)),
        lambda kit: plan.enqueue(),
        lambda kit: kit.enqueue_batch([remind.using(at=SOON).request()]),
    ],
)
def test_it_waits_as_long_as_it_would_in_production(ask):
    with ManualScheduler() as kit:
        ask(kit)
        kit.advance("59m")
        kit.assert_not_ran(remind)
        kit.advance_to(SOON)
        kit.assert_ran(remind, at=SOON, times=1)
        assert kit.now == datetime(2030, 1, 1, 1, tzinfo=UTC)


def test_other_times_mean_what_they_say():
    with ManualScheduler() as kit:
        for at in (kit.now - timedelta(days=9), kit.now + timedelta(1), NOW - timedelta(1)):
            assert remind.using(at=at).enqueue().record().scheduled_for == at
    with ManualScheduler(start="2027-06-01"):
        assert remind.using(at=SOON).enqueue().record().scheduled_for == SOON
