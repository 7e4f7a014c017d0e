"""What a worker has done, as log lines and as Prometheus metrics. Both are cheap for each job."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from consumers.pools.interface import Ending
from dispatcher.common.errors import short_repr
from dispatcher.handlers.registry import find_handler
from dispatcher.process.logs import run_fields, run_logger
from dispatcher.process.metrics import OTHER, Histogram, counter, gauge
from dispatcher.protocol.messages import JobMessage

log = run_logger(__name__)

LINES_PER_SECOND = 10
BUCKETS = (0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0)
MAX_HANDLER_LABELS = 200

Gauges = dict[str, tuple[str, float]]


class Stats:
    """Only the coordinator records. Prometheus's client may call `collect` from any thread."""

    def __init__(self, gauges: Callable[[], Gauges]) -> None:
        self.given_back = 0
        self.rejected = 0
        self._gauges = gauges
        self._outcomes: Counter[tuple[str, str]] = Counter()
        self._durations = Histogram(BUCKETS, MAX_HANDLER_LABELS)
        self._lines_since = 0.0
        self._lines = 0

    def record(self, message: JobMessage, ending: Ending, now: float) -> None:
        is_unhandled = ending.outcome == "unhandled"
        label = self._durations.observe(OTHER if is_unhandled else message.handler, ending.seconds)
        self._outcomes[label, ending.outcome] += 1
        if now - self._lines_since >= 1:
            self.summarise()
            self._lines_since = now
        self._lines += 1
        if self._lines <= LINES_PER_SECOND or log.isEnabledFor(logging.DEBUG):
            run = run_fields(message)
            if is_unhandled and find_handler(message.handler):
                log.warning(
                    "its data does not fit %s here; handed back", message.handler, extra=run
                )
            elif is_unhandled:
                log.warning(
                    "no handler named %s; handed back", short_repr(message.handler), extra=run
                )
            else:
                log.info(
                    "%s after %.3f s",
                    ending.outcome.replace("handed_", "handed "),
                    ending.seconds,
                    extra=run,
                )

    def summarise(self) -> None:
        """Log how many runs ended without a line of their own."""
        if self._lines > LINES_PER_SECOND and not log.isEnabledFor(logging.DEBUG):
            log.info("%d more runs ended in that second", self._lines - LINES_PER_SECOND)
        self._lines = 0

    def collect(self) -> Iterator[Any]:
        yield counter(
            "worker_runs", "Attempts that ended here.", self._outcomes, "handler", "outcome"
        )
        yield self._durations.collect("worker_run_seconds", "How long attempts took.", "handler")
        yield counter("worker_given_back", "Messages requeued.", self.given_back)
        yield counter("worker_rejected", "Malformed messages.", self.rejected)
        for name, (meaning, value) in self._gauges().items():
            yield gauge(f"worker_{name}", meaning, value)
