"""Handlers for the tests of diagnosis. A real worker loads them too."""

import os
import signal

from consumers import Abort, Context, Retry, handler


@handler(name="diagnosis.work")
def work(**data):
    return data


@handler(name="diagnosis.fail")
def fail(message="the disk is full"):
    raise OSError(message)


@handler(name="diagnosis.poll")
def poll():
    raise Retry(after="5m")


@handler(name="diagnosis.give_up")
def give_up():
    raise Abort("the account is closed", unschedule="trigger")


@handler(name="diagnosis.hang")
def hang():
    raise AssertionError("the fixture's worker never calls this")


@handler(name="diagnosis.die")
def die():
    os.kill(os.getpid(), signal.SIGKILL)


@handler(name="diagnosis.for_tenant")
def for_tenant(context: Context, tenant=None, action="return"):
    """Only the first attempt fails, or holds the others back for an hour."""
    if action == "fail" and context.attempt == 1:
        raise RuntimeError("broken")
    if action == "hold" and context.attempt == 1:
        raise Retry(after="1h", hold=True)
