"""Real django-celery-beat fills its tables, and what is imported fires as its scheduler would."""

import json
import tomllib
from datetime import UTC, datetime

import pytest

from dispatcher.importers.celery.django_beat import import_django_beat
from dispatcher.testing import ManualScheduler
from tests.importers.support import document, fires, instants, says

# The first test to use an environment may have to download it.
pytestmark = pytest.mark.timeout(600)

PROJECT = """
import os
from celery import Celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop")
INSTALLED_APPS = ["django_celery_beat"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}}
USE_TZ, TIME_ZONE = True, "Europe/Berlin"

app = Celery("shop", task_routes={"shop.mail": {"queue": "mail"}})
"""
EARLY = datetime(1990, 1, 1, tzinfo=UTC)


def test_the_next_fifty_fires_and_the_messages_are_beats_own(beside_beat, tmp_path, monkeypatch):
    (tmp_path / "shop.py").write_text(PROJECT)
    own_fires = json.loads(beside_beat.program("fill_beat.py"))

    found = tomllib.loads(beside_beat.command("import", "django-celery-beat", "--app", "shop"))

    assert found["triggers"].keys() == {f"celery/{name}" for name in [*own_fires, "disabled"]}
    with ManualScheduler(start=datetime.now(UTC)) as scheduler:
        scheduler.apply(found)
        for name, expected in own_fires.items():
            assert fires(scheduler, f"celery/{name}", 50, EARLY) == instants(expected), name
    assert sorted(set(map(len, own_fires.values()))) == [1, 4, 50]
    assert [key for key, each in found["triggers"].items() if "paused" in each] == [
        "celery/disabled"
    ]
    jobs = found["jobs"]
    assert jobs["celery/mornings"]["publish"]["args"] == [7, "café"]
    assert jobs["celery/mornings"]["data"] == {"dry": True}
    assert jobs["celery/once"]["publish"]["routing_key"] == "mail"
    assert jobs["celery/routed"]["publish"] == {
        "format": "celery",
        "task": "shop.tidy",
        "routing_key": "urgent",
        "headers": {"a": "b", "periodic_task_name": "routed", "celery_beat_task": True},
        "properties": {"priority": 7, "expiration": 60_000},
    }

    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop")
    assert tomllib.loads(beside_beat.command("import", "django-celery-beat")) == found

    # A URL needs neither Django nor the project, but then the app's routes are unknown.
    by_url = import_django_beat(f"sqlite:///{tmp_path / 'shop.db'}", None, datetime.now(UTC))
    assert document(by_url)["triggers"] == found["triggers"]
    for words in ("pass --app", "not valid JSON", "A solar schedule", "a one-off that has run"):
        assert says(by_url, words)
