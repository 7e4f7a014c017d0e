import httpx
import pytest

from dispatcher.testing import ManualScheduler
from dispatcher.web import serve_in_background
from tests.web.sample import START, TOKEN, small_shop


@pytest.fixture
def store(request):
    """SQLite, unless the test is parametrized with another."""
    return request.getfixturevalue(f"{getattr(request, 'param', 'sqlite')}_url")


@pytest.fixture
def scheduler(store):
    with ManualScheduler(store, start=START) as manual:
        yield small_shop(manual)


@pytest.fixture
def server(scheduler):
    with serve_in_background(scheduler, port=0, token=TOKEN, allowed_hosts=["jobs.test"]) as web:
        yield web


@pytest.fixture
def visitor(server):
    """A client on this machine, with no token."""
    with httpx.Client(base_url=server.address, trust_env=False, timeout=30) as client:
        yield client


@pytest.fixture
def client(visitor):
    visitor.headers["Authorization"] = f"Bearer {TOKEN}"
    return visitor
