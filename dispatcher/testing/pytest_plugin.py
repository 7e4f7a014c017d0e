"""The pytest plugin. It loads the scheduler only for a test that uses the fixture."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from dispatcher.testing import ManualScheduler


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "manual_scheduler(**options): options for the fixture, such as start=datetime"
    )


@pytest.fixture
def manual_scheduler(request: pytest.FixtureRequest) -> Iterator["ManualScheduler"]:
    """The real engine on a manual clock and an empty store, with handlers run inline."""
    from dispatcher.testing import ManualScheduler

    marker = request.node.get_closest_marker("manual_scheduler")
    with ManualScheduler(**(marker.kwargs if marker else {})) as scheduler:
        yield scheduler
