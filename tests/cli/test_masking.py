import pytest

from dispatcher.common.masking import masked


@pytest.mark.parametrize(
    "key",
    ["password", "DB_PASSWD", "apiKey", "X-Api-Key", "client_secret", "accessToken", "smtp.pass"],
)
def test_a_secret_is_hidden_at_any_depth(key):
    assert masked({"list": [{key: {"inner": 1}}]}) == {"list": [{key: "***"}]}


@pytest.mark.parametrize("key", ["author", "key", "routing_key", "max_tokens", "passengers", 7])
def test_other_values_stay(key):
    assert masked({key: "plain"}) == {key: "plain"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("amqp://app:p@ss@mq/ is down", "amqp://app:***@mq/ is down"),
        ("host=db password=hunter2 port=1", "host=db password=*** port=1"),
        ("https://shop.example/a?token=abc&page=2", "https://shop.example/a?token=***&page=2"),
        ("Login(user='a', password='hunter 2')", "Login(user='a', password='***')"),
        ("bad {'db_password': 'hunter2', 'n': 1}", "bad {'db_password': '***', 'n': 1}"),
        (r'{"api_key":"hun\"ter2"}', '{"api_key":"***"}'),
        ("UID=app PWD=hunter2", "UID=app PWD=***"),
        ("https://shop.example:8443/a", "https://shop.example:8443/a"),
    ],
)
def test_passwords_inside_text(text, shown):
    assert masked(text) == shown
