"""A named source owns its keys, and is told what it has dropped and who has edited the rest."""

import pytest

from dispatcher import InvalidInput
from dispatcher.store.authors import Author, acting_as

KINDS = {
    "job": ({"handler": "note"}, {"retries": 1}),
    "trigger": ({"job": "shared", "every": "1h"}, {"every": "2h"}),
    "calendar": ({"weekdays": ["sun"]}, {"weekdays": ["sat"]}),
    "limit": ({"max_concurrent": 1}, {"max_concurrent": 2}),
    "queue": ({"ahead": "all"}, {"ahead": "window"}),
    "feed": ({"job": "shared"}, {"max_backlog": 5}),
    "delay": ({"forward_to": "out"}, {"forward_to": "other"}),
}


def test_another_source_is_refused_until_it_takes_over(scheduler):
    scheduler.add_job("shared", "note")
    for kind, (fields, edit) in KINDS.items():
        own = {"source": "team-a", f"{kind}s": {"cleanup": fields}}
        scheduler.apply(own)
        for theirs in (fields, fields | edit):
            rival = {"source": "team-b", f"{kind}s": {"cleanup": theirs}}
            for attempt in (scheduler.plan, scheduler.apply):
                with pytest.raises(
                    InvalidInput, match=r"cleanup' belongs to .*'team-a'.*take-over"
                ):
                    attempt(rival)
        assert not scheduler.apply(own).changes
        [change] = scheduler.apply(own | {"source": "team-b"}, take_over=True).changes
        assert change.differences == {"source": ("team-a", "team-b")}
        with pytest.raises(InvalidInput, match="'team-b'"):
            scheduler.apply(own)
        assert not scheduler.apply({"source": "team-a"}, prune=True).changes


def test_a_file_with_no_source_may_repeat_a_key_but_not_change_it(scheduler, tmp_path):
    scheduler.apply({"source": "team-a", "jobs": {"j": {"handler": "note"}}})
    (file := tmp_path / "copy.toml").write_text('[jobs.j]\nhandler = "note"')
    assert not scheduler.apply(file).changes
    file.write_text('[jobs.j]\nhandler = "fail"')
    with pytest.raises(InvalidInput, match="'team-a'"):
        scheduler.apply(file)
    assert scheduler.get_job("j").source == "team-a"


def test_a_file_with_no_source_may_be_applied_from_another_path(scheduler, tmp_path):
    for retries in (1, 2):
        file = tmp_path / f"release-{retries}.toml"
        file.write_text(f'[jobs.j]\nhandler = "note"\nretries = {retries}')
        scheduler.apply(file)
    assert scheduler.get_job("j").source == str(file)


FILE = {
    "source": "shop",
    "jobs": {"j": {"handler": "note", "retries": 1}},
    "triggers": {"t": {"job": "j", "every": "1h"}},
}


def test_what_a_source_has_dropped_is_named(scheduler):
    assert scheduler.apply(FILE).unpruned == []
    less = FILE | {"triggers": {}}
    assert scheduler.plan(less).unpruned == scheduler.apply(less).unpruned == [("trigger", "t")]
    assert scheduler.apply(less, prune=True).unpruned == []


def test_the_log_has_what_was_replaced_or_removed(scheduler):
    scheduler.apply(FILE)
    scheduler.apply(FILE | {"jobs": {"j": {"handler": "note", "retries": 2}}})
    scheduler.remove_trigger("t")
    assert scheduler.changes("j")[0].old == {"retries": 1}
    assert scheduler.changes("t")[0].old == {"job": "j", "every": "1h", "timezone": "UTC"}


def test_a_plan_says_who_made_the_edits_that_it_would_undo(scheduler):
    def blamed(file):
        changes = scheduler.plan(file).changes
        return {c.key: [(edit.action, edit.who) for edit in c.outside] for c in changes}

    scheduler.apply(FILE)
    with acting_as(Author("ann", "10.0.0.1")):
        scheduler.add_job("j", "note", retries=5)
        scheduler.remove_trigger("t")
    with acting_as(Author("bo", "10.0.0.2")):
        scheduler.add_job("j", "note", retries=5, priority=3)
        scheduler.pause("j")
    assert blamed(FILE) == {
        "j": [("changed", "bo"), ("changed", "ann")],
        "t": [("removed", "ann")],
    }
    scheduler.apply(FILE)
    assert blamed(FILE | {"jobs": {"j": {"handler": "note"}}}) == {"j": []}
