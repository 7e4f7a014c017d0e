"""Handlers that every version can run."""

from consumers import Abort, Context, handler


@handler
def echo(context: Context):
    return context.data


@handler
def fail_once(context: Context):
    if context.attempt == 1:
        raise RuntimeError("the first attempt")
    return context.attempt


@handler
def refuse():
    raise Abort("out of stock")


@handler
def count(context: Context):
    context.state["count"] = context.state.get("count", 0) + 1
    return context.state["count"]


@handler
def follow_up(context: Context):
    context.enqueue("echo", {"from": "follow_up"}, priority=3)


@handler
def hold(context: Context):
    return context.wait("2m")


@handler
def leave_mark(context: Context):
    with open("marks", "a") as marks:
        print(context.run_id, file=marks)
