"""The `scheduler` fixture, for the packages whose conftest imports it."""

import pytest

from dispatcher.testing import ManualScheduler
from tests.support import sample_handlers as handlers


@pytest.fixture
def scheduler(db_url):
    """The real engine on each store, with a manual clock that starts on 1 January 2030."""
    handlers.calls.clear()
    with ManualScheduler(db_url) as manual:
        yield manual
