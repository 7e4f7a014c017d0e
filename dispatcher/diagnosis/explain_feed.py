"""Explains whether a feed or a delay is taking messages in, and why not."""

from dispatcher.diagnosis import outside_checks
from dispatcher.diagnosis.results import Explanation, story
from dispatcher.diagnosis.snapshot import Snapshot
from dispatcher.diagnosis.wording import command, counted
from dispatcher.operations.feeds import FeedRecord


def tell(snapshot: Snapshot, feed: FeedRecord) -> Explanation:
    """The outcome is the feed's state, unless a scheduler or the broker is missing."""
    subject = f"{feed.kind.capitalize()} {feed.name!r}"
    told = story(
        feed.state,
        f"{subject} is being read, and its messages become runs of job {feed.job!r}.",
        advice=f"If one is missing, see {command('runs', '--job', feed.job)} "
        f"and {command('dead-letters')}.",
    )
    for finding in outside_checks.inlets(snapshot):
        if finding.advice and finding.message.startswith(f"{subject} "):
            told = story(feed.state, finding.message, advice=finding.advice)
    if cause := snapshot.outage:
        told = cause.led_by(f"{subject} is not being read.")
    held = feed.messages and f"Its queue held {counted(feed.messages, 'message')} when last seen."
    return snapshot.about(told.followed_by(held or None), None, feed.job, None)
