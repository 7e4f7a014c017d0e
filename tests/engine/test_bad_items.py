"""One bad trigger, job or report blocks nothing else."""

import pytest

from dispatcher import Every
from dispatcher.broker.interface import Message
from dispatcher.common.values import pack
from dispatcher.lifecycle import transitions
from dispatcher.store.schema import calendars, jobs
from tests.support import sample_handlers as handlers
from tests.support.run_history import at, ran, skipped


def overwrite(scheduler, table, key, **values):
    with scheduler.store.write() as tx:
        assert tx.change(table.update().where(table.c.key == key).values(**values)) == 1


@pytest.fixture
def with_a_broken_trigger(scheduler):
    """Its calendar names a country that the installed `holidays` package doesn't know."""
    scheduler.add_calendar("off", holidays="DE")
    scheduler.clock.set(at("10d"))
    for key in "abc":
        used = ["off"] if key == "b" else []
        scheduler.schedule("note", Every("1m"), key=key, misfire="fire_all", calendars=used)
    overwrite(scheduler, calendars, "off", definition=pack({"holidays": "Atlantis"}))
    scheduler.advance("2m")
    return scheduler


def test_a_trigger_that_cannot_fire_is_set_aside_and_loses_nothing(with_a_broken_trigger):
    scheduler, due = with_a_broken_trigger, [at("10d 1m"), at("10d 2m")]
    assert ran(scheduler, job="a") == ran(scheduler, job="c") == due
    [broken] = [each for each in scheduler.triggers() if each.state == "set_aside"]
    assert (broken.key, "Atlantis" in broken.error) == ("b", True)
    scheduler.add_calendar("off", holidays="DE")
    scheduler.run_due()
    assert (scheduler.get_trigger("b").state, ran(scheduler, job="b")) == ("active", due)


def test_removing_a_trigger_that_was_set_aside_leaves_a_record(with_a_broken_trigger):
    with_a_broken_trigger.remove_trigger("b")
    assert skipped(with_a_broken_trigger) == [(at("10d 1m"), at("10d 2m"), "misfire")]


def test_the_run_of_an_unreadable_job_fails_and_its_neighbours_go_at_once(scheduler):
    scheduler.add_job("bad", "note")
    runs = [scheduler.enqueue(job) for job in (handlers.note, "bad", handlers.note)]
    overwrite(scheduler, jobs, "bad", options=b"\xc1")
    scheduler.run_due()
    assert [run.record().state for run in runs] == ["succeeded", "failed", "succeeded"]
    assert runs[1].record().reason == "set_aside"


def test_a_report_that_cannot_be_applied_fails_its_run_alone(scheduler, monkeypatch):
    runs = scheduler.enqueue_many(handlers.note, [{}] * 5)
    finish = transitions.finish

    def fussy(changes, run, *rest):
        assert (run.id, rest[0]) != (runs[2].id, "succeeded"), "indigestible"
        finish(changes, run, *rest)

    monkeypatch.setattr(transitions, "finish", fussy)
    scheduler.run_due()
    assert [run.record().state == "succeeded" for run in runs] == [True, True, False, True, True]
    assert "indigestible" in runs[2].record().error


def test_a_malformed_report_goes_to_the_dead_letters_with_its_reason(scheduler):
    link = scheduler.broker.connect("test")
    link.publish([Message("", f"dispatcher.reports.{scheduler.store.id}", b"\xc1junk", {})])()
    run = scheduler.enqueue(handlers.note)
    scheduler.run_due()
    [letter] = map(scheduler.get_dead_letter, scheduler.dead_letters())
    assert run.record().state == "succeeded"
    assert letter.body == b"\xc1junk"
    assert "msgpack" in letter.reason
