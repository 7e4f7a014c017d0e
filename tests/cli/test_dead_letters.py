"""The commands for feeds and dead letters, which need no broker."""

import json
from pathlib import Path

import pytest

from tests.cli.support import out, refusal
from tests.engine.test_feeds import Producer


@pytest.fixture
def letters(engine):
    producer = Producer(engine)
    engine.add_feed("orders", "echo")
    for body in (b'{"value": 1, "password": "hunter2",}', b"\x1b[2J\xff"):
        producer.send(body)
    engine.run_due()
    return [letter.id for letter in reversed(engine.dead_letters())]


def test_a_letter_is_listed_shown_mended_and_replayed(engine, letters):
    assert out("feeds").splitlines()[1].split()[:2] == ["orders", "feed"]
    assert out("dead-letters").count("not readable JSON") == 2
    assert out("dead-letters", "list", "--queue", "other", "--json") == ""
    assert "hunter2" not in out("dead-letters", "show", letters[0])
    assert "\x1b" not in out("dead-letters", "show", letters[1])
    saved = out("dead-letters", "show", letters[0], "--body")
    Path("mended.json").write_text(saved.replace(', "password": "hunter2",', ""))
    assert "1 dead letter." in out("dead-letters", "replay", letters[0], "--body", "mended.json")
    engine.run_due()
    assert [run.result for run in engine.runs(job="echo")] == [1]


def test_many_letters_are_counted_before_they_are_purged(engine, letters):
    assert "add --yes to purge 2 dead letters" in refusal("dead-letters", "purge", "--all")
    assert json.loads(out("dead-letters", "purge", "--all", "--dry-run", "--json")) == {"count": 2}
    assert len(engine.dead_letters()) == 2
    assert out("dead-letters", "purge", "--queue", "orders", "--yes") == "Purged 2 dead letters.\n"
    assert engine.dead_letters() == []


@pytest.mark.parametrize("option", ["--db", "--queue"])
def test_an_option_before_the_subcommand_is_refused_not_ignored(engine, letters, option):
    line = refusal("dead-letters", option, "other", "purge", "--all", "--yes")
    assert f"{option} stands before `purge`" in line
    assert len(engine.dead_letters()) == 2
