import subprocess
import sys
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.broker import open_broker
from dispatcher.broker.addresses import parse_addresses
from dispatcher.broker.backoff import Backoff
from dispatcher.broker.in_process.broker import InProcessBroker
from dispatcher.broker.rabbit import RabbitBroker
from dispatcher.common.errors import InvalidInput

ODD_TEXT = st.lists(st.sampled_from([*"@:/?#,%[]& \n\\'=1é", ",amqp://"]), max_size=4).map("".join)


def all_that_is_shown(url):
    try:
        return open_broker(url).address
    except InvalidInput as error:
        assert "\n" not in str(error)
        assert error.__cause__ is None
        assert error.__context__ is None or error.__suppress_context__
        return str(error)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("amqp://mq", ("mq", 5672, "/", "guest", "guest")),
        (" AMQPS://u:p@mq/\n", ("mq", 5671, "/", "u", "p")),
        ("amqp://u:p@mq:1//", ("mq", 1, "/", "u", "p")),
        ("amqp://u:p@[::1]:2/%2F", ("::1", 2, "/", "u", "p")),
        ("amqp://u:a@b:c,d@mq/shop?heartbeat=9", ("mq", 5672, "shop", "u", "a@b:c,d")),
    ],
)
def test_urls_as_people_write_them(url, expected):
    (each,) = parse_addresses(url)
    assert (each.host, each.port, each.virtual_host, each.user, each.password) == expected


def test_several_addresses_are_shown_without_secrets():
    url = "amqp://u:secret@one:1/v?heartbeat=9, amqp://u:secret@two"
    assert isinstance(open_broker(url), RabbitBroker)
    assert open_broker(url).address == "amqp://u:***@one:1/v,amqp://u:***@two"


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(ODD_TEXT, ODD_TEXT, ODD_TEXT)
def test_no_part_of_a_password_is_shown(before, within, after):
    password = f"{before}qqq{within}zzz{after}"
    shown = all_that_is_shown(f"amqp://user:{password}@host:5672/v")
    assert "qqq" not in shown
    assert "zzz" not in shown
    (address,) = parse_addresses(f"amqp://user:{quote(password, safe='')}@host")
    assert address.password == password
    assert "qqq" not in repr(address)


@pytest.mark.parametrize(
    ("url", "hint"),
    [
        ("", "not a URL"),
        ("embeded", "did you mean 'embedded'"),
        ("user:secret@host", "not a URL"),
        ("amqp://user:secret", "malformed"),
        ("amqp://user:12/secret@host", "%2F"),
        ("amqp://user:secret@one,two", "full URLs"),
        ("amqp://user:secret@one,amqp://two", "each with its login"),
        ("amqp://user:secret@host:port", "malformed"),
        ("amqp://user:secret@host:70000", "1 to 65535"),
        ("amqp://user:secret@/", "no host"),
        ("redis://user:secret@host", "amqp:// or amqps://"),
        ("amqp://host?hartbeat=secret", "did you mean 'heartbeat'"),
        ("amqp://host?secret", "unknown option"),
        ("amqp://host?heartbeat=secret", "unusable heartbeat"),
        ("amqp://host?heartbeat=1.5", "unusable heartbeat"),
        ("amqp://host?stack_timeout=inf", "unusable stack_timeout"),
        ("amqp://host?cacertfile=secret", "start it with amqps://"),
        ("amqps://host?cacertfile=/secret", "cacertfile that can't be loaded"),
        ("amqps://host?keyfile=/secret", "keyfile that can't be loaded"),
        ("amqps://host?ssl_options={'password':'secret'", "unusable ssl_options"),
        ("amqps://host?ssl_options={'password':'a@secret'}", "%40"),
    ],
)
def test_a_bad_url_gets_a_hint_and_shows_no_secret(url, hint):
    with pytest.raises(InvalidInput, match=hint):
        open_broker(url)
    assert "secret" not in all_that_is_shown(url)


def test_each_embedded_broker_is_new():
    assert isinstance(open_broker("embedded"), InProcessBroker)
    assert open_broker("embedded") is not open_broker("embedded")


def test_pika_is_imported_only_for_rabbitmq():
    code = """
import sys, dispatcher.protocol.topology
from dispatcher.broker import open_broker
for url in ("embedded", "amqp://host"):
    open_broker(url)
    print("pika" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]).split() == [b"False", b"True"]


def test_backoff_grows_to_its_cap_with_jitter():
    backoff = Backoff()
    pauses = [backoff.next() for _ in range(50)]
    assert pauses[0] == 0.1
    assert pauses[:5] == sorted(pauses[:5])
    assert all(1 <= pause <= 2 for pause in pauses[5:])
    assert len(set(pauses[5:])) > 1
    backoff.reset()
    assert backoff.next() == 0.1
