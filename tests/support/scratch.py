"""A temporary folder, with the ports and processes of the server that lives in it."""

import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import janitor
from tests.support.waiting import wait_until

# Below the range that outgoing connections draw from, so none takes a stopped server's port.
PORTS = range(20_000, 32_000)


class Scratch:
    """Everything here is removed by `close`, or when this process ends in any way."""

    def __init__(self, name):
        self.folder = Path(tempfile.mkdtemp(prefix=f"dispatcher-{name}-"))
        self._processes = []
        self._reservations = []
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", "-S", janitor.__file__, self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )

    def reserve_port(self):
        """Pick a free TCP port. Holding its UDP twin keeps other test processes from picking it."""
        for port in random.SystemRandom().sample(PORTS, 200):
            twin = socket.socket(type=socket.SOCK_DGRAM)
            try:
                twin.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                twin.close()
            else:
                self._reservations.append(twin)
                return port
        raise RuntimeError(f"found no free loopback port in {PORTS}")

    def spawn(self, command, **options):
        with open(self.folder / "output.log", "ab") as output:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **options,
            )
        self._processes.append(process)
        self._tell_janitor()
        return process

    def output(self):
        return (self.folder / "output.log").read_text(errors="replace")

    def wait_for(self, process, is_ready, what):
        """Wait until a server answers. If it exits or never does, fail with what it printed."""
        try:
            wait_until(lambda: process.poll() is not None or is_ready(), 120, what)
        except TimeoutError as error:
            raise TimeoutError(f"{error}:\n{self.output()[-4000:]}") from None
        if process.poll() is not None:
            raise RuntimeError(f"{what} exited at start:\n{self.output()[-4000:]}")

    def stop(self, process, number):
        """Ask with a signal, and kill if that is not enough."""
        if process.poll() is None:
            janitor.send(janitor.family(process.pid), signal.SIGCONT)
            process.send_signal(number)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            self.kill(process)
        self._tell_janitor()

    def kill(self, process):
        if process.poll() is None:
            janitor.kill_family(process.pid)
            process.wait()
        self._tell_janitor()

    def close(self):
        if self._janitor.stdin.closed:
            return
        for process in reversed(self._processes):
            self.kill(process)
        self._janitor.stdin.close()
        # A forked child may hold the pipe open, so don't count on the janitor to see its end.
        self._janitor.kill()
        self._janitor.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
        for reservation in self._reservations:
            reservation.close()

    def _tell_janitor(self):
        running = [process.pid for process in self._processes if process.poll() is None]
        print(*running, file=self._janitor.stdin, flush=True)


class PrivateServer:
    """A context manager that starts on entry and leaves nothing on exit."""

    _process = None

    @property
    def folder(self):
        return self._scratch.folder

    @property
    def is_running(self):
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self):
        return self._process.pid

    def kill(self):
        """SIGKILL all of the server's processes. `start` brings it back, port and data the same."""
        if self._process:
            self._scratch.kill(self._process)

    def freeze(self):
        """SIGSTOP the server: its connections stay open and go silent."""
        janitor.send(janitor.family(self.pid), signal.SIGSTOP)

    def thaw(self):
        janitor.send(janitor.family(self.pid), signal.SIGCONT)

    def close(self):
        self._scratch.close()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_):
        self.close()
