"""The shop's one table, in the same PostgreSQL database as Dispatcher's store."""

import os
from decimal import Decimal
from uuid import UUID, uuid4

from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

URL = make_url(os.environ["DISPATCHER_DB"]).set(drivername="postgresql+asyncpg")

# The ping replaces connections that a restart of the database has closed.
engine = create_async_engine(URL, pool_pre_ping=True)
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[UUID] = mapped_column(primary_key=True, default=uuid4)
    total: Mapped[Decimal]
    receipt: Mapped[str | None]
