"""What the release stored fires as it did, even if it was typed in a way that is now refused."""

import pickle

import pytest

from dispatcher import Cron, InvalidInput, Scheduler

pytestmark = pytest.mark.timeout(600)

DEFINE = '''
from pathlib import Path
from dispatcher import Cron, Every, RRule, Scheduler

Path("works.ics").write_text("""BEGIN:VCALENDAR
BEGIN:VEVENT
DTSTART;TZID=EST:20900702T090000
DURATION:PT30M
RRULE:FREQ=WEEKLY
END:VEVENT
END:VCALENDAR""")
with Scheduler() as scheduler:
    scheduler.add_job("job", "jobs.echo", timeout="5M", rate_limit="100/M")
    scheduler.add_calendar("works", ics="works.ics")
    scheduler.add_calendar("closed", dates=["2090-07-03"], timezone="MST")
    nine = Cron("0 9 * * *", timezone="EST")
    scheduler.add_trigger("cron", "job", nine, calendars=["works", "closed"])
    scheduler.add_trigger("every", "job", Every("1M", start="2090-07-01 09:00-10:00"), jitter="1M")
    scheduler.add_trigger("rule", "job", RRule("FREQ=DAILY;BYHOUR=9", timezone="MST"))
'''
SHOW = """
from datetime import UTC, datetime
from dispatcher import Scheduler

with Scheduler() as scheduler:
    for key in ("cron", "every", "rule"):
        fires = scheduler.upcoming(key, 2, after=datetime(2090, 7, 1, tzinfo=UTC))
        print(*(f"{fire.astimezone(UTC):%dT%H:%M}" for fire in fires))
"""


@pytest.mark.usefixtures("deployment")
def test_stored_definitions_keep_their_fires(release, current):
    release.python(DEFINE)
    before = release.python(SHOW).split()
    assert before == ["01T14:00", "04T14:00", "01T19:00", "01T19:01", "01T16:00", "02T16:00"]

    current.command("migrate")
    assert current.python(SHOW).split() == before
    with Scheduler() as scheduler:
        kept = [scheduler.get_trigger("cron").schedule]
        kept += [each.calendar for each in scheduler.calendars()]
        assert pickle.loads(pickle.dumps(kept)) == kept
        assert scheduler.get_job("job").options["timeout"] == "5m"
    with pytest.raises(InvalidInput, match="America/New_York"):
        Cron("0 9 * * *", timezone="EST")
