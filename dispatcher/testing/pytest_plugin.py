"""The pytest plugin. It loads the scheduler only for a test that uses the fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dispatcher.testing import ManualScheduler


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "manual_scheduler(**options): options for the fixture, such as start=datetime"
    )


@pytest.fixture
def manual_scheduler(request: pytest.FixtureRequest) -> Iterator["ManualScheduler"]:
    """The real engine on a manual clock and an empty store, with handlers run inline.

    It takes every enqueue in the process, whichever scheduler the code under test uses.
    """
    from dispatcher.testing import ManualScheduler
    from dispatcher.testing.declared import has_triggers

    # pytest-django's transaction has to begin before the store is used, and end after.
    for name in ("db", "transactional_db"):
        if name in request.fixturenames and request.config.pluginmanager.hasplugin("django"):
            request.getfixturevalue(name)
    marker = request.node.get_closest_marker("manual_scheduler")
    options: dict[str, Any] = {"capture": True, **(marker.kwargs if marker else {})}
    with ManualScheduler(**options) as scheduler:
        if has_triggers(request.module):
            scheduler.declare(request.module)
        yield scheduler
