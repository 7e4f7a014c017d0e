"""Handlers for the tests of diagnosis. A real worker loads them too."""

import os
import signal

from consumers import Abort, Retry, handler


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
