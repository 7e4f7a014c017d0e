"""Chooses the scheduler that a handler's `enqueue` goes to."""

import os
import sys
from typing import cast

from dispatcher.broker.interface import Broker
from dispatcher.common.clock import Clock
from dispatcher.common.environment import variable
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.times import Duration
from dispatcher.handlers import framework
from dispatcher.handlers.context import current_run
from dispatcher.scheduler.scheduler import Scheduler, started

# The test kit sets this while it captures the process's enqueues.
capturing: Scheduler | None = None

_configured: Scheduler | None = None
_from_environment: dict[str, Scheduler] = {}


def configure(
    db: str | os.PathLike[str] | None = None,
    broker: str | Broker | None = None,
    *,
    namespace: str | None = None,
    retention: Duration | None = None,
    failed_retention: Duration | None = None,
    concurrency: int | None = None,
    schema: str | None = None,
    create: bool = True,
    clock: Clock | None = None,
) -> Scheduler:
    """Make the `Scheduler` that handlers' `enqueue` goes to, and return it."""
    global _configured
    _configured = Scheduler(
        db,
        broker,
        namespace=namespace,
        retention=retention,
        failed_retention=failed_retention,
        concurrency=concurrency,
        schema=schema,
        create=create,
        clock=clock,
    )
    return _configured


def scheduler_for(chosen: object = None, handler: str = "HANDLER") -> Scheduler:
    """Return the scheduler for a call, given its `scheduler` option."""
    if chosen is not None:
        if not isinstance(chosen, Scheduler):
            raise InvalidInput(f"scheduler is {short_repr(chosen)}; give a Scheduler")
        return chosen
    if scheduler := capturing or _configured:
        return scheduler
    if framework.current:
        return cast(Scheduler, framework.current.scheduler())
    if current_run.get() and len(running := list(started)) == 1:
        return running[0]
    if db := variable("DISPATCHER_DB"):
        # No lock is needed, which a fork could copy while it is held: the loser of a race has
        # opened nothing.
        return _from_environment.get(db) or _from_environment.setdefault(db, Scheduler(db))
    if (django := sys.modules.get("django.conf")) and django.settings.configured:
        raise InvalidInput(
            'no store is set; add "dispatcher.django" to INSTALLED_APPS, and enqueue only after '
            "Django has started"
        )
    if current_run.get():
        raise InvalidInput(
            "this worker has no store to enqueue to; write "
            f"context.enqueue({handler.rpartition('.')[2]}.request(...)), or set DISPATCHER_DB"
        )
    raise InvalidInput(
        "no store is set; call dispatcher.configure(db=...) when the program starts, "
        "or set DISPATCHER_DB"
    )
