"""Every kind of connection that a caller may give, behind one async interface."""

import asyncio
import inspect
import json
import sqlite3
from contextlib import AsyncExitStack, asynccontextmanager, closing

import aiosqlite
import asyncpg
import psycopg
import psycopg2
import psycopg2.extensions
import psycopg2.extras
from psycopg.rows import dict_row
from psycopg.types.json import JsonbBinaryDumper, JsonbDumper
from psycopg.types.string import ByteaBinaryLoader, TextLoader
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.ext.asyncio import (
    AsyncSession,
    async_scoped_session,
    async_sessionmaker,
    create_async_engine,
)
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from dispatcher import Run

BLOCKING = ("psycopg", "psycopg2", "pysqlite")
ASYNC = ("psycopg_async", "asyncpg", "aiosqlite")


async def done(value):
    return await value if inspect.isawaitable(value) and not isinstance(value, Run) else value


class Caller:
    """Calls a scheduler with its connection, in the form that the connection needs."""

    def __init__(self, connection, is_async, execute, commit=None, rollback=None):
        self.connection, self.is_async = connection, is_async
        self._execute = execute
        self._commit, self._rollback = commit or connection.commit, rollback or connection.rollback

    async def call(self, scheduler, name, *arguments, **options):
        method = getattr(scheduler, "a" * self.is_async + name)
        return await done(method(*arguments, connection=self.connection, **options))

    async def execute(self, sql):
        await done(self._execute(sql))

    async def commit(self):
        await done(self._commit())

    async def rollback(self):
        await done(self._rollback())


def _customise_psycopg(connection):
    connection.adapters.register_dumper(list, JsonbBinaryDumper)
    connection.adapters.register_dumper(list, JsonbDumper)
    connection.adapters.register_loader("int8", TextLoader)
    connection.adapters.register_loader("text", type("Raw", (ByteaBinaryLoader,), {"format": 0}))


class _OddRecord(asyncpg.Record):
    def __iter__(self):
        return iter(self.keys())


async def _plain(stack, url, driver, autocommit):
    """The driver's own connection, with rows and adapters as odd as an application can set."""
    if driver in ("pysqlite", "aiosqlite"):
        connect = sqlite3.connect if driver == "pysqlite" else aiosqlite.connect
        made = await done(
            connect(make_url(url).database, isolation_level=None if autocommit else "")
        )
        stack.push_async_callback(lambda: done(made.close()))
        made.row_factory, made.text_factory = lambda _, row: dict(enumerate(row)), bytes
        return Caller(made, driver in ASYNC, made.execute)
    if driver == "psycopg2":
        made = psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor)
        stack.enter_context(closing(made)).autocommit = autocommit
        psycopg2.extensions.register_type(psycopg2.extensions.BYTES, made)
        return Caller(made, False, lambda sql: made.cursor().execute(sql))
    if driver == "asyncpg":
        pool = await stack.enter_async_context(
            asyncpg.create_pool(url, min_size=1, max_size=1, record_class=_OddRecord)
        )
        made = await stack.enter_async_context(pool.acquire())
        await made.set_type_codec(
            "jsonb", schema="pg_catalog", encoder=json.dumps, decoder=json.loads
        )
        if not autocommit:
            await made.execute("BEGIN")
            stack.push_async_callback(made.execute, "ROLLBACK")
        ends = (lambda end=end: made.execute(f"{end}; BEGIN") for end in ("COMMIT", "ROLLBACK"))
        return Caller(made, True, made.execute, *ends)
    kind, cursor = {
        "psycopg": (psycopg.Connection, psycopg.ClientCursor),
        "psycopg_async": (psycopg.AsyncConnection, psycopg.AsyncRawCursor),
    }[driver]
    made = await done(
        kind.connect(url, autocommit=autocommit, row_factory=dict_row, cursor_factory=cursor)
    )
    stack.push_async_callback(lambda: done(made.close()))
    _customise_psycopg(made)
    return Caller(made, driver in ASYNC, made.execute)


def url_with(url, driver):
    return url.replace("://", f"+{driver}://", 1)


@asynccontextmanager
async def caller_for(url, driver, wrapper="plain", autocommit=False):
    """`wrapper` is "plain", or SQLAlchemy's "connection", "session" or "scoped" session."""
    async with AsyncExitStack() as stack:
        if wrapper == "plain":
            yield await _plain(stack, url, driver, autocommit)
            return
        options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
        is_async = driver in ASYNC
        engine = (create_async_engine if is_async else create_engine)(
            url_with(url, driver), **options
        )
        stack.push_async_callback(lambda: done(engine.dispose()))
        if wrapper == "connection":
            made = await done(engine.connect())
        elif wrapper == "session":
            made = (AsyncSession if is_async else Session)(engine)
        elif is_async:
            made = async_scoped_session(async_sessionmaker(engine), asyncio.current_task)
        else:
            made = scoped_session(sessionmaker(engine))
        stack.push_async_callback(lambda: done(made.close()))
        yield Caller(made, is_async, lambda sql: made.execute(text(sql)))


def in_loop(test):
    """Run an async test on an event loop of its own."""

    def run(*arguments, **options):
        asyncio.run(test(*arguments, **options))

    run.__signature__, run.__name__ = inspect.signature(test), test.__name__
    return run
