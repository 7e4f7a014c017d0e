"""Explains, from the store, why something did not run and what is wrong just now."""

from dispatcher.diagnosis.checks import store_findings
from dispatcher.diagnosis.doctor import examine
from dispatcher.diagnosis.queues import BACKLOG_CAP, backlog
from dispatcher.diagnosis.results import Explanation, Finding, QueueBacklog
from dispatcher.diagnosis.why import explain

__all__ = [
    "BACKLOG_CAP",
    "Explanation",
    "Finding",
    "QueueBacklog",
    "backlog",
    "examine",
    "explain",
    "store_findings",
]
