import pytest

from dispatcher.protocol.messages import Report
from dispatcher.testing import ManualScheduler
from dispatcher.testing.inline_execution import execute


def execute_or_hang(message, delivery, state):
    """A handler named "diagnosis.hang" is reported as started, and never ends."""
    if message.handler == "diagnosis.hang":
        return Report("started", message.run_id, message.attempt, delivery)
    return execute(message, delivery, state)


@pytest.fixture
def scheduler(db_url):
    with ManualScheduler(db_url, execute=execute_or_hang, strict_routing=True) as manual:
        yield manual
