"""Conformance cases; vectors/README.md says where each file's expected values come from."""

import json
from datetime import timedelta
from itertools import pairwise
from pathlib import Path

import pytest

from dispatcher.common.errors import InvalidInput
from dispatcher.schedules import Cron, Timeline, calendar_from_fields, schedule_from_fields
from tests.schedules.support import at, fires

TICK = timedelta(microseconds=1)


def cases(name):
    text = (Path(__file__).parent / "vectors" / f"{name}.jsonl").read_text(encoding="utf-8")
    return [json.loads(line) for line in text.splitlines()]


def assert_fires(source, after, case):
    expected = [at(fire) for fire in case["fires"]]
    assert fires(source, after, 8) == expected, case
    for earlier, later in pairwise([None, *expected]):
        assert source.last_between(after, later) == later, case
        assert source.last_between(after, later - TICK) == earlier, case


@pytest.mark.parametrize("name", ["cron", "unix_cron", "dst"])
def test_expressions_fire_as_recorded_and_can_be_described(name):
    for case in cases(name):
        cron = Cron(case["expression"], timezone=case["timezone"], dialect=case.get("dialect"))
        assert_fires(cron, at(case["after"]), case)
        assert cron.describe().startswith(("At ", "Every ")), case


@pytest.mark.parametrize("dialect", [None, "quartz"])
def test_invalid_expressions_are_refused(dialect):
    for case in cases("cron_invalid"):
        with pytest.raises(InvalidInput):
            Cron(case["expression"], dialect=dialect)


def test_triggers_with_calendars_fire_as_recorded():
    for case in cases("triggers"):
        calendars = {str(n): calendar_from_fields(c) for n, c in enumerate(case["calendars"])}
        timeline = Timeline(schedule_from_fields(case["trigger"]), calendars)
        before_start = at(case["trigger"].get("start") or case["trigger"]["at"]) - TICK
        assert_fires(timeline, before_start, case)
        if case["fires"]:
            timeline.check(before_start)
        else:
            with pytest.raises(InvalidInput, match="never fire"):
                timeline.check(before_start)
