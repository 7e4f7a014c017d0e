"""A scheduler's Prometheus metrics."""

from dispatcher.metrics.collectors import scheduler_registry

__all__ = ["scheduler_registry"]
