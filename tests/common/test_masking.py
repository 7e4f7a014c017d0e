import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.common.masking import masked, refuse_masked


@pytest.mark.parametrize(
    "key",
    [
        *("password", "DB_PASSWD", "apiKey", "X-Api-Key", "client_secret", "accessToken"),
        *("smtp.pass", "secretaccesskey", "secrets_by_name", "password_hash", "secret_id"),
        *("refresh_tokens", "cookies", "password_reset_url", "account_token", "privatekey"),
    ],
)
def test_a_secret_is_hidden_at_any_depth(key):
    assert masked({"list": [{key: {"inner": 1}}]}) == {"list": [{key: "***"}]}


@pytest.mark.parametrize(
    "key",
    [
        *(
            "author",
            "key",
            "routing_key",
            "max_tokens",
            "passengers",
            7,
            "secretary",
            "secretariat",
        ),
        *("token_count", "tokenCount", "password_changed_at", "cookie_consent", "token_type"),
        *("auth_method", "pass_rate", "secret_name", "token_expires_in", "passwordless"),
    ],
)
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
        ("amqp://app:1234/5@mq", "amqp://app:***@mq"),
        ("https://app:1234@host:8443/a", "https://app:***@host:8443/a"),
        ("redis://:@bc@cache", "redis://:***@cache"),
        ("amqp://u:a@one,amqp://u:b@two", "amqp://u:***@one,amqp://u:***@two"),
        ("amqp://u:a@mqに失敗。ops@example.comへ", "amqp://u:***@mqに失敗。ops@example.comへ"),
        ("next=/a?token=abc", "next=/a?token=***"),
        ("token=abcが無効です。再試行", "token=***が無効です。再試行"),
        ("token=abcไม่ถูกต้อง", "token=***ไม่ถูกต้อง"),
        ("password=ひみつ。再試行", "password=***。再試行"),
        ("password=pässwörd1 пароль", "password=*** пароль"),
        ("SECRET_KEY_BASE=abc rails", "SECRET_KEY_BASE=*** rails"),
        ("password = 'a b'", "password = '***'"),
        ("password: hunter2\nuser: a", "password: ***\nuser: a"),
        ("X-Api-Key: abc123 was refused", "X-Api-Key: *** was refused"),
        ("sent Bearer xyz to it", "sent Bearer *** to it"),
        ("ヘッダーBearer a.b-c=が無効", "ヘッダーBearer ***が無効"),
        ("sent bearer abc123", "sent bearer ***"),
        ("Authorization: Basic dTpw== failed", "Authorization: Basic *** failed"),
        ("-H 'authorization:abc' -v", "-H 'authorization:***' -v"),
        ('Authorization: Digest user="a", response="b" sent', "Authorization: Digest *** sent"),
        ("{'Authorization': b'Basic dTpw'}", "{'Authorization': b'***'}"),
        ("Cookie: a=1; session=2 sent", "Cookie: *** sent"),
        ("sync --token x --page 2", "sync --token *** --page 2"),
        ("sync --db-password 'a b' -v", "sync --db-password '***' -v"),
        ('args = ["--password", "x", "y"]', 'args = ["--password", "***", "y"]'),
        ("-----BEGIN PRIVATE KEY-----\nab\n-----END", "-----BEGIN PRIVATE KEY-----\n***-----END"),
    ],
)
def test_passwords_inside_text(text, shown):
    assert masked(text) == shown
    assert masked(shown) == shown
    refuse_masked({"note": text})
    with pytest.raises(InvalidInput, match="'note' holds"):
        refuse_masked({"note": shown})


@pytest.mark.parametrize(
    "text",
    [
        "https://shop.example:8443/a",
        "https://host:8443/logo@2x.png",
        "http://[::1]:8080/logo@2x.png",
        "http://host:8080に接続できません。ops@example.comへ",
        '{"url":"amqp://mq:5672","mail":"ops@example.com"}',
        "postgresql://db.example:5432/app?user=me@example.com",
        "secretary=Ann token_count=5 {'cookie_consent': 'yes', 'token': None}",
        "InvalidToken: The signature is wrong",
        "auth:8080 and auth.py: 3 errors",
        "the bearer of the token is unknown; send Authorization: Bearer TOKEN",
        "login --password-stdin app --token --verbose",
        "if token == other",
        "token = fetch(user)",
        "['password', 'email']",
        "*** SALE ***",
    ],
)
def test_ordinary_text_is_whole(text):
    assert masked(text) == text
    refuse_masked({"note": text})


def test_the_value_of_a_flag_in_a_list_is_hidden():
    args = ["--password", "x", "--user", "ann", "-pin", 1234, "--token", "--verbose", "token", "a"]
    shown = masked({"args": args})
    assert shown == {"args": ["--password", "***", *args[2:5], "***", *args[6:]]}
    with pytest.raises(InvalidInput, match="'--password' holds"):
        refuse_masked({"args": ["--password", "***"]})
    refuse_masked({"args": ["--rule", "***"]})


def test_whether_there_is_a_secret_is_no_secret():
    data = {"has_password": True, "token": None}
    assert masked(data) == data


@pytest.mark.parametrize("password", ["123,abc", "1234#x"])
def test_a_dotted_user_is_not_taken_for_a_host(password):
    assert masked(f"amqp://john.doe:{password}@db/x") == "amqp://john.doe:***@db/x"
