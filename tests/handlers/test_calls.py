"""A handler is still its function, and its typed calls go where they should."""

import asyncio
import functools
import inspect
import os
import pickle
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta

import pytest

import dispatcher
from consumers import Context, Handler, Retry, handler
from dispatcher import InvalidInput, RunFailed, Scheduler
from dispatcher.handlers import registry
from dispatcher.scheduler import default
from dispatcher.testing import ManualScheduler

events = []


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        events.append("wrapper")
        return function(*args, **kwargs)

    return wrapper


@handler(retries=2)
async def add(context: Context, a: int, b: int = 1, *, label: str = "") -> int:
    """Add two numbers."""
    return a + b


@logged
@handler
def wrapped(n: int):
    events.append(n)


@pytest.fixture(autouse=True)
def clean(own_registry, monkeypatch):
    registry._handlers.update({each.name: each for each in (add, wrapped.__wrapped__)})
    monkeypatch.setattr(default, "_configured", None)
    monkeypatch.setattr(default, "_from_environment", {})
    monkeypatch.delenv("DISPATCHER_DB", raising=False)
    events.clear()


def test_a_handler_passes_for_its_function():
    assert isinstance(add, Handler)
    assert asyncio.run(add(Context(), 2, b=3)) == 5
    assert (add.__name__, add.__doc__, add.__module__) == ("add", "Add two numbers.", __name__)
    assert list(inspect.signature(add).parameters) == ["context", "a", "b", "label"]
    assert inspect.iscoroutinefunction(add) and not inspect.iscoroutinefunction(wrapped)
    assert pickle.loads(pickle.dumps(add)) is add
    assert pickle.loads(pickle.dumps(wrapped.request(1))) == wrapped.request(1)


def test_methods_and_partials(manual_scheduler):
    class Mailer:
        @handler
        def bound(self, to):
            return self, to

        @staticmethod
        @handler
        def static(to):
            return to

        def send(self, to: str):
            return to

    mailer = Mailer()
    assert mailer.bound("a") == (mailer, "a")
    assert mailer.static.enqueue("b").result() == "b"
    assert handler(mailer.send).enqueue("c").result() == "c"
    assert manual_scheduler.enqueue(mailer.send, {"to": "d"}).result() == "d"
    assert handler(functools.partial(mailer.send, to="e"), name="e").enqueue().result() == "e"


def test_decorators_above_the_handler_run_in_the_worker(manual_scheduler):
    @contextmanager
    def atomic():
        events.append("begin")
        yield
        events.append("commit")

    def without_wraps(function):
        return lambda **data: events.append("bare wrapper") or function(**data)

    @atomic()
    @logged
    @handler(
        retries=1,
    )
    def local(n):
        events.append(n)

    @without_wraps
    @handler(name="hidden")
    def hidden(n):
        events.append(n)

    wrapped.enqueue(1).result()
    local.using(key="k").enqueue(2).result()
    manual_scheduler.add_job("hidden", "hidden")
    manual_scheduler.enqueue("hidden", {"n": 3}).result()
    assert events == ["wrapper", 1, "begin", "wrapper", 2, "commit", "bare wrapper", 3]


def test_a_users_own_decorator_may_register_the_function_and_return_it(manual_scheduler):
    def job(function):
        handler(function)
        return function

    @logged
    @job
    def inside_a_wrapper():
        return 1

    @lambda function: function
    @job
    def left_as_it_is():
        return 2

    runs = [manual_scheduler.enqueue(each) for each in (inside_a_wrapper, left_as_it_is)]
    assert ([run.result() for run in runs], events) == ([1, 2], ["wrapper"])


def test_a_decorator_above_that_cannot_be_followed_is_refused(manual_scheduler):
    class Locked:
        def __init__(self, function):
            self.function = function

    @Locked
    @handler
    def work():
        events.append("unlocked")

    with pytest.raises(RunFailed, match="write @handler first"):
        work.function.enqueue().result()
    assert events == []


