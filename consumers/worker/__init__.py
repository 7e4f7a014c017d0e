"""The worker. Four threads share the job, so that a stalled broker never delays a timeout:

- coordinator: owns every delivery and drives the pool. It never waits for the broker.
- subscriptions: owns the link that consumes job messages and commands.
- reports: publishes reports, and tells the coordinator when they are confirmed.
- heartbeats: publishes heartbeats.
"""

from consumers.worker.worker import Worker

__all__ = ["Worker"]
