"""Reads the handlers' own files, so that no check rests on what the store claims."""

import json
from dataclasses import dataclass


@dataclass
class Call:
    """One call of a handler. `last_seen` is when it last wrote a line."""

    run_id: str
    job: str
    due: float
    attempt: int
    recovering: bool
    worker: str
    pid: int
    began: float
    last_seen: float
    found: int | None = None
    tenant: str | None = None
    batch: int | None = None
    member: int | None = None
    ended: bool = False
    was_stopped: bool = False


def read_calls(folder):
    """Every call so far, in the order in which they began."""
    calls = {}
    for path in folder.glob("*.jsonl"):
        # What follows the last newline is still being written.
        for line in path.read_bytes().split(b"\n")[:-1]:
            facts = json.loads(line)
            name, event, at = facts.pop("call"), facts.pop("event"), facts.pop("at")
            if event == "start":
                calls[name] = Call(**facts, began=at, last_seen=at)
            call = calls[name]
            call.last_seen = at
            call.ended |= event == "end"
            call.was_stopped |= event == "stopped"
    return sorted(calls.values(), key=lambda call: call.began)


def busy_share(calls, slots, start, end):
    """The share of the time from `start` to `end` that this many slots spent in these calls."""
    spans = [(call.began, call.last_seen if call.ended else end) for call in calls]
    worked = sum(max(0, min(ended, end) - max(began, start)) for began, ended in spans)
    return worked / slots / (end - start)
