"""Handlers that the `scheduler` fixture runs inline."""

from consumers import Abort, Context, Retry, handler

calls = []


@handler(name="note")
def note(context: Context, **data):
    calls.append(context)
    return data


@handler(name="fail")
def fail(context: Context, until_attempt=1000):
    calls.append(context)
    if context.attempt < until_attempt:
        raise RuntimeError(f"attempt {context.attempt} broke")
    return "mended"


@handler(name="poll")
def poll(context: Context, ready_at):
    if context.attempt < ready_at:
        raise Retry(after="5m")
    return context.attempt


@handler(name="abort")
def abort(unschedule=None):
    raise Abort("the account is closed", unschedule=unschedule)


@handler(name="keep_count")
def count(context: Context, crash=False):
    context.state["count"] = context.state.get("count", 0) + 1
    if crash:
        raise RuntimeError("after counting")
    return context.state["count"]


@handler(name="fan_out")
def fan_out(context: Context, job, crash=False):
    context.enqueue(job, {"n": 1})
    context.enqueue(job, {"n": 2}, after="1h", key="later")
    if crash:
        raise RuntimeError("after enqueueing")
