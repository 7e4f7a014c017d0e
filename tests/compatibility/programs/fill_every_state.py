"""Leave a store with runs in every state, and print their ids by name, as JSON.

It runs on the release, whose own state machine writes every row. No broker holds any message.
"""

import json
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

from consumers.protocol.messages import Report, Reports
from dispatcher.lifecycle.ledger import Ledger

from dispatcher import Every, Scheduler
from dispatcher.lifecycle import transitions
from dispatcher.lifecycle.reports import Hearing
from dispatcher.store import runs
from dispatcher.store.run_row import Reason, State

SECOND = 1_000_000


def lease(ledger, run):
    transitions.admit(ledger, run)
    transitions.lease_to_relay(run, ledger.options(run.job), ledger.now)
    # The scheduler that has this lease stopped a while ago.
    run.next_action_at = ledger.now


def confirm(ledger, run):
    transitions.queue(ledger, run, None if run.queue else ledger.now + SECOND)


def suspect(ledger, run):
    run.next_action_at = ledger.now + run.lease


def report(kind, **fields):
    def step(ledger, run):
        said = Report(
            kind, run.id, run.attempt, "delivery", needs_permit=run.needs_permit, **fields
        )
        Hearing(ledger, [Reports("gone", [said])]).report("gone", said)

    return step


def cancel(ledger, run):
    transitions.cancel(ledger, run, Reason.REQUESTED)


def hold(reason, timed=True):
    return lambda ledger, run: transitions.hold(
        ledger, run, reason, None, ledger.now if timed else None
    )


def set_back(ledger, run):
    transitions.send_again(ledger, run, Reason.UNCONFIRMED, "no confirm")


QUEUED = [lease, confirm]
RUNNING = [*QUEUED, report("started")]
STEPS = {
    "pending": ("once", []),
    "being published": ("once", [lease]),
    "set back": ("once", [lease, set_back]),
    "queued": ("once", QUEUED),
    "suspected": ("once", [*QUEUED, suspect]),
    "parked": ("alone", [*QUEUED, report("parked")]),
    "released": ("once", [*RUNNING, report("released")]),
    "unhandled": ("once", [*QUEUED, report("unhandled")]),
    "running": ("once", RUNNING),
    "started before its confirm": ("once", [lease, report("started")]),
    "started while paused": ("once", [lease, hold(Reason.PAUSED), report("started")]),
    "running with a permit": ("other", RUNNING),
    "in a limit queue": ("other", [hold(Reason.OVERLAP, timed=False)]),
    "denied a permit": ("other", [*QUEUED, report("started")]),
    "rate limited": ("slow", [hold(Reason.RATE_LIMIT, timed=False)]),
    "retrying": ("once", [*RUNNING, report("result", outcome="failed", error="no")]),
    "lost": ("once", [*RUNNING, report("result", outcome="crashed", error="gone")]),
    "pending under a pause": ("paused", []),
    "paused": ("paused", [hold(Reason.PAUSED)]),
    "paused after a send": ("paused", [lease, set_back, hold(Reason.PAUSED)]),
    "cancelled while being published": ("once", [lease, cancel]),
    "cancelled while queued": ("once", [*QUEUED, cancel]),
    "cancelled while running": ("once", [*RUNNING, cancel]),
    "cancelled while its message is published": ("ask", [lease, cancel]),
    "awaiting a reply": ("ask", QUEUED),
    "succeeded": ("once", [*RUNNING, report("result", outcome="succeeded")]),
    "failed": ("once", [*RUNNING, report("result", outcome="failed", error="no", final=True)]),
    "cancelled": ("once", [cancel]),
    "skipped": ("once", [lambda *both: transitions.skip(*both, Reason.VETOED, "no")]),
    "delivered": ("tell", [lease, lambda *both: transitions.finish(*both, State.DELIVERED)]),
}

# Instants that were missed long ago become a skipped range.
past = datetime.now(UTC) - timedelta(hours=2)
with Scheduler(clock=SimpleNamespace(now=lambda: past)) as scheduler:
    scheduler.add_job("echo", "jobs.echo")
    scheduler.add_trigger(
        "tick", "echo", Every("1m", end=past + timedelta(hours=1)), misfire="skip"
    )
with Scheduler(broker="embedded") as scheduler:
    scheduler.start()
    deadline = time.monotonic() + 60
    while not scheduler.runs(trigger="tick"):
        assert time.monotonic() < deadline
        time.sleep(0.05)

with Scheduler() as scheduler:
    common = {"handler": "jobs.leave_mark", "lease": "3s", "retries": 1, "backoff": "10ms"}
    scheduler.add_job("once", **common)
    scheduler.add_job("paused", **common)
    scheduler.add_job("alone", overlap="wait", **common)
    scheduler.add_job("other", overlap="wait", **common)
    scheduler.add_job("slow", rate_limit="10/s", **common)
    scheduler.add_job("tell", publish={"routing_key": "tell"})
    scheduler.add_job("ask", publish={"routing_key": "ask", "replies": True}, timeout="1s")
    scheduler.pause("paused")
    ids = {"delayed": scheduler.enqueue("once", after="1s").id}
    for name, (job, steps) in STEPS.items():
        ids[name] = scheduler.enqueue(job, key=name).id
        for step in steps:
            with scheduler.store.work() as tx:
                ledger = Ledger(tx)
                [run] = ledger.adopt(runs.lock(tx, [ids[name]]))
                step(ledger, run)
                if step in (lease, suspect):
                    ledger.change(run)
                ledger.write()
print(json.dumps(ids))
