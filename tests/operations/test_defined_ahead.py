"""A trigger that was defined while the clock was ahead fires once the clock is put right."""

from datetime import timedelta

import pytest

from dispatcher import At, Cron, Every
from tests.support.run_history import at, history, ran

HOURLY = [Cron("0 * * * *"), Every("1h")]


@pytest.fixture
def ahead(scheduler):
    """A store that was in use before its clock jumped a day."""
    scheduler.add_job("note", "note")
    scheduler.clock.set(at("1d"))
    return scheduler


def put_right(scheduler, then):
    scheduler.run_due()
    scheduler.clock.set(at(""))
    scheduler.advance(then)


@pytest.mark.parametrize("schedule", [*HOURLY, Every("1h", count=2), At(at("1d 1h"))], ids=str)
def test_it_fires_by_itself(ahead, schedule):
    ahead.schedule("note", schedule)
    put_right(ahead, "2h")
    assert ran(ahead) == ([] if schedule.kind == "at" else [at("1h"), at("2h")])
    assert not [each for each in ahead.doctor() if each.check == "clocks" and each.level != "ok"]


@pytest.mark.parametrize("schedule", [Cron("0 */6 * * *"), Every("6h")], ids=str)
def test_what_ran_while_the_clock_was_ahead_is_not_repeated(ahead, schedule):
    ahead.schedule("note", schedule)
    ahead.advance("7h")
    put_right(ahead, "36h")
    assert ran(ahead) == [at(f"{hour}h") for hour in range(6, 37, 6)]


@pytest.mark.parametrize("before", [Cron("0 0 1 6 *"), Every("5h")], ids=str)
def test_one_that_was_edited_fires_by_itself(scheduler, before):
    scheduler.schedule("note", before)
    scheduler.clock.set(at("1d"))
    scheduler.schedule("note", Every("1h"), key="note")
    put_right(scheduler, "2h")
    assert [each for each in ran(scheduler) if each < at("20h")] == [at("1h"), at("2h")]


def test_one_that_has_used_its_count_gets_no_more(ahead):
    ahead.schedule("note", Every("1m", count=2))
    ahead.advance("5m")
    put_right(ahead, "5m")
    assert ran(ahead) == [at("1d 1m"), at("1d 2m")]


@pytest.mark.parametrize("schedule", HOURLY, ids=str)
def test_in_a_store_that_was_made_ahead_applying_again_mends_it(scheduler, schedule):
    scheduler.clock.set(at("1d"))
    scheduler.schedule("note", schedule)
    put_right(scheduler, "0s")
    scheduler.schedule("note", schedule)
    scheduler.advance("2h")
    assert ran(scheduler) == [at("1h"), at("2h")]


@pytest.mark.parametrize("wrong", [at("90m"), at("") - timedelta(days=20_000)], ids=str)
def test_a_clock_that_wrongly_goes_back_invents_no_fire(scheduler, wrong):
    scheduler.schedule("note", Every("1h"), key="older")
    scheduler.advance("5h")
    scheduler.schedule("note", Every("10m"), misfire="fire_all")
    scheduler.clock.set(wrong)
    scheduler.schedule("note", Every("10m"), misfire="fire_all")
    scheduler.advance("20m")
    scheduler.clock.set(at("5h"))
    scheduler.advance("10m")
    assert [run.scheduled_for for run in history(scheduler, job="note")] == [at("5h 10m")]
