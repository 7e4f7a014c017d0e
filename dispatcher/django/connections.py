"""Tidies Django's database connections round every run, as Django does round every request.

Importing this module turns that on.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from asgiref.sync import SyncToAsync
from django.db import DatabaseError, connections

from consumers.event_loop import running_loop
from dispatcher.django.commit_hooks import committing_as_if_alone
from dispatcher.handlers.context import Context
from dispatcher.handlers.hooks import around_run, on_process_start

_is_tidying_queued = threading.Event()


@on_process_start
def check_connections_before_use() -> None:
    """A request that meets a dead connection is tried again by its user, but a run may not be."""
    for alias, options in connections.settings.items():
        if not options["CONN_HEALTH_CHECKS"]:
            options["CONN_HEALTH_CHECKS"] = True
            # What start-up code has opened was set up without checks.
            if not (connection := connections[alias]).in_atomic_block:
                connection.close()
                getattr(connection, "close_pool", bool)()


@around_run
def tidy_connections(context: Context) -> Iterator[None]:
    with ExitStack() as stack:
        # The async ORM works in a thread of its own, which has its own connections.
        _queue_tidying()
        stack.callback(_queue_tidying)
        if not is_on_event_loop():
            # Only a test runs a handler inside a transaction.
            kept = [each for each in connections.all(initialized_only=True) if each.in_atomic_block]
            _tidy(kept)
            stack.callback(_tidy, kept)
            for connection in kept:
                stack.enter_context(_keeping_usable(connection))
                stack.enter_context(committing_as_if_alone(connection))
        yield


def is_on_event_loop() -> bool:
    return running_loop() is not None


def _tidy(kept: list[Any]) -> None:
    for connection in connections.all(initialized_only=True):
        if connection in kept:
            continue
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()
        if connection.in_atomic_block:
            # A run that never left its atomic block has made this object useless.
            del connections[connection.alias]


def _queue_tidying() -> None:
    """That thread works in order, so this comes before the run's queries without being awaited."""

    def tidy() -> None:
        _is_tidying_queued.clear()
        _tidy([])

    if not _is_tidying_queued.is_set():
        _is_tidying_queued.set()
        # The thread takes no more work once the interpreter has begun to exit.
        with suppress(RuntimeError):
            SyncToAsync.single_thread_executor.submit(tidy)


@contextmanager
def _keeping_usable(connection: Any) -> Iterator[None]:
    """Undo a run whose failed query would otherwise break the rest of the test's transaction."""
    savepoint = connection.savepoint()
    try:
        yield
    finally:
        try:
            connection.savepoint_commit(savepoint)
        except DatabaseError:
            connection.set_rollback(False)
            connection.savepoint_rollback(savepoint)
