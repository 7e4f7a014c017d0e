import pytest

from dispatcher.handlers import registry
from tests.definitions.fleet import Fleet


@pytest.fixture(autouse=True)
def own_handlers(monkeypatch):
    """Workers announce every handler in the process, so each test starts with none."""
    monkeypatch.setattr(registry, "_handlers", {})


@pytest.fixture
def fleet(sqlite_url):
    fleet = Fleet(sqlite_url)
    with fleet.api:
        yield fleet


@pytest.fixture
def any_fleet(db_url):
    fleet = Fleet(db_url)
    with fleet.api:
        yield fleet
