"""Short ways to ask, and to check an answer."""

from dispatcher import Cron
from dispatcher.common.times import parse_duration
from dispatcher.testing.scheduler import DEFAULT_START

NINE = Cron("0 9 * * *")
HOURLY = Cron("0 * * * *")


def at(offset):
    """The clock starts on Tuesday 1 January 2030, at midnight UTC."""
    return DEFAULT_START + parse_duration(offset)


def check(told, outcome, *phrases):
    assert told.outcome == outcome, str(told)
    for phrase in phrases:
        assert phrase in str(told)
    assert told.advice
    assert 1 <= len(told.lines) <= 8
    assert "None" not in str(told)
    print(told, end="\n\n")
    return told


def tick(scheduler, seconds):
    """Leases end only while markers keep coming, so time must pass in small steps."""
    for _ in range(seconds):
        scheduler.advance("1s")
