"""A process together with all that it starts, none of which can outlive us."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# The guard process kills the group when its input ends, which happens however we die. A thread
# would not do: native code can keep it from running, and a user's program has no thread of ours.
_GUARD = """\
import posix
posix.read(0, 1)
posix.killpg(0, 9)
"""
_NOT_FOR_THE_GUARD = (1, 2, 15)  # SIGHUP, SIGINT and SIGTERM


class ProcessGroup:
    """Runs a command in a group of its own, which also keeps a terminal's Ctrl-C from it."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        # The guard inherits this mask, so a signal to the group can't end it, even as it starts.
        earlier = signal.pthread_sigmask(signal.SIG_BLOCK, _NOT_FOR_THE_GUARD)
        try:
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _GUARD],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                process_group=0,
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
        try:
            self.process = subprocess.Popen(command, process_group=self._guard.pid, **options)
        except BaseException:
            self._guard.communicate()
            raise

    def send_signal(self, number: int) -> None:
        # The guard leads the group, so until we reap it the group's id cannot be reused.
        if self._guard.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, number)

    def kill(self) -> int:
        """End whatever is left, and return the command's status."""
        if self._guard.returncode is None:
            self.send_signal(signal.SIGKILL)
            self.process.kill()
            self._guard.communicate()
        return self.process.wait()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
