"""Only what differs from the defaults is stored, and what a newer release stored can be read."""

import pytest

from dispatcher.common.values import pack, unpack
from dispatcher.definitions.job import JobOptions, stored_options
from dispatcher.definitions.trigger import TriggerOptions

TO_QUEUE = {"routing_key": "q"}


def test_defaults_are_not_stored():
    job = JobOptions.parse({"handler": "h", "retries": 2, "lease": "30s", "tags": []})
    assert unpack(job.packed) == {"handler": "h", "retries": 2}
    assert unpack(JobOptions.parse({"publish": TO_QUEUE}).packed) == {"publish": TO_QUEUE}
    assert unpack(TriggerOptions.parse({"priority": 0}).packed) == {"priority": 0}


@pytest.mark.parametrize(
    "fields",
    [
        {"handler": "h", "persist_state": True},
        {"handler": "h", "persist_state": True, "overlap": "skip"},
        {"publish": {"format": "celery", "task": "t"}},
        {"publish": {"format": "celery", "task": "t", "exchange": "e", "routing_key": ""}},
        {"publish": {"format": "forward", "exchange": ""}},
    ],
)
def test_options_that_imply_others_read_back_the_same(fields):
    given = JobOptions.parse(fields)
    read = stored_options(given.packed)
    assert (read.to_fields(), read.unknown) == (given.to_fields(), ())


@pytest.mark.parametrize(
    ("fields", "unknown"),
    [
        ({"handler": "h", "colour": "red"}, ("colour",)),
        ({"handler": "h", "overlap": "merge", "colour": 1}, ("overlap", "colour")),
        ({"handler": "h", "max_concurrent": 2, "overlap": "wait", "lease": "9h"}, ("lease",)),
        ({"handler": "h", "rate_limit": {"each": "customer"}}, ("rate_limit",)),
        ({"publish": TO_QUEUE | {"format": "avro"}}, ("publish",)),
        ({"publish": TO_QUEUE | {"replies": True}, "timeout": "1m", "colour": 1}, ("colour",)),
        ({"publish": TO_QUEUE, "retries": 1}, ("publish",)),
        ({"command": ["ls"]}, ("command",)),
    ],
)
def test_a_newer_job_is_read_as_far_as_it_is_understood(fields, unknown):
    fields = fields | {"tags": ["night"]}
    read = stored_options(pack(fields))
    assert (read.unknown, read.handler, read.tags) == (unknown, fields.get("handler"), ("night",))
    assert (read.job_queue is None) == ("publish" in fields)
    assert unpack(read.packed) == fields
    assert all(unpack(read.packed_in_full)[name] == fields[name] for name in unknown)