def test_a_decorator_beneath_may_take_an_argument_of_its_own(manual_scheduler):
    def for_tenant(function):
        @functools.wraps(function)
        def wrapper(*, tenant: str, **data):
            return [tenant, function(**data)]

        return wrapper

    @handler
    @for_tenant
    def work(n):
        return n

    assert work.enqueue(1, tenant="a").result() == ["a", 1]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: add.enqueue(), "lacks 'a'"),
        (lambda: add.enqueue(1, lable="x"), "did you mean 'label'"),
        (lambda: add.enqueue(1, 2, "x"), "given 3 by position.*a, b$"),
        (lambda: add.enqueue(1, a=1), "'a' twice"),
        (lambda: add.enqueue(1, context=Context()), "context parameter"),
        (lambda: add.enqueue("1"), "argument 'a' is '1', but is annotated int"),
        (lambda: add.using(aftre="1h"), "did you mean 'after'"),
        (lambda: add.using(after="soon").enqueue(1), "not a duration"),
        (lambda: add.using(scheduler="memory").enqueue(1), "give a Scheduler"),
        (lambda: add.using(connection=object()).request(1), "cannot carry connection="),
        (lambda: handler(name="x", retrys=3)(lambda: None), "did you mean 'retries'"),
    ],
)
def test_a_wrong_call_raises_and_stores_nothing(manual_scheduler, call, words):
    with pytest.raises(InvalidInput, match=words):
        call()
    assert manual_scheduler.jobs() == []


def test_options_chain_and_never_share_the_arguments_names(manual_scheduler):
    @handler
    def remind(self, key, after):
        return [self, key, after]

    later = remind.using(after="1h", key="first")
    run = later.using(key="second").enqueue(self=1, key=2, after=3)

    assert run.result("1h") == [1, 2, 3]
    manual_scheduler.assert_enqueued(remind, key="second", after="1h")
    assert later.request(1, 2, 3).key == "first"


def test_data_by_name_may_leave_arguments_to_the_job(manual_scheduler):
    manual_scheduler.add_job(add.name, add, data={"a": 40})
    manual_scheduler.add_job("sums", add, data={"b": 10})
    assert manual_scheduler.enqueue(add, {"b": 2}).result() == 42
    assert add.using(job="sums").enqueue(1).result() == 11


def test_where_a_call_goes(tmp_path, monkeypatch):
    def is_in(scheduler, run):
        return run.id in [each.id for each in scheduler.runs()]

    with pytest.raises(InvalidInput, match=r"dispatcher\.configure.*DISPATCHER_DB"):
        add.enqueue(1)
    monkeypatch.setenv("DISPATCHER_DB", str(tmp_path / "named.db"))
    with Scheduler() as named:
        assert is_in(named, add.enqueue(1))
        with dispatcher.configure("memory") as configured:
            assert is_in(configured, add.enqueue(1))
            assert is_in(named, add.using(scheduler=named).enqueue(1))
            with ManualScheduler() as kit:
                assert is_in(kit, add.enqueue(1))
        default._from_environment.popitem()[1].shutdown()


def test_configure_takes_the_arguments_of_a_scheduler():
    configure, scheduler = map(inspect.signature, (dispatcher.configure, Scheduler))
    assert list(configure.parameters) == list(scheduler.parameters)


def test_in_a_worker_with_no_store_the_error_names_follow_ups():
    @handler
    def parent():
        add.enqueue(1)

    kit = ManualScheduler()
    with pytest.raises(RunFailed, match=r"context\.enqueue\(add\.request\("):
        kit.enqueue(parent).result()
    kit.shutdown()


FORKING = """
import os, sys
from consumers import handler

@handler
def work(n: int): ...

assert "sqlalchemy" not in sys.modules
first = work.enqueue(0)
if (child := os.fork()) == 0:
    work.enqueue(1)
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
work.enqueue(2)
"""


def test_a_forked_process_enqueues_to_the_same_store(db_url):
    environment = os.environ | {"DISPATCHER_DB": db_url}
    subprocess.run([sys.executable, "-c", FORKING], env=environment, check=True)
    with Scheduler(db_url) as scheduler:
        assert sorted(scheduler.get_run(run).data["n"] for run in scheduler.runs()) == [0, 1, 2]


def test_a_number_given_to_retry_is_seconds_and_expiry_bounds_the_repeats(manual_scheduler):
    @handler
    def poll(context: Context):
        events.append(context.attempt)
        raise Retry(after=8)

    with pytest.raises(RunFailed, match="expired"):
        poll.using(expires="1m").enqueue().result("2m")
    assert events == [1, 2, 3, 4, 5, 6, 7, 8]
    assert [Retry(after=each).after for each in (0.5, -1)] == [timedelta(seconds=0.5), timedelta()]
    for wrong in (float("nan"), 10**30, True):
        with pytest.raises(InvalidInput, match="after"):
            Retry(after=wrong)
