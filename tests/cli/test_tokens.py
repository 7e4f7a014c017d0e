"""`dispatcher token`."""

from pathlib import Path

from dispatcher.operations.tokens import proof_of
from tests.cli.support import objects, out, refusal


def test_a_token_is_shown_once_and_never_stored(engine):
    token = out("token", "create", "ci", "--role", "Enqueue", "--only", " ops/* ").strip()
    [listed] = objects("token", "list")
    assert (listed["name"], listed["role"], listed["only"]) == ("ci", "enqueue", "ops/*")
    stored = b"".join(file.read_bytes() for file in Path().glob("dispatcher.db*"))
    assert proof_of(proof_of(token)).encode() in stored
    assert token.encode() not in stored and proof_of(token).encode() not in stored
    assert "enqueue, only ops/*" in out("changes", "ci")


def test_a_token_is_revoked_by_its_name_or_by_itself(engine):
    [leaked] = objects("token", "create", "leaked", "--role", "admin")
    out("token", "create", "old", "--role", "read")
    assert out("token", "revoke", leaked["token"]) == "Revoked leaked.\n"
    assert leaked["token"] not in refusal("token", "revoke", leaked["token"])
    assert "did you mean 'old'" in refusal("token", "revoke", "olds")
    out("token", "revoke", "old")
    assert objects("token", "list") == []
    assert engine.changes("old")[0].old == {"role": "read", "only": None}


def test_mistakes_are_refused_and_make_no_token(engine):
    out("token", "create", "ci", "--role", "read")
    assert "already" in refusal("token", "create", "ci", "--role", "admin")
    assert "did you mean 'operate'" in refusal("token", "create", "a", "--role", "operator")
    assert "--role" in refusal("token", "create", "a")
    assert "has a space" in refusal("token", "create", "a b", "--role", "read")
    for only in ("", "ops*"):
        assert "key" in refusal("token", "create", "a", "--role", "read", "--only", only)
    assert [(each["name"], each["role"]) for each in objects("token", "list")] == [("ci", "read")]
