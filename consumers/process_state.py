"""The settings of a whole process that a job may change, and the next job should not inherit."""

import os
import signal
import socket
import sys
from contextlib import suppress

from dispatcher.process.logs import repair_logging

# This is the dict behind `os.environ`, which takes a hundred times as long to compare.
_environment: dict[bytes, bytes] = sys.modules[os.name].environ


class ProcessState:
    """The state as it is now. Call `restore` only while no job is running."""

    def __init__(self) -> None:
        self._folder = os.getcwd()
        self._variables = dict(os.environ)
        self._environment = _environment.copy() if os.name == "posix" else None
        self._umask = os.umask(0o077)
        os.umask(self._umask)
        self._socket_timeout = socket.getdefaulttimeout()
        self._streams = sys.stdout, sys.stderr
        self._cancels_alarm = os.name == "posix" and not any(signal.getitimer(signal.ITIMER_REAL))

    def restore(self) -> None:
        # A deploy may have removed the folder.
        with suppress(OSError):
            os.chdir(self._folder)
        if _environment != self._environment:
            for name in os.environ.keys() - self._variables.keys():
                del os.environ[name]
            os.environ.update(self._variables)
        os.umask(self._umask)
        socket.setdefaulttimeout(self._socket_timeout)
        sys.stdout, sys.stderr = self._streams
        if self._cancels_alarm:
            signal.alarm(0)
        repair_logging()
