"""`--reload`: starts the command again, in the same process, when the user's code changes."""

import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from dispatcher.common.errors import DispatcherError, InvalidInput

log = logging.getLogger(__name__)

# The command has this long to stop in the usual way.
STOP_SECONDS = 5.0


@contextmanager
def reloading(is_wanted: bool, files: Sequence[Path] = ()) -> Iterator[None]:
    """Wrap the part of a command that loads modules and serves until SIGTERM.

    It watches the Python files under the current folder, and `files`.
    """
    if not is_wanted:
        yield
        return
    watcher = _Watcher(files)

    def stop_at_once(number: int, _: object) -> None:
        if watcher.has_changed:
            watcher.start_again()
        os._exit(128 + number)

    # This serves while the command has no handler of its own, and so has no jobs to finish.
    signal.signal(signal.SIGTERM, stop_at_once)
    try:
        watcher.start()
        try:
            yield
        except DispatcherError as error:
            log.error("%s; waiting for a change to the code", error)
            while not watcher.has_changed:
                time.sleep(0.1)
    finally:
        if watcher.has_changed:
            watcher.start_again()
        watcher.close()


class _Watcher(threading.Thread):
    def __init__(self, files: Sequence[Path]) -> None:
        super().__init__(name="reload", daemon=True)
        try:
            import watchfiles
        except ImportError:
            raise InvalidInput(
                "--reload needs watchfiles; install Dispatcher with its `reload` extra"
            ) from None
        self.has_changed = False
        self._folder, self._environment = os.getcwd(), dict(os.environ)
        self._closed = threading.Event()
        named = {str(file.absolute()) for file in files}
        is_code = watchfiles.PythonFilter()

        def matters(change: Any, path: str) -> bool:
            # The filter would ignore a project that is itself inside a folder such as .tox.
            inside = os.path.relpath(path, self._folder)
            return path in named or ("site-packages" not in inside and is_code(change, inside))

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
        self._changes = watchfiles.watch(
            *{self._folder, *(os.path.dirname(path) for path in named)},
            watch_filter=matters,
            stop_event=self._closed,
            rust_timeout=100,
            yield_on_timeout=True,
            ignore_permission_denied=True,
        )
        # Watching begins with the first step, which must come before any module is read.
        try:
            next(self._changes)
        except OSError as error:
            raise InvalidInput(f"--reload cannot watch {self._folder}: {error}") from None

    def run(self) -> None:
        if changes := next(filter(None, self._changes), None):
            log.info("%s has changed; reloading", os.path.relpath(min(changes)[1], self._folder))
            self.has_changed = True
            signal.raise_signal(signal.SIGTERM)
            time.sleep(STOP_SECONDS)
            self.start_again()

    def start_again(self) -> NoReturn:
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os.chdir(self._folder)
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], self._environment)

    def close(self) -> None:
        self._closed.set()
        self.join(STOP_SECONDS)
