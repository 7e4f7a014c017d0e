"""Describes an attempt that did not succeed: in its report, in the log, and to Sentry."""

import logging
import sys
import traceback
from contextlib import ExitStack, suppress
from types import TracebackType

from consumers.handler_call import Unusable
from dispatcher.common.masking import masked_exception, masked_text, text_of
from dispatcher.common.times import format_duration, from_micros, to_micros
from dispatcher.handlers.context import StopReason
from dispatcher.handlers.outcomes import Abort, Retry
from dispatcher.process.logs import run_fields, run_logger
from dispatcher.protocol.fields import MAX_ERROR_LENGTH, MAX_TRACEBACK_LENGTH
from dispatcher.protocol.messages import JobMessage, Report

log = run_logger(__name__)

# An exception's attribute of this name ends the report's traceback. Unlike a note, it reaches no
# log or error tracker.
LAST_LINE = "_dispatcher_last_line"

_CALLERS_OF_HANDLERS = ("consumers.execution", "consumers.handler_call")


class Interrupted(BaseException):
    """Raised in a handler that has not stopped when asked, so that its `finally` blocks run."""


class RunTimedOut(Exception):
    """What the log and error trackers are given for a timeout."""


class RunLost(Exception):
    """What they are given for an attempt that died with its process, or was handed back."""


def record_exception(report: Report, error: BaseException) -> None:
    text = text_of(error)
    report.outcome = "failed"
    if isinstance(error, Retry):
        report.outcome, report.retry_after = "retry", to_micros(error.after)
        report.hold = error.hold
    elif isinstance(error, Unusable):
        report.final = True
    else:
        report.traceback = _traceback_of(error, vars(error).get(LAST_LINE, ""))
        if isinstance(error, Abort):
            report.final, report.unschedule = True, error.unschedule
        if not (text and isinstance(error, Abort)):
            text = f"{type(error).__name__}: {text}".removesuffix(": ")
    report.error = masked_text(text, MAX_ERROR_LENGTH) or None


def record_stop(report: Report, message: JobMessage, reason: StopReason) -> None:
    """Make the report that of an attempt which we stopped, however it then ended."""
    report.retry_after = None
    if reason == "handed_back":
        report.outcome, report.handed_back = "crashed", True
        report.error = "handed back, because its worker was stopping"
        return
    report.outcome = reason
    if reason == "timed_out":
        limit = from_micros(message.timeout or 0) - from_micros(0)
        report.error = f"timed out after {format_duration(limit)}"


def _users_frames(error: BaseException) -> TracebackType | None:
    start = frames = error.__traceback__
    while frames is not None:
        if frames.tb_frame.f_globals.get("__name__") in _CALLERS_OF_HANDLERS:
            start = frames.tb_next
        frames = frames.tb_next
    return start


def _traceback_of(error: BaseException, last_line: str = "") -> str:
    """Format a traceback, starting at the first frame of the user's code."""
    start = _users_frames(error)
    try:
        lines = traceback.format_exception(type(error), error, start)
    except BaseException:
        lines = traceback.format_tb(start)
    return masked_text("".join([*lines, last_line]).rstrip(), MAX_TRACEBACK_LENGTH)


def log_failure(
    message: JobMessage, report: Report, error: BaseException | None, is_stopping: bool = False
) -> None:
    """Log a failure: as an error if it ends the run, or else as a warning."""
    if report.outcome not in ("failed", "timed_out", "crashed"):
        return
    run = run_fields(message)
    if not _is_final(message, report, is_stopping):
        text = f"failed: {report.traceback or report.error}"
        log.warning("%s", text if report.outcome == "failed" else report.error, extra=run)
        return
    if report.outcome != "failed" or error is None:
        frames = None if error is None else _users_frames(error)
        kind = RunTimedOut if report.outcome == "timed_out" else RunLost
        error = kind(report.error).with_traceback(frames)
    error = masked_exception(error)
    # Sentry 3 makes no event of a log line by default. Where it does, it drops the repeat.
    if sentry := sys.modules.get("sentry_sdk"):
        with suppress(Exception):
            sentry.capture_exception(error, tags=run)
    log.error("failed for good: %s", report.error, exc_info=error, extra=run)


def _is_final(message: JobMessage, report: Report, is_stopping: bool) -> bool:
    if report.outcome == "crashed":
        # Schedulers count no loss against a run whose worker was stopping.
        counted = 0 if report.handed_back or is_stopping else 1
        return message.losses_left is not None and message.losses_left <= counted
    return report.final or message.retries_left == 0


def _use_masked_traceback(record: logging.LogRecord) -> bool:
    # A formatter prints this text if it is there, so the application's own handlers get it too.
    if record.exc_info and record.exc_info[1] is not None:
        record.exc_text = _traceback_of(record.exc_info[1])
    return True


log.addFilter(_use_masked_traceback)


def enter_error_scope(message: JobMessage) -> ExitStack | None:
    """If Sentry is in use, keep a run's tags and breadcrumbs apart, until the result is closed."""
    if sentry := sys.modules.get("sentry_sdk"):
        # Another thread may be importing it just now, or its version may have no such scopes.
        with suppress(AttributeError):
            if sentry.is_initialized():
                stack = ExitStack()
                stack.enter_context(sentry.isolation_scope()).set_tags(run_fields(message))
                return stack
    return None
