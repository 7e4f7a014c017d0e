"""A broker in this process's memory, for embedded mode and for tests."""

from dispatcher.broker.in_process.broker import InProcessBroker

__all__ = ["InProcessBroker"]
