"""Log lines for a terminal or for a log collector. Lines from a handler carry its run and job."""

import json as json_module
import logging
import re
import sys
from datetime import UTC, datetime

from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.masking import masked
from dispatcher.handlers.context import current_run

LEVELS = ("debug", "info", "warning", "error", "critical")

# Line separators, direction overrides, surrogates, and control characters except tab and newline.
_UNSAFE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

OUR_PACKAGES = ("consumers", "dispatcher")

# If an application has disabled the loggers of a package, it has disabled one of these.
_SAMPLES = [logging.getLogger(f"{package}.logs") for package in OUR_PACKAGES]

_settings: tuple[str, bool] | None = None
# The root logger's level and handlers, as we last left them.
_arranged: tuple[int, list[logging.Handler]] | None = None


def terminal_safe(text: str) -> str:
    """Escape what a terminal would act on. Later lines are indented, so none can pass as ours."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text).replace("\n", "\n    ")


def run_fields(source: object) -> dict[str, object]:
    """The fields by which a log line names its run, from a job message or a context."""
    return {key: getattr(source, key, None) for key in ("run_id", "job", "attempt")}


def run_logger(name: str) -> logging.Logger:
    """Return a logger whose messages begin with their run, so that any format shows it."""
    logger = logging.getLogger(name)
    logger.addFilter(_name_the_run)
    return logger


def _name_the_run(record: logging.LogRecord) -> bool:
    _add_run_fields(record)
    if hasattr(record, "run_id"):
        subject = _subject(run_fields(record))
        record.msg = f"{subject.replace('%', '%%') if record.args else subject}{record.msg}"
    return True


def _subject(run: dict[str, object]) -> str:
    return f"[{run['job']} {run['run_id']}] "


class _Formatter(logging.Formatter):
    def __init__(self, json: bool) -> None:
        super().__init__()
        self._json = json

    def format(self, record: logging.LogRecord) -> str:
        message = super().format(record)
        if record.exc_info:
            message = masked(message)
        at = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        at = at.replace("+00:00", "Z")
        # Any record can name its run with extra=run_fields(...).
        source = record if hasattr(record, "run_id") else current_run.get()
        run = run_fields(source)
        subject = _subject(run) if source else ""
        message = message.removeprefix(subject)
        if self._json:
            line = {"time": at, "level": record.levelname.lower(), "logger": record.name}
            return json_module.dumps(
                {**line, "message": message, **(run if source else {})}, default=str
            )
        return terminal_safe(f"{at} {record.levelname:<7} {subject}{message}")


def configure_logging(level: str | int = "info", json: bool = False) -> None:
    """Send this process's logs to standard error. A second call replaces the first."""
    global _settings, _arranged
    name = (logging.getLevelName(level) if isinstance(level, int) else level).strip().lower()
    if name not in LEVELS:
        raise InvalidInput(
            f"log level {short_repr(level)} is unknown; use one of {', '.join(LEVELS)}"
        )
    logging.getLogger().setLevel(name.upper())
    _settings, _arranged = (name, json), None
    repair_logging()


def repair_logging() -> None:
    """Get our lines back after an application has configured logging in its own way."""
    global _arranged
    root = logging.getLogger()
    is_enabled = not any(logger.disabled for logger in _SAMPLES)
    if is_enabled and _arranged == (root.level, root.handlers):
        return
    # `dictConfig` and `fileConfig` disable every logger that exists, unless they are told not to.
    for name, logger in root.manager.loggerDict.copy().items():
        if isinstance(logger, logging.Logger) and _is_ours(name):
            logger.disabled = False
    if _settings is not None:
        _arrange(root, *_settings)
    _arranged = (root.level, root.handlers.copy())


def _arrange(root: logging.Logger, level: str, json: bool) -> None:
    """The application's own console handler keeps its lines, unless every line must be JSON."""
    ours = logging.StreamHandler(sys.stderr)
    ours.setFormatter(_Formatter(json))
    for other in root.handlers.copy():
        is_console = getattr(other, "stream", None) in (sys.stdout, sys.stderr)
        if isinstance(other.formatter, _Formatter) or (is_console and json):
            root.removeHandler(other)
            continue
        other.addFilter(_add_run_fields)
        if is_console:
            other.addFilter(_is_applications_record)
            ours.addFilter(_is_our_record)
    root.addHandler(ours)
    if logging.getLevelName(root.level) != level.upper():
        for package in OUR_PACKAGES:
            logger = logging.getLogger(package)
            logger.setLevel(logger.level or level.upper())
    # pika logs a page for each lost connection, which we report in a line.
    logging.getLogger("pika").setLevel(logging.CRITICAL)


def _is_ours(logger: str) -> bool:
    return logger.partition(".")[0] in OUR_PACKAGES


def _is_our_record(record: logging.LogRecord) -> bool:
    return _is_ours(record.name)


def _is_applications_record(record: logging.LogRecord) -> bool:
    return not _is_ours(record.name)


def _add_run_fields(record: logging.LogRecord) -> bool:
    if (context := current_run.get()) is not None and not hasattr(record, "run_id"):
        vars(record).update(run_fields(context) | vars(record))
    return True


def logging_settings() -> tuple[str, bool] | None:
    """The arguments of `configure_logging`, for a child process to repeat."""
    return _settings
