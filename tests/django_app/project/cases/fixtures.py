"""The test kit under pytest-django."""

from contextlib import suppress

import pytest
from django.db import transaction
from shop import elsewhere, jobs
from shop.models import Note, notes

from dispatcher import Scheduler


def enqueue_and_roll_back(kit):
    Note.objects.create(text="a")
    jobs.note_async.enqueue("b")
    with suppress(KeyError), transaction.atomic():
        jobs.note.enqueue("c")
        raise KeyError
    kit.assert_not_enqueued(jobs.note)
    kit.run_due()
    return notes()


@pytest.mark.django_db
def test_with_the_mark(manual_scheduler):
    assert enqueue_and_roll_back(manual_scheduler) == ["a", "b"]


def test_with_the_database_asked_for_last(manual_scheduler, db):
    assert enqueue_and_roll_back(manual_scheduler) == ["a", "b"]


def test_with_commits(manual_scheduler, transactional_db):
    assert enqueue_and_roll_back(manual_scheduler) == ["a", "b"]


def test_with_no_database(manual_scheduler):
    assert elsewhere.hidden.enqueue().result() == "found"


def test_the_applications_own_scheduler_is_captured(manual_scheduler, db, tmp_path):
    Scheduler(tmp_path / "own.db").enqueue(jobs.note, {"text": "a"})
    manual_scheduler.assert_enqueued(jobs.note, {"text": "a"}, times=1)
