"""Jobs that the last release stored, once their handlers declare options."""

from contextlib import closing

import pytest

from consumers import handler
from dispatcher import Every, InvalidInput, Scheduler
from dispatcher.handlers import registry
from dispatcher.store.store import Store

pytestmark = pytest.mark.timeout(600)

FILE = """
[jobs.bulk]
handler = "shop.send"
retries = 0
queue = "bulk"

[jobs.event]
publish = { routing_key = "events" }
"""
PROGRAM = """
import sys, consumers, dispatcher
scheduler = dispatcher.Scheduler(sys.argv[1])
scheduler.apply("schedule.toml")
scheduler.enqueue(consumers.handler(name="shop.send")(lambda: None))
scheduler.schedule("shop.purge", dispatcher.Every("1h"), data={"dry_run": False})
"""


def test_only_what_differs_from_the_defaults_counts_as_stated(
    release, db_url, tmp_path, monkeypatch
):
    monkeypatch.setattr(registry, "_handlers", {})
    (tmp_path / "schedule.toml").write_text(FILE)
    release.python(PROGRAM, db_url)
    with closing(Store(db_url, create=False)) as store:
        store.migrate()
    send = handler(name="shop.send", retries=5, timeout="1m")(lambda: None)

    with Scheduler(db_url) as scheduler:
        assert scheduler.get_job("bulk").origins == {"queue": "file"}
        with pytest.raises(InvalidInput, match="run by 'bulk'"):
            scheduler.enqueue(send)
        assert scheduler.apply(tmp_path / "schedule.toml").changes == []

        scheduler.add_job("other", send)
        options = scheduler.get_job("bulk").options
        assert (options["queue"], options["retries"], options["timeout"]) == ("bulk", 0, "1m")

        scheduler.schedule("shop.purge", Every("1h"), data={"dry_run": False})
        assert scheduler.enqueue("shop.purge").record().data == {}
        assert scheduler.get_trigger("shop.purge").data == {"dry_run": False}
