"""Builds Prometheus metrics. The client library is optional, so it is imported only at a scrape."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

OTHER = "(other)"


def _metric(kind: str, name: str, meaning: str, values: Any, *labels: str) -> Any:
    """Build a metric from one number, or from a number for each label value or tuple of them."""
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    make = CounterMetricFamily if kind == "counter" else GaugeMetricFamily
    family = make(f"dispatcher_{name}", meaning, labels=labels)
    for key, value in (dict(values) if isinstance(values, Mapping) else {(): values}).items():
        family.add_metric([key] if isinstance(key, str) else key, value)
    return family


counter = partial(_metric, "counter")
gauge = partial(_metric, "gauge")


class Histogram:
    """Durations by one label. One thread observes, with no lock, and any other may `collect`."""

    def __init__(self, bounds: Sequence[float], most_labels: int) -> None:
        self._bounds = bounds
        self._most_labels = most_labels
        self._buckets: dict[str, list[int]] = defaultdict(lambda: [0] * (len(bounds) + 1))
        self._seconds: dict[str, float] = {}

    def observe(self, label: str, seconds: float) -> str:
        """Count a duration, and return its label, which is `OTHER` once there are too many."""
        if label not in self._seconds and len(self._seconds) >= self._most_labels:
            label = OTHER
        self._buckets[label][bisect_left(self._bounds, seconds)] += 1
        self._seconds[label] = self._seconds.get(label, 0) + seconds
        return label

    def collect(self, name: str, meaning: str, label: str) -> Any:
        from prometheus_client.core import HistogramMetricFamily

        family = HistogramMetricFamily(f"dispatcher_{name}", meaning, labels=[label])
        bounds = [*map(str, self._bounds), "+Inf"]
        for key, seconds in self._seconds.copy().items():
            counts = accumulate(self._buckets[key].copy())
            family.add_metric([key], list(zip(bounds, counts, strict=True)), seconds)
        return family
