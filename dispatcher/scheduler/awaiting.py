"""Makes a blocking call awaitable.

The call runs on a thread. If it is given an async connection, that thread hands each statement
back to the caller's event loop.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError as Interrupted
from concurrent.futures import Future
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar
from weakref import WeakValueDictionary

from dispatcher.common.errors import InvalidInput
from dispatcher.store.database.callers_connection import (
    async_driver,
    described,
    is_async,
    kind_of,
)
from dispatcher.store.threads import Threads

if TYPE_CHECKING:
    from dispatcher.scheduler.client import Client

P = ParamSpec("P")
T = TypeVar("T")

# A cancelled call's statement is interrupted once it has waited this long, as for a locked row.
STUCK_SECONDS = 2.0

# A call in a caller's transaction never waits for a thread, since the calls that have the threads
# may be waiting for that transaction's locks. The callers' connections limit how many there are.
unlimited = Threads()
_turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()


def turn_at(shared: object) -> asyncio.Lock:
    """Return the lock by which calls that share this object, such as a connection, take turns."""
    return _turns.setdefault(id(shared), asyncio.Lock())


def awaitable(method: Callable[P, T], writes: bool = True) -> Callable[P, Coroutine[Any, Any, T]]:
    """Return the awaitable form of a method of `Scheduler`, which honours any override of it."""
    name = method.__name__

    async def call(*arguments: Any, **options: Any) -> Any:
        return await awaited(arguments[0], name, arguments[1:], options, writes)

    call.__name__ = call.__qualname__ = f"a{name}"
    call.__doc__ = f"Like `{name}`, without blocking the event loop."
    vars(call)["__wrapped__"] = method
    return call


async def awaited(
    client: "Client",
    name: str,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
    writes: bool = True,
) -> Any:
    """Await the client's blocking method of this name."""
    method = getattr(client, name)
    connection: Any = options.get("connection")

    def call_with(connection: object) -> Any:
        return method(*arguments, **options | {"connection": connection})

    if not kind_of(connection):
        # Either there is no connection, or it is for the store to refuse.
        return await client.store.in_thread(lambda: method(*arguments, **options), writes)
    if kind_of(connection) == "Django":
        from asgiref.sync import sync_to_async
        from django.db import connections

        # Each thread has a connection of this name. The transaction is on the one that the ORM's
        # own async calls use.
        alias = connection.alias
        return await sync_to_async(lambda: call_with(connections[alias]))()
    if not is_async(connection):
        raise InvalidInput(
            f"connection is not async ({described(connection)}); "
            f"use `{name}(...)` with it, or give an async connection or session"
        )
    if kind_of(connection) == "async scoped session":
        connection = connection()
    async with turn_at(connection):
        statements = _Statements()
        driver = await async_driver(connection, statements.wait)
        return await to_the_end(lambda: call_with(driver()), statements.interrupt_if_stuck)


async def to_the_end(function: Callable[[], T], after_cancel: Callable[[], object] = bool) -> T:
    """Call `function` on a thread. If we are cancelled, let it end before passing that on.

    Until it does, `after_cancel` is called now and then.
    """
    future = unlimited.call(function)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        while not future.done():
            after_cancel()
            with suppress(asyncio.CancelledError):
                await asyncio.wait([future], timeout=STUCK_SECONDS / 4)
        # Otherwise asyncio would log an error that nobody is left to want.
        future.exception()
        raise


class _Statements:
    """Runs one call's statements on the loop, in tasks that cancelling the caller doesn't reach.

    A driver that is cancelled in a statement aborts the transaction, or drops the connection.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._task: asyncio.Future[Any] | None = None
        self._seen: tuple[object, float] = (None, 0.0)

    def wait(self, statement: Awaitable[T]) -> T:
        outcome: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._begin, statement, outcome)
        return outcome.result()

    def _begin(self, statement: Awaitable[T], outcome: Future[T]) -> None:
        def pass_on(task: asyncio.Future[T]) -> None:
            if task.cancelled():
                outcome.set_exception(Interrupted())
            elif (error := task.exception()) is not None:
                outcome.set_exception(error)
            else:
                outcome.set_result(task.result())

        self._task = asyncio.ensure_future(statement)
        self._task.add_done_callback(pass_on)

    def interrupt_if_stuck(self) -> None:
        task, now = self._task, self._loop.time()
        if self._seen[0] is not task:
            self._seen = task, now
        elif task is not None and now - self._seen[1] >= STUCK_SECONDS:
            task.cancel()
            self._seen = task, now
