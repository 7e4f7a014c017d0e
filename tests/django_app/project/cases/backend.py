"""The backend for django.tasks."""

import pickle
from datetime import datetime, timedelta
from decimal import Decimal
from importlib import import_module

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.test import TestCase, override_settings
from django.utils import timezone
from shop import jobs, tasks
from shop.models import Note

from dispatcher import InvalidInput, RunFailed
from dispatcher.django import Backend, job_options
from dispatcher.testing import ManualScheduler

signals = import_module(f"{settings.TASKS_PACKAGE}.signals")
exceptions = import_module(f"{settings.TASKS_PACKAGE}.exceptions")


class Tasks(TestCase):
    def setUp(self):
        self.kit = self.enterContext(ManualScheduler())

    def finished(self, result, after="0s"):
        self.kit.advance(after)
        result.refresh()
        assert result.is_finished
        return result

    def test_a_result_goes_from_ready_to_successful(self):
        result = tasks.note.enqueue("a")
        result.refresh()
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert self.finished(result).return_value == "a"
        assert (result.status, result.attempts, result.errors) == ("SUCCESSFUL", 1, [])
        assert result.enqueued_at == result.started_at == result.finished_at == self.kit.now
        assert result.worker_ids == [self.kit.get_run(result.id).worker]
        self.kit.assert_ran(tasks.note, {"text": "a"})

    def test_arguments_come_back_as_they_were_given(self):
        for args, kwargs in [
            ([1], {}),
            ([1, [2]], {}),
            ([1], {"second": None, "context": "c"}),
            ([1, 2, 3, 4], {"other": {"deep": 1.5}}),
        ]:
            result = tasks.echo.get_result(tasks.echo.enqueue(*args, **kwargs).id)
            assert (result.args, result.kwargs) == (args, kwargs)
            expected = tasks.echo.using(backend="immediate").enqueue(*args, **kwargs)
            assert self.finished(result).return_value == expected.return_value

    def test_values_change_as_they_do_in_json(self):
        assert self.finished(tasks.echo.enqueue({1: (2,)})).return_value[0] == {"1": [2]}

    def test_a_decorator_may_supply_an_argument(self):
        assert self.finished(tasks.add.enqueue(1)).return_value == 8

    def test_a_call_that_cannot_work_stores_nothing(self):
        for error, text, args, kwargs in [
            (TypeError, "Decimal", [Decimal(1)], {}),
            (InvalidInput, "'text'", [], {}),
            (InvalidInput, "did you mean 'text'", [], {"txet": "a"}),
            (InvalidInput, "twice", ["a"], {"text": "a"}),
            (InvalidInput, "by position", ["a", "b"], {}),
        ]:
            with self.assertRaisesRegex(error, text):
                tasks.note.enqueue(*args, **kwargs)
        assert self.kit.runs() == []

    def test_a_deferred_task_waits(self):
        at = self.kit.now + timedelta(hours=1)
        result = tasks.note.using(run_after=at).enqueue("a")
        self.kit.advance("59m")
        assert tasks.note.get_result(result.id).task.run_after == at
        assert self.finished(result, "1m").started_at == at

    def test_a_time_from_the_real_clock_is_not_in_the_past(self):
        result = tasks.note.using(run_after=timezone.now() + timedelta(hours=1)).enqueue("a")
        self.kit.advance("30m")
        assert tasks.note.get_result(result.id).status == "READY"

    def test_the_scheduler_takes_a_task_as_it_does_a_handler(self):
        self.kit.enqueue(tasks.note, {"text": "dropped"}, key="k")
        assert self.kit.cancel(job=tasks.note, key="k") == "cancelled"
        assert self.kit.enqueue(tasks.note, {"text": "a"}).result() == "a"

    def test_an_error_reaches_the_log_as_it_was_raised(self):
        with self.assertLogs("consumers.failures") as logs:
            self.finished(tasks.fail.enqueue("group"))
        assert not hasattr(logs.records[0].exc_info[1], "__notes__")

    @override_settings(USE_TZ=False, TIME_ZONE="Asia/Tokyo")
    def test_naive_times_are_in_the_projects_zone(self):
        result = tasks.note.using(run_after=datetime(2030, 1, 1, 10)).enqueue("a")
        assert self.finished(result, "1h").started_at == datetime(2030, 1, 1, 10)

    def test_priorities_rank_beside_other_jobs(self):
        with self.kit.workers_away():
            self.kit.standby()
            for priority in (-100, -1, 100, 1):
                tasks.note.using(priority=priority).enqueue(str(priority))
            jobs.note.enqueue("0")
            self.kit.start()
        self.kit.run_due()
        order = Note.objects.order_by("id").values_list("text", flat=True)
        assert list(order) == ["100", "1", "0", "-1", "-100"]

    def test_a_call_can_change_the_queue_and_the_priority(self):
        changed = tasks.mail.using(queue_name="default", priority=0)
        for task in (tasks.mail, changed, tasks.echo.using(queue_name="mail")):
            result = self.finished(task.enqueue(*[1] * (task.name == "echo")))
            run = self.kit.get_run(result.id)
            assert (run.queue, run.priority) == (task.queue_name, task.priority)
            assert task.get_result(result.id).task == task

    def test_an_error_has_its_class_and_traceback(self):
        [error] = self.finished(result := tasks.fail.enqueue("nested")).errors
        assert error.exception_class_path == "shop.tasks.Errors.Nested"
        assert "first line" in error.traceback
        assert (result.status, result.attempts) == ("FAILED", 1)
        [error] = self.finished(tasks.fail.enqueue("group")).errors
        assert error.exception_class is ExceptionGroup

    def test_a_value_that_json_cannot_carry_is_an_error_but_is_not_retried(self):
        result = self.finished(tasks.return_a_set.enqueue())
        assert (result.status, result.errors[0].exception_class) == ("FAILED", TypeError)
        assert self.kit.get_run(result.id).state == "succeeded"

    def test_a_cancelled_task_has_failed(self):
        self.kit.cancel((result := tasks.note.enqueue("a")).id)
        [error] = self.finished(result).errors
        assert (result.status, result.attempts, error.exception_class) == ("FAILED", 0, RunFailed)

    def test_retries_are_attempts(self):
        result = tasks.third_time_lucky.enqueue()
        self.kit.run_due()
        result.refresh()
        assert (result.status, result.attempts, len(result.errors)) == ("READY", 1, 1)
        value = self.finished(result, "1h").return_value
        assert value == [result.id, "RUNNING", ["builtins.KeyError"] * 2]
        assert result.attempts == 3
        assert result.started_at < result.last_attempted_at

    def test_asking_to_wait_is_no_error(self):
        result = self.finished(tasks.third_time_lucky.enqueue(wait_first=True), "1h")
        assert (result.status, result.attempts, result.errors) == ("SUCCESSFUL", 3, [])

    def test_the_context_describes_the_call(self):
        result = self.finished(tasks.describe.using(priority=3).enqueue("a"))
        assert result.return_value == [1, ["a"], 3, result.worker_ids]

    async def test_the_async_calls(self):
        result = await tasks.note_async.aenqueue("a")
        await sync_to_async(self.kit.run_due)()
        await result.arefresh()
        assert result.return_value == "a"
        assert (await tasks.note_async.aget_result(result.id)).args == ["a"]

    def test_signals_tell_of_each_start_and_of_one_end(self):
        seen = []

        def receive(signal, sender, task_result, **_):
            seen.append((names[signal], sender, task_result.id, task_result.status))

        names = {getattr(signals, f"task_{n}"): n for n in ("enqueued", "started", "finished")}
        for signal in names:
            signal.connect(receive)
            self.addCleanup(signal.disconnect, receive)
        for task, args, starts, end in [
            (tasks.note_async, ["a"], 1, "SUCCESSFUL"),
            (tasks.note_async, ["a"], 1, "FAILED"),
            (tasks.fail, ["nested"], 1, "FAILED"),
            (tasks.third_time_lucky, [], 3, "SUCCESSFUL"),
        ]:
            seen.clear()
            result = self.finished(task.enqueue(*args), "1h")
            steps = [("enqueued", "READY"), *[("started", "RUNNING")] * starts, ("finished", end)]
            assert seen == [(name, Backend, result.id, status) for name, status in steps]

    def test_a_schedule_fires_the_task(self):
        self.kit.declare(tasks.daily)
        self.kit.advance("2d")
        runs = self.kit.assert_ran(tasks.daily, times=2)
        assert tasks.daily.get_result(runs[0].id).return_value == "morning"

    def test_only_a_tasks_own_results_are_found(self):
        for unknown in ("", "nonsense\0", "0" * 26, jobs.note.enqueue("a").id):
            with self.assertRaises(exceptions.TaskResultDoesNotExist):
                tasks.note.get_result(unknown)
        with self.assertRaises(exceptions.TaskResultMismatch):
            tasks.echo.get_result(tasks.note.enqueue("b").id)

    def test_a_function_that_is_no_task_cannot_be_run(self):
        self.kit.add_job("sneak", "shop.tasks.not_a_task")
        run = self.kit.enqueue("sneak")
        self.kit.run_due()
        assert run.record().reason == "no_handler"

    def test_data_that_does_not_fit_is_named_and_the_task_never_starts(self):
        tasks.note.enqueue("b")
        run = self.kit.enqueue("shop.tasks.note", {"text": "a", "new": 1})
        self.kit.run_due()
        assert "'new'" in run.record().error
        assert not Note.objects.filter(text="a").exists()

    def test_a_task_of_another_backend_can_be_sent_here(self):
        task = tasks.of_another_backend.using(backend="default", queue_name="mail")
        assert self.finished(result := task.enqueue()).return_value == "ran"
        assert task.get_result(result.id).task == task

    def test_a_task_with_options_is_still_djangos_own(self):
        task = tasks.third_time_lucky
        assert type(task) is type(tasks.of_another_backend)
        if django.VERSION >= (6, 1):
            assert pickle.loads(pickle.dumps(task)) == task

    def test_bad_options_are_refused_where_the_task_is_declared(self):
        with self.assertRaisesRegex(InvalidInput, "did you mean 'retries'"):
            tasks.task(retrys=3)(misdeclared)
        with self.assertRaisesRegex(InvalidInput, "below @task"):
            job_options(retries=3)(tasks.note)


def misdeclared():
    pass
