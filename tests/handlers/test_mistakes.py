"""A likely mistake is answered with its fix, and what users expect to work does."""

import functools
from uuid import uuid4

import pytest

from consumers import Context, handler
from dispatcher import Every, InvalidInput, NoResult, NotFound, Scheduler
from dispatcher.scheduler import default


@pytest.fixture
def child():
    @handler(name="shop.jobs.child")
    def child(n: int = 0):
        return n

    return child


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_each_mistake_names_its_fix(manual_scheduler, child):
    class Mailer:
        @handler
        def send(self, to): ...

    for mistake, words in [
        (lambda: Context().enqueue(child.enqueue(1)), r"write HANDLER\.request"),
        (lambda: child.enqueue(1, after="1h"), r"using\(after=\.\.\.\)"),
        (lambda: child.using(after="1h")(1), r"add \.enqueue"),
        (lambda: child.delay(1), r"write \.enqueue"),
        (lambda: child.using().delay(1), r"write \.enqueue"),
        (lambda: child.apply_async((1,)), r"write \.using\(after"),
        (lambda: handler(name="a", bind=True)(lambda self: None), "context: Context"),
        (lambda: handler(name="b")(lambda ctx, n: None).enqueue(1), "ctx: Context"),
        (lambda: Mailer.send.enqueue("a"), "it is a method"),
        (lambda: handler(name="c", every="1h")(lambda day: None), "trigger's data lacks 'day'"),
        (lambda: handler(name="d")(logged(lambda n: None)).enqueue(), "lacks 'n'"),
        (lambda: child.using(key=True).enqueue(), "key is True"),
    ]:
        with pytest.raises((InvalidInput, AttributeError), match=words):
            mistake()
    with pytest.raises(ImportError, match="from consumers import handler"):
        exec("from dispatcher import handler")
    with pytest.raises(NoResult, match=r"context\.enqueue"):
        handler(name="e")(lambda: child.request(1)).enqueue().result()


def test_a_decorator_may_supply_an_argument(manual_scheduler):
    def by_position(function):
        return functools.wraps(function)(lambda *args, **data: function("db", *args, **data))

    def by_name(function):
        return functools.wraps(function)(lambda *args, **data: function(*args, user="me", **data))

    @handler(every="1h", data={"n": 0})
    @by_position
    @by_name
    def work(session, n: int, user):
        return [session, n, user]

    assert work.enqueue(1).result() == work.enqueue(n=1).result() == ["db", 1, "me"]


@pytest.mark.parametrize("key", [uuid4(), 0], ids=["uuid", "int"])
def test_a_key_may_be_a_uuid_or_a_number(manual_scheduler, child, key):
    run = child.using(key=key, after="1h").enqueue()
    assert child.using(key=str(key), after="1h").enqueue() == run
    manual_scheduler.assert_enqueued(child, key=key, times=1)
    assert manual_scheduler.cancel(job=child, key=key) == "cancelled"


def test_a_handler_stands_for_its_job(manual_scheduler, child):
    kit = manual_scheduler

    @handler(on_failure=child)
    def fail():
        raise ValueError

    kit.add_job("first", handler(name="ok")(lambda: None), on_success=[child])
    kit.pause(child)
    assert kit.get_job(child).pause
    kit.run_due()
    kit.enqueue("first")
    fail.enqueue()
    kit.run_due()
    assert kit.why(child).outcome == "paused"
    kit.resume(child)
    kit.run_due()
    assert [run.state for run in kit.runs(job=child)] == ["succeeded"] * 2
    assert len(kit.retry_failed(job=fail)) == 1
    kit.add_trigger("hourly", child, Every("1h"))
    assert [each.key for each in kit.triggers(job=child)] == ["hourly"]


def test_a_workers_handler_can_be_enqueued_by_key(manual_scheduler, child):
    manual_scheduler.run_due()
    for ask in (manual_scheduler.enqueue, manual_scheduler.why):
        with pytest.raises(NotFound, match=r"did you mean 'shop\.jobs\.child'"):
            ask("child")
    assert manual_scheduler.why(child).outcome == "no_trigger"
    assert manual_scheduler.enqueue("shop.jobs.child", {"n": 3}).result() == 3


def test_a_handler_enqueues_to_the_scheduler_in_its_process(child, monkeypatch):
    monkeypatch.setattr(default, "_configured", None)

    @handler
    def parent():
        return child.enqueue(4).id

    # Another test may have left a scheduler running.
    default.started.clear()
    with Scheduler("memory", "embedded") as scheduler:
        scheduler.start()
        made = scheduler.enqueue(parent).result("60s")
        assert scheduler.get_run(made).data == {"n": 4}


def test_a_context_lists_its_follow_ups(child):
    context = Context()
    context.enqueue(child.using(after="1h").request(1))
    context.enqueue(child, {"n": 2})
    context.enqueue("other")
    assert context.follow_ups[:2] == [child.using(after="1h").request(1), child.request(2)]
    assert context.follow_ups[2].job == "other"
