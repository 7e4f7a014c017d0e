import functools
from importlib import import_module

from django.conf import settings

from consumers import Retry
from dispatcher.django import job_options
from dispatcher.handlers.context import current_run
from shop.models import Note

task = import_module(settings.TASKS_PACKAGE).task


class Errors:
    class Nested(Exception):
        pass


def with_seven(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        return function(7, *args, **kwargs)

    return call


@task
def echo(first, /, second=2, *rest, context=None, **others):
    return [first, second, rest, context, others]


@task
def note(text):
    return Note.objects.create(text=text).text


@task
async def note_async(text):
    return (await Note.objects.acreate(text=text)).text


@task
@with_seven
def add(injected, given):
    return injected + given


@task(queue_name="mail", priority=-5)
def mail():
    pass


@task
def fail(kind):
    if kind == "group":
        raise ExceptionGroup("several", [KeyError("one")])
    raise Errors.Nested("first line\nException class: os.system")


@task(timeout="100ms")
def overrun():
    current_run.get().wait("2m")


@task
def return_a_set():
    return {1}


@task(takes_context=True, retries=2, backoff="1m")
def third_time_lucky(context, wait_first=False):
    if context.attempt < 3:
        raise Retry(after="1m") if wait_first else KeyError(context.attempt)
    result = context.task_result
    return [result.id, result.status, [error.exception_class_path for error in result.errors]]


@task(takes_context=True)
async def describe(context, *args):
    result = context.task_result
    return [context.attempt, result.args, result.task.priority, result.worker_ids]


@task
@job_options(cron="0 9 * * *", data={"text": "morning"})
def daily(text):
    return text


@task(backend="immediate")
def of_another_backend():
    return "ran"


def not_a_task():
    pass
