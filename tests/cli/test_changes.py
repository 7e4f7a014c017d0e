"""The change log says who changed what, from where, and what it replaced."""

import getpass
import json
import socket

from consumers import Abort, handler
from dispatcher import Every, Scheduler
from dispatcher.common.values import pack
from dispatcher.store import authors, logged_changes
from dispatcher.store.logged_changes import LogEntry
from tests.cli.support import out
from tests.support.waiting import wait_until


def test_a_change_has_the_user_the_host_and_the_kind_of_program(engine):
    out("pause", "echo", "--reason", "incident")
    paused, added = map(json.loads, out("changes", "echo", "--json").splitlines())
    host = socket.gethostname()
    assert (paused["who"], paused["origin"]) == (getpass.getuser(), f"command line on {host}")
    assert (added["who"], added["origin"]) == (getpass.getuser(), f"Python on {host}")
    _, line = out("changes", "--limit", "1").splitlines()
    assert all(word in line for word in ("job paused", getpass.getuser(), host, "incident"))


def test_the_old_value_is_kept_and_its_secrets_are_masked_for_people(engine):
    old = {"retries": 2, "data": {"password": "hunter2"}}
    with Scheduler("dispatcher.db") as scheduler, scheduler.store.write() as tx:
        logged_changes.log(tx, [LogEntry("job", "echo", "changed", "retries", pack(old))])
    assert engine.changes("echo")[0].old == old
    assert 'was {"retries": 2, "data": {"password": "***"}}' in out("changes", "echo")


def test_a_user_with_no_name_is_known_by_its_number(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: {}["no such user"])
    assert authors.local_author("a container").who.startswith("uid ")


def test_what_a_scheduler_changes_is_logged_as_its_own():
    @handler(name="changes.once")
    def once():
        raise Abort("done", unschedule="trigger")

    with Scheduler("dispatcher.db", "embedded") as scheduler:
        scheduler.schedule(once, Every("100ms"), key="once")
        scheduler.start()
        wait_until(lambda: scheduler.changes("once")[0].action == "unscheduled")
        assert scheduler.changes("once")[0].origin == f"scheduler on {socket.gethostname()}"
