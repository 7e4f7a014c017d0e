"""A user's module whose mistake is raised by a line of the worker's code."""

from consumers.worker import Worker

Worker(None, None, pool="neither")
