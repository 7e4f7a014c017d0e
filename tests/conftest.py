"""Real servers for every test. Under xdist each worker process gets its own, on first use."""

import contextlib
import os
import secrets
import signal

import pika
import pytest

from tests.support.servers import any_postgres, any_rabbit, fresh_database

# A shell has its background jobs ignore Ctrl-C, and the programs that tests start would too.
if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    """Keep a developer's own store and broker out of the tests."""
    for name in list(os.environ):
        if name.startswith("DISPATCHER_") and not name.startswith("DISPATCHER_TEST_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def amqp_url():
    """A broker that tests share. One that stops or alarms a broker starts a `PrivateRabbit`."""
    with any_rabbit() as url:
        yield url


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a server that tests share, with the right to create databases."""
    with any_postgres() as url:
        yield url


@pytest.fixture
def postgres_url(postgres_server):
    with fresh_database(postgres_server) as url:
        yield url


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'store.db'}"


@pytest.fixture(params=["sqlite", "postgres"])
def db_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def namespace(request):
    """A prefix for this test's queues and exchanges."""
    name = f"test-{secrets.token_hex(6)}"
    yield name
    # Any other broker is thrown away whole. AMQP can't list queues, so only fixed names go.
    url = os.environ.get("DISPATCHER_TEST_BROKER")
    if url and "amqp_url" in request.fixturenames:
        with pika.Connection(pika.URLParameters(url)) as connection:
            for queue in (name, f"{name}.jobs.default", f"{name}.dead"):
                # An exclusive queue can't be deleted from here, and goes with its link.
                with contextlib.suppress(pika.exceptions.AMQPChannelError):
                    connection.channel().queue_delete(queue)
            for exchange in (name, f"{name}.heartbeats", f"{name}.commands", f"{name}.schedulers"):
                connection.channel().exchange_delete(exchange)
