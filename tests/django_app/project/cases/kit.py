"""The test kit under Django's own test cases."""

import asyncio
from contextlib import suppress

from django.db import IntegrityError, transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils.translation import gettext_lazy
from shop import elsewhere, jobs
from shop.models import Note, notes

from consumers import handler
from dispatcher import InvalidInput, NoResult
from dispatcher.django import scheduler
from dispatcher.testing import ManualScheduler


class WithKit:
    def setUp(self):
        self.kit = self.enterContext(ManualScheduler())
        assert self.kit.runs() == []

    def test_handlers_see_the_tests_rows_and_it_sees_theirs(self):
        Note.objects.create(text="a")
        assert jobs.note.enqueue("b").result() == 2
        assert jobs.note_async.enqueue("c").result() == 3
        assert notes() == ["a", "b", "c"]

    def test_a_rolled_back_block_enqueues_and_cancels_nothing(self):
        kept = jobs.note.enqueue("kept")
        with suppress(KeyError), transaction.atomic():
            jobs.note.enqueue("dropped")
            scheduler.cancel(kept)
            raise KeyError
        self.kit.run_due()
        assert notes() == ["kept"]

    def test_views_enqueue_to_the_kit(self):
        self.client.get("/plain/good")
        self.client.get("/async/awaited")
        with self.assertRaises(RuntimeError), self.assertLogs("django.request"):
            self.client.get("/plain/bad")
        assert sorted(run.data["text"] for run in self.kit.enqueued()) == ["awaited", "good"]

    def test_atomic_works_above_and_below_the_decorator(self):
        for each in (jobs.atomic_above, jobs.atomic_below, jobs.not_atomic):
            each.enqueue()
        self.kit.run_due()
        assert notes() == ["after neither", "neither"]
        assert len(self.kit.runs(state="failed")) == 3

    def test_a_handlers_failed_query_fails_only_its_run(self):
        Note.objects.create(text="a")
        runs = [jobs.note.enqueue("a"), jobs.note_async.enqueue("a"), jobs.note.enqueue("b")]
        self.kit.run_due()
        assert [run.record().state for run in runs] == ["failed", "failed", "succeeded"]
        assert notes() == ["a", "b"]

    def test_a_test_may_end_with_a_failed_query(self):
        Note.objects.create(text="a")
        with self.assertRaises(IntegrityError):
            Note.objects.create(text="a")

    def test_commit_hooks_are_called_when_a_worker_would_commit(self):
        seen = []

        @handler
        def commits():
            transaction.on_commit(lambda: seen.append("at once"))
            with transaction.atomic():
                transaction.on_commit(lambda: seen.append("committed"))
                with suppress(KeyError), transaction.atomic():
                    transaction.on_commit(lambda: seen.append("rolled back"))
                    raise KeyError
                seen.append("inside")
            seen.append("after")

        commits.enqueue().result()
        assert seen == ["at once", "inside", "committed", "after"]

    def test_djangos_objects_get_advice_that_works(self):
        @handler
        def returns():
            return Note()

        for value, words in [
            (Note(), "pass its primary key"),
            (Note.objects.all(), r"pass list\(...\)"),
            (gettext_lazy("a"), r"pass str\(...\)"),
        ]:
            with self.assertNumQueries(0), self.assertRaisesRegex(InvalidInput, words):
                jobs.note.enqueue(value)
        with self.assertRaisesRegex(NoResult, "return its primary key"):
            returns.enqueue().result()

    def test_async_handlers_share_a_loop(self):
        loops = []

        @handler
        async def note_loop():
            loops.append(asyncio.get_running_loop())

        note_loop.enqueue().result()
        note_loop.enqueue().result()
        assert loops[0] is loops[1]

    async def test_an_async_test_awaits_plain_handlers_too(self):
        await jobs.note.aenqueue("a")
        with self.assertRaisesRegex(InvalidInput, "await arun_due"):
            self.kit.run_due()
        assert await (await jobs.note.aenqueue("b")).aresult() == 1

    async def test_an_async_test_enqueues_and_asserts(self):
        await jobs.note_async.aenqueue("a")
        self.kit.assert_enqueued(jobs.note_async, {"text": "a"})
        await self.kit.arun_due()
        assert await Note.objects.acount() == 1


class InTransaction(WithKit, TestCase):
    def test_an_enqueue_is_not_counted_among_the_queries(self):
        with self.assertNumQueries(0):
            jobs.note.enqueue("a")


class Committing(WithKit, TransactionTestCase):
    pass


class WithoutKit(TestCase):
    def test_an_enqueue_is_stored_in_the_test_database_and_never_runs(self):
        run = jobs.note.enqueue("a")
        assert scheduler.get_run(run).state == "pending"
        assert "real" not in scheduler.store.database.address.rpartition("/")[2]


class WithoutDatabase(SimpleTestCase):
    def test_the_kit_needs_no_database(self):
        with ManualScheduler():
            assert elsewhere.hidden.enqueue().result() == "found"

    def test_an_enqueue_without_the_kit_is_refused(self):
        with self.assertRaisesRegex(Exception, "not allowed|no test database"):
            elsewhere.hidden.enqueue()
