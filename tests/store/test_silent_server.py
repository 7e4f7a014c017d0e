"""A PostgreSQL server that stops answering, while its link stays open, is given up on."""

import multiprocessing
from contextlib import closing

import pytest

from dispatcher import StoreUnavailable
from dispatcher.store.database import postgres_watchdog
from dispatcher.store.store import Store
from tests.faults.proxy import Proxy


@pytest.fixture
def proxy(postgres_url):
    with closing(Proxy(postgres_url)) as made:
        yield made


@pytest.fixture
def store(proxy):
    with closing(Store(proxy.url)) as made:
        made.open()
        yield made


def fail_in_silence(store, proxy, size=1):
    with (
        pytest.raises(StoreUnavailable, match="no answer in 0 s"),
        store.write() as tx,
        proxy.silent(),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(postgres_watchdog, "ANSWER_TIMEOUT_SECONDS", 0)
        tx.cursor.execute("SELECT length(%b)", [bytes(size)])


@pytest.mark.parametrize("size", [1, 50_000_000], ids=["while receiving", "while sending"])
def test_the_statement_fails_and_the_next_one_gets_a_new_connection(store, proxy, size):
    fail_in_silence(store, proxy, size)
    assert store.exists()


def test_a_statement_that_is_only_slow_is_left_alone(store):
    with store.read() as tx:
        slow = "SELECT 7 FROM pg_sleep(%s)"
        assert tx.cursor.execute(slow, [postgres_watchdog.CHECK_SECONDS * 2]).fetchone() == (7,)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gives_up_too(store, postgres_url):
    def in_child():
        proxy = Proxy(postgres_url)
        fail_in_silence(Store(proxy.url), proxy)

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
