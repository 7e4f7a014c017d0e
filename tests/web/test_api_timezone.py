"""Wherever a time with no offset is told to set `timezone`, that field is taken."""

from datetime import UTC, datetime

import pytest

from dispatcher.common.times import to_micros
from dispatcher.formats.follow_ups import read_follow_ups
from tests.web.test_api import call

IN_TOKYO = {"at": "2031-03-01 9:00", "timezone": "Asia/Tokyo"}
DUE = datetime(2031, 3, 1, tzinfo=UTC)


@pytest.mark.parametrize("path", ["enqueue", "enqueue-many", "enqueue-batch", "move"])
def test_a_request_takes_a_timezone(client, scheduler, path):
    scheduler.add_job("j", "h")
    if path == "move":
        body = {"run": scheduler.enqueue("j", after="1h").id, **IN_TOKYO}
    else:
        body = {"job": "j", **(IN_TOKYO if path == "enqueue" else {"items": [IN_TOKYO]})}

    call(client, "POST", path, body)

    assert [run.scheduled_for for run in scheduler.runs(job="j")] == [DUE]


def test_a_follow_up_takes_a_timezone():
    [request], [refused] = read_follow_ups([{"job": "j", **IN_TOKYO}, {"job": "j", "timezone": 1}])

    assert request.at == to_micros(DUE)
    assert "timezone is 1" in refused.reason
