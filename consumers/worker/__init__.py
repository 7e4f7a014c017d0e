"""The worker. Four threads share the job, so that a stalled broker never delays a timeout:

- coordinator: owns every delivery and drives the pool. It never waits for the broker.
- intake: owns the consuming link and its subscriptions.
- outbox: publishes reports, and says when they are confirmed.
- pulse: publishes heartbeats.
"""

from consumers.worker.worker import Worker

__all__ = ["Worker"]
