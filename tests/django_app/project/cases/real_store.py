"""Calls on the real store. Plain unittest runs these, so Django doesn't know that it is a test."""

import asyncio
import unittest
from contextlib import suppress

import django
from asgiref.sync import async_to_sync

django.setup()

from django.core.management import call_command  # noqa: E402
from django.db import IntegrityError, connection, transaction  # noqa: E402
from django.test import Client  # noqa: E402
from shop import jobs, tasks  # noqa: E402
from shop.models import Note, notes  # noqa: E402

from dispatcher import Cron, InvalidInput  # noqa: E402
from dispatcher.django import scheduler  # noqa: E402


def setUpModule():
    call_command("migrate", run_syncdb=True, verbosity=0)


def waiting():
    runs = scheduler.runs(state=("waiting", "pending"))
    return sorted(scheduler.get_run(run).data["text"] for run in runs)


class Joining(unittest.TestCase):
    def tearDown(self):
        for run in scheduler.runs(state=("waiting", "pending")):
            scheduler.cancel(run)
        Note.objects.all().delete()

    def test_enqueues_follow_blocks_and_savepoints(self):
        jobs.note.enqueue("outside")
        with transaction.atomic():
            jobs.note.enqueue("committed")
            with suppress(KeyError), transaction.atomic():
                tasks.note.enqueue("inner")
                raise KeyError
            tasks.note.enqueue("task")
        with suppress(KeyError), transaction.atomic():
            jobs.note.using(key="k").enqueue("rolled back")
            raise KeyError
        assert waiting() == ["committed", "outside", "task"]

    def test_requests_are_joined(self):
        with self.assertLogs("django.request"):
            for path in ("/plain/good", "/plain/bad", "/async/awaited"):
                Client(raise_request_exception=False).get(path)
        assert waiting() == ["awaited", "good"]

    def test_async_code_inside_a_block_is_joined(self):
        async def enqueue():
            await jobs.note.aenqueue("a")
            await tasks.note.aenqueue("b")
            await jobs.note.using(connection=connection).aenqueue("c")

        with transaction.atomic():
            async_to_sync(enqueue)()
            assert waiting() == ["a", "b", "c"]
            transaction.set_rollback(True)
        assert waiting() == []

    def test_a_plain_call_in_async_code_names_the_right_one(self):
        async def enqueue():
            jobs.note.enqueue("a")

        with self.assertRaisesRegex(InvalidInput, "aenqueue"):
            asyncio.run(enqueue())

    def test_manual_transactions_are_joined(self):
        transaction.set_autocommit(False)
        try:
            jobs.note.enqueue("a")
            transaction.rollback()
        finally:
            transaction.set_autocommit(True)
        assert waiting() == []

    def test_other_changes_are_joined(self):
        run = jobs.note.using(after="1h").enqueue("a")
        before = run.record()
        with transaction.atomic():
            scheduler.move(run, after="2h")
            scheduler.cancel(run)
            scheduler.schedule(jobs.note, Cron("0 9 * * *"), key="daily", data={"text": "b"})
            scheduler.pause("daily")
            assert run.record().state == "cancelled"
            transaction.set_rollback(True)
        assert run.record() == before
        assert scheduler.triggers("daily") == scheduler.pauses() == []

    def test_a_block_sees_its_own_run_and_cannot_wait_for_it(self):
        with transaction.atomic():
            (result := tasks.note.enqueue("a")).refresh()
            assert result.status == "READY"
            with self.assertRaisesRegex(InvalidInput, "on_commit"):
                (run := jobs.note.enqueue("b")).result()
        with transaction.atomic(), self.assertRaises(TimeoutError):
            run.result("0s")

    def test_a_refused_call_leaves_the_block_usable(self):
        with transaction.atomic():
            with self.assertRaises(InvalidInput):
                scheduler.enqueue("no-such-job")
            Note.objects.create(text="a")
        assert notes() == ["a"]

    def test_a_broken_block_refuses_an_enqueue(self):
        Note.objects.create(text="a")
        with self.assertRaises(transaction.TransactionManagementError), transaction.atomic():
            with suppress(IntegrityError):
                Note.objects.create(text="a")
            jobs.note.enqueue("b")

    def test_djangos_commands_leave_the_store_alone(self):
        jobs.note.enqueue("a")
        call_command("flush", interactive=False, verbosity=0)
        call_command("makemigrations", "dispatcher", check=True, verbosity=0)
        call_command("migrate", verbosity=0)
        assert waiting() == ["a"]
