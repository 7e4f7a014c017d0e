"""Finds the driver's own connection inside whatever a caller gives as `connection=`.

Classes are known by name, so that no driver is imported for the sake of another.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from sqlalchemy.exc import MissingGreenlet

from dispatcher.common.errors import InvalidInput

# Blocks until an awaitable has run on its event loop, and returns its result.
Wait = Callable[[Awaitable[Any]], Any]

_KINDS = {
    "psycopg.Connection": "psycopg",
    "psycopg.AsyncConnection": "async psycopg",
    "psycopg2.connection": "psycopg2",
    "asyncpg.Connection": "asyncpg",
    "asyncpg.PoolConnectionProxy": "asyncpg",
    "sqlite3.Connection": "sqlite3",
    "aiosqlite.Connection": "aiosqlite",
    "sqlalchemy.Connection": "SQLAlchemy",
    "sqlalchemy.Session": "session",
    "sqlalchemy.scoped_session": "session",
    "sqlalchemy.PoolProxiedConnection": "pooled",
    "sqlalchemy.AsyncConnection": "async SQLAlchemy",
    "sqlalchemy.AsyncSession": "async session",
    "sqlalchemy.async_scoped_session": "async scoped session",
    "django.BaseDatabaseWrapper": "Django",
    "django.ConnectionProxy": "Django",
}


@dataclass(frozen=True, slots=True)
class AsyncDriver:
    """An async driver's connection, and the way for blocking code to wait for its calls."""

    connection: Any
    wait: Wait


def kind_of(connection: object) -> str:
    """Return a value of `_KINDS`, or "" for anything else."""
    if isinstance(connection, AsyncDriver):
        connection = connection.connection
    # A tracing library's proxy gives the class of what it wraps here, and not to `type`.
    return _kind_of_class(connection.__class__)  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _kind_of_class(cls: type) -> str:
    names = (f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in cls.__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), "")


def is_async(connection: object) -> bool:
    return kind_of(connection).startswith(("async", "aio"))


def described(connection: object) -> str:
    cls = (connection.connection if isinstance(connection, AsyncDriver) else connection).__class__
    return f"{cls.__module__.partition('.')[0]}.{cls.__name__}"


def refuse_async(connection: object, call: str | None = None) -> object:
    """Return the connection if the blocking call of this name can use it."""
    if is_async(connection) and not isinstance(connection, AsyncDriver):
        raise _needs_await(connection, call)
    return connection


def _needs_await(connection: object, call: str | None) -> InvalidInput:
    fix = (
        f"`await a{call}(...)`" if call else "this call's async form, such as `await aenqueue(...)`"
    )
    return InvalidInput(f"connection is async ({described(connection)}); use {fix}")


def driver_connection(connection: Any) -> object:
    """Unwrap a connection for a blocking call."""
    match kind_of(refuse_async(connection)):
        case "Django":
            connection.ensure_connection()
            return connection.connection
        case "pooled":
            return driver_connection(connection.driver_connection)
        case "session" | "SQLAlchemy" as kind:
            try:
                return _within_sqlalchemy(
                    connection.connection() if kind == "session" else connection
                )
            except MissingGreenlet:
                raise _needs_await(connection, None) from None
    return connection


def _within_sqlalchemy(connection: Any) -> object:
    if not connection.in_transaction():
        # Otherwise SQLAlchemy, having seen no statement, would ignore the caller's commit.
        connection.begin()
    pooled = connection.connection
    if not is_async(driver := pooled.driver_connection):
        return driver
    # This is `run_sync` or an ORM event, where SQLAlchemy can wait for the loop on our behalf.
    run_async = pooled.dbapi_connection.run_async
    run_async(_nothing)
    if _has_not_begun(driver):
        connection.exec_driver_sql("SELECT 1")
    return AsyncDriver(driver, lambda awaitable: run_async(lambda _: awaitable))


async def _nothing(_: object) -> None:
    """Running this proves that we can wait, before there is anything to leave unfinished."""


def _has_not_begun(driver: Any) -> bool:
    """SQLAlchemy sends asyncpg's BEGIN only with the first statement that goes through it."""
    return kind_of(driver) == "asyncpg" and not driver.is_in_transaction()


async def async_driver(connection: Any, wait: Wait) -> Callable[[], AsyncDriver]:
    """Unwrap an async connection, waiting for its pool if need be.

    The function that this returns blocks, and is for the thread that makes the call.
    """
    if kind_of(connection) == "async session":
        connection = await connection.connection()
    if kind_of(connection) != "async SQLAlchemy":
        return lambda: AsyncDriver(connection, wait)
    if not connection.in_transaction():
        await connection.begin()
    driver = (await connection.get_raw_connection()).driver_connection

    def begun() -> AsyncDriver:
        if _has_not_begun(driver):
            wait(connection.exec_driver_sql("SELECT 1"))
        return AsyncDriver(driver, wait)

    return begun
