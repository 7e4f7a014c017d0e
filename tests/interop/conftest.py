import time
from datetime import UTC, datetime, timedelta

import pytest

from dispatcher import Scheduler
from tests.interop.outside import Outside
from tests.support.scratch import Scratch


class SkippingClock:
    """Real time, plus what a test has skipped."""

    def __init__(self):
        self._skipped = timedelta()

    def skip(self, **duration):
        self._skipped += timedelta(**duration)

    def now(self):
        return datetime.now(UTC) + self._skipped

    def monotonic(self):
        return time.monotonic() + self._skipped.total_seconds()


@pytest.fixture
def clock():
    return SkippingClock()


@pytest.fixture
def store_url(request):
    """SQLite, unless the test is marked `on_both_stores`."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def outside(amqp_url, namespace):
    with Outside(amqp_url, namespace) as application:
        yield application


@pytest.fixture
def scheduler(store_url, amqp_url, namespace, clock, outside):
    with Scheduler(store_url, amqp_url, namespace=namespace, clock=clock) as started:
        started.start()
        yield started
        started.wait("0s")


@pytest.fixture
def processes():
    scratch = Scratch("interop")
    yield scratch
    if (scratch.folder / "output.log").exists():
        print(scratch.output())
    scratch.close()
