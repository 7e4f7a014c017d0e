"""`dispatcher.run_program`: run one of the programs that the worker's options name."""

import os
import re
import selectors
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, Any

from consumers.pools.process_group import ProcessGroup, describe_exit
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.handlers.context import Context
from dispatcher.handlers.outcomes import Abort

TAIL_BYTES = 16 * 1024
ERROR_TAIL_LENGTH = 1_000
CHECK_SECONDS = 0.05

# Many variables make a program load other code, such as PATH, LD_PRELOAD and BASH_ENV. No list of
# them would be complete, so a job may set only names that are known to be harmless.
_SETTABLE = re.compile(r"JOB_[A-Za-z0-9_]+|TZ|LANG|LC_ALL")
_LOCALE_OR_ZONE = re.compile(r"(?!.*\.\.)\w[\w.@/+-]*", re.ASCII)


class ProgramFailed(Exception):
    """The program ended with a status other than zero."""


class ProgramRunner:
    """`allowed` holds names or paths, which are looked up once, on the worker's own PATH."""

    def __init__(self, allowed: Sequence[str], grace: float) -> None:
        if os.name != "posix":
            raise InvalidInput("--allow-program needs Linux or macOS")
        self._grace = grace
        self._paths: dict[str, str] = {}
        self._names = ", ".join(allowed)
        for name in allowed:
            found = shutil.which(os.path.expanduser(name))
            if found is None:
                raise InvalidInput(
                    f"--allow-program {short_repr(name)} is not an executable file or on PATH; "
                    "give one program, with no arguments"
                )
            path = os.path.abspath(found)
            self._paths.setdefault(os.path.basename(path), path)
            self._paths[name] = self._paths[path] = path

    def run_program(
        self,
        context: Context,
        args: list[str | int | float],
        env: dict[str, str | int | float] | None = None,
        cwd: str | None = None,
        stdin: str | bytes | None = None,
    ) -> dict[str, Any]:
        command = self._command(args)
        if not isinstance(stdin, str | bytes | None):
            raise Abort(f"stdin is {short_repr(stdin)}; give text")
        if cwd is not None and not os.path.isdir(_text(cwd, "cwd")):
            raise NotADirectoryError(f"cwd {short_repr(cwd)} is not a folder on this worker")
        with tempfile.TemporaryFile() as source:
            source.write(stdin.encode() if isinstance(stdin, str) else stdin or b"")
            source.seek(0)
            group = ProcessGroup(
                command,
                env=_environment(env, context),
                cwd=None if cwd is None else str(cwd),
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        assert group.process.stdout is not None
        with group.process.stdout as pipe:
            try:
                tail = self._follow(group, pipe, context)
            finally:
                status = group.kill()
        output = tail.decode(errors="replace").replace("\0", "\ufffd")
        if status:
            ending = f"{args[0]} {describe_exit(status)}: {output[-ERROR_TAIL_LENGTH:].strip()}"
            raise ProgramFailed(ending.removesuffix(": "))
        return {"exit_status": status, "output": output}

    def _command(self, args: object) -> list[str]:
        if not isinstance(args, list) or not args:
            raise Abort(f'args is {short_repr(args)}; give a list, such as ["pg_dump", "shop"]')
        program, *rest = (_text(each, "an argument") for each in args)
        if program not in self._paths:
            raise Abort(
                f"program {short_repr(program)} is not allowed; this worker allows {self._names}; "
                "add it with --allow-program"
            )
        return [self._paths[program], *rest]

    def _follow(self, group: ProcessGroup, pipe: IO[bytes], context: Context) -> bytes:
        """Keep the end of the output until the program exits, or has ignored a request to."""
        tail = b""
        kill_at = None
        os.set_blocking(pipe.fileno(), False)
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while kill_at is None or time.monotonic() < kill_at:
                has_exited = group.process.poll() is not None
                if not selector.get_map():
                    with suppress(subprocess.TimeoutExpired):
                        group.process.wait(CHECK_SECONDS)
                elif selector.select(0 if has_exited else CHECK_SECONDS):
                    # No pipe holds this much, so one read after the exit gets all that is left.
                    chunk = os.read(pipe.fileno(), 1024 * 1024)
                    tail = (tail + chunk)[-TAIL_BYTES:]
                    if not chunk:
                        selector.unregister(pipe)
                if has_exited:
                    break
                if kill_at is None and context.cancelled:
                    group.send_signal(signal.SIGTERM)
                    kill_at = time.monotonic() + self._grace
        return tail


def _text(value: object, what: str) -> str:
    if type(value) not in (str, int, float) or "\0" in str(value):
        raise Abort(f"{what} is {short_repr(value)}; give text with no NUL, or a number")
    return str(value)


def _environment(extra: object, context: Context) -> dict[str, str]:
    if not isinstance(extra, dict | None):
        raise Abort(f"env is {short_repr(extra)}; give a table of names and values")
    # The worker's own settings hold passwords.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("DISPATCHER_")
    }
    for name, value in (extra or {}).items():
        if not (isinstance(name, str) and _SETTABLE.fullmatch(name)):
            raise Abort(
                f"env may not set {short_repr(name)}; a job can set TZ, LANG, LC_ALL and names "
                "that start with JOB_, and any other belongs in the worker's own environment"
            )
        environment[name] = _text(value, f"env {name}")
        if not name.startswith("JOB_") and not _LOCALE_OR_ZONE.fullmatch(environment[name]):
            raise Abort(
                f"env {name} is {short_repr(value)}; give the name of a locale or time zone"
            )
    return environment | {
        "DISPATCHER_RUN_ID": context.run_id,
        "DISPATCHER_JOB": context.job,
        "DISPATCHER_ATTEMPT": str(context.attempt),
        "DISPATCHER_SCHEDULED_FOR": context.scheduled_for.isoformat(),
    }
