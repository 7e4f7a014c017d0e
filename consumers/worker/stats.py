"""What a worker has done, as log lines and as Prometheus metrics. Both are cheap for each job."""

import logging
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from consumers.pools.interface import Ending
from dispatcher.common.errors import short_repr
from dispatcher.process.logs import run_fields
from dispatcher.protocol.messages import JobMessage

log = logging.getLogger(__name__)

LINES_PER_SECOND = 10
BUCKETS = (0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0)
MAX_HANDLER_LABELS = 200
OTHER = "(other)"

Gauges = dict[str, tuple[str, float]]


class _Series:
    def __init__(self) -> None:
        self.outcomes: Counter[str] = Counter()
        self.buckets = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0


class Stats:
    """Only the coordinator records. Prometheus's client may call `collect` from any thread."""

    def __init__(self, gauges: Callable[[], Gauges]) -> None:
        self.given_back = 0
        self.rejected = 0
        self._gauges = gauges
        self._series: dict[str, _Series] = {}
        self._lines_since = 0.0
        self._lines = 0

    def record(self, message: JobMessage, ending: Ending, now: float) -> None:
        is_unhandled = ending.outcome == "unhandled"
        label = OTHER if is_unhandled else message.handler
        series = self._series.get(label) or self._new_series(label)
        series.outcomes[ending.outcome] += 1
        series.buckets[bisect_left(BUCKETS, ending.seconds)] += 1
        series.seconds += ending.seconds
        if now - self._lines_since >= 1:
            self.summarise()
            self._lines_since = now
        self._lines += 1
        if self._lines <= LINES_PER_SECOND or log.isEnabledFor(logging.DEBUG):
            run = run_fields(message)
            if is_unhandled:
                log.warning(
                    "no handler named %s; handed back", short_repr(message.handler), extra=run
                )
            else:
                log.info("%s after %.3f s", ending.outcome, ending.seconds, extra=run)

    def summarise(self) -> None:
        """Log how many runs ended without a line of their own."""
        if self._lines > LINES_PER_SECOND and not log.isEnabledFor(logging.DEBUG):
            log.info("%d more runs ended in that second", self._lines - LINES_PER_SECOND)
        self._lines = 0

    def _new_series(self, label: str) -> _Series:
        has_room = len(self._series) < MAX_HANDLER_LABELS
        return self._series.setdefault(label if has_room else OTHER, _Series())

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import (
            CounterMetricFamily,
            GaugeMetricFamily,
            HistogramMetricFamily,
        )

        prefix = "dispatcher_worker_"
        runs = CounterMetricFamily(
            f"{prefix}runs", "Attempts that ended here.", labels=["handler", "outcome"]
        )
        durations = HistogramMetricFamily(
            f"{prefix}run_seconds", "How long attempts took.", labels=["handler"]
        )
        for label, series in self._series.copy().items():
            for outcome, count in dict(series.outcomes).items():
                runs.add_metric([label, outcome], count)
            bounds = [*map(str, BUCKETS), "+Inf"]
            buckets = list(zip(bounds, accumulate(series.buckets.copy()), strict=True))
            durations.add_metric([label], buckets, series.seconds)
        yield runs
        yield durations
        yield CounterMetricFamily(f"{prefix}given_back", "Messages requeued.", self.given_back)
        yield CounterMetricFamily(f"{prefix}rejected", "Malformed messages.", self.rejected)
        for name, (meaning, value) in self._gauges().items():
            yield GaugeMetricFamily(prefix + name, meaning, value)
