"""Log lines for a terminal or for a log collector. Lines from a handler carry its run and job."""

import json as json_module
import logging
import re
import sys
from datetime import UTC, datetime

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.handlers.context import current_run

LEVELS = ("debug", "info", "warning", "error", "critical")

# Line separators, direction overrides, surrogates, and control characters except tab and newline.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

_settings: tuple[str, bool] | None = None


def terminal_safe(text: str) -> str:
    """Escape what a terminal would act on. Later lines are indented, so none can pass as ours."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n    ")


def run_fields(source: object) -> dict[str, object]:
    """The fields by which a log line names its run, from a job message or a context."""
    return {key: getattr(source, key, None) for key in ("run_id", "job", "attempt")}


class _Formatter(logging.Formatter):
    def __init__(self, json: bool) -> None:
        super().__init__()
        self._json = json

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        at = at.replace("+00:00", "Z")
        # Any record can name its run with extra=run_fields(...).
        source = record if hasattr(record, "run_id") else current_run.get()
        run = run_fields(source)
        if self._json:
            line = {"time": at, "level": record.levelname.lower(), "logger": record.name}
            return json_module.dumps(
                {**line, "message": message, **(run if source else {})}, default=str
            )
        subject = f"[{run['job']} {run['run_id']}] " if source else ""
        return terminal_safe(f"{at} {record.levelname:<7} {subject}{message}")


def configure_logging(level: str | int = "info", json: bool = False) -> None:
    """Send this process's logs to standard error. A second call replaces the first."""
    global _settings
    name = (logging.getLevelName(level) if isinstance(level, int) else level).strip().lower()
    if name not in LEVELS:
        raise InvalidInput(
            f"log level {short_repr(level)} is unknown; use one of {', '.join(LEVELS)}"
        )
    root = logging.getLogger()
    for earlier in root.handlers.copy():
        if isinstance(earlier.formatter, _Formatter):
            root.removeHandler(earlier)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(json))
    root.addHandler(handler)
    root.setLevel(name.upper())
    # pika logs a page for each lost connection, which we report in a line.
    logging.getLogger("pika").setLevel(logging.CRITICAL)
    _settings = (name, json)


def logging_settings() -> tuple[str, bool] | None:
    """The arguments of `configure_logging`, for a child process to repeat."""
    return _settings
