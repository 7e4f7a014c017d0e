"""Calls a handler's `on_commit` hooks inside a test's transaction, which never commits."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger(__name__)


@contextmanager
def committing_as_if_alone(connection: Any) -> Iterator[None]:
    """Call each hook when a worker would: at once, or as the outermost `atomic()` block ends.

    The hooks that the test itself has registered are left alone.
    """
    # Imported here, since only tests come this way.
    from unittest.mock import patch

    depth, earlier = len(connection.savepoint_ids), len(connection.run_on_commit)

    def call_hooks() -> None:
        if len(connection.savepoint_ids) != depth or connection.needs_rollback:
            return
        hooks = connection.run_on_commit[earlier:]
        del connection.run_on_commit[earlier:]
        for _, hook, is_robust in hooks:
            try:
                hook()
            except Exception:
                if not is_robust:
                    raise
                log.exception("a robust on_commit hook failed")

    def then_hooks(name: str) -> Callable[..., None]:
        method = getattr(connection, name)

        def call(*arguments: Any, **options: Any) -> None:
            method(*arguments, **options)
            call_hooks()

        return call

    with (
        patch.object(connection, "on_commit", then_hooks("on_commit")),
        patch.object(connection, "savepoint_commit", then_hooks("savepoint_commit")),
    ):
        try:
            yield
        finally:
            # A block with `savepoint=False`, as round a model's `save`, ends with neither call.
            call_hooks()
