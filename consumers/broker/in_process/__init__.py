"""A broker in this process's memory, for embedded mode and for tests."""

from consumers.broker.in_process.broker import InProcessBroker

__all__ = ["InProcessBroker"]
