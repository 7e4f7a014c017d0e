"""The data and the due times that every contender is given."""

import time
from datetime import UTC, datetime

import pika

from benchmarks.trial import WorkNotDone

QUORUM = {"x-queue-type": "quorum"}
PERSISTENT = pika.BasicProperties(delivery_mode=2)
# About the size of one of our job messages.
BODY = bytes(160)
# As JSON, this is 200 bytes.
JOB_DATA = {
    "report": "monthly-statement",
    "template": "statements/2026/monthly.html",
    "formats": ["pdf", "csv"],
    "sender": {"name": "Accounts", "address": "accounts@example.com"},
    "attempts": 3,
    "draft": False,
}


def cron_times(count):
    """Seconds, minute and hour of `count` daily crons. None comes due until we move its time."""
    hour = (datetime.now(UTC).hour + 12) % 24
    return [(i % 60, i // 60, hour) for i in range(count)]


def cron_expressions(count):
    return ["{} {} {} * * ?".format(*fields) for fields in cron_times(count)]


def trigger_data(number):
    return {"customer": number, "address": f"customer-{number}@example.com", "locale": "en-GB"}


def in_good_time(arrange, undo, lead):
    """Call `arrange(due)` for a due time soon after it ends, and return that time."""
    for _ in range(8):
        due = round(time.time() + lead, 3)
        arrange(due)
        if time.time() < due - lead / 4:
            return due
        undo()
        lead *= 2
    raise WorkNotDone("the machine is too busy to set a due time ahead")


def move_due_times(database, update, lead):
    """Commit the statement `update(due)` before its due time has come, and return that time."""

    def arrange(due):
        database.execute("BEGIN")
        database.execute(update(due))

    due = in_good_time(arrange, lambda: database.execute("ROLLBACK"), lead)
    database.execute("COMMIT")
    return due
