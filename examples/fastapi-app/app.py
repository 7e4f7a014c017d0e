"""A FastAPI shop in which an order and its job commit together, or not at all.

Try it, with DISPATCHER_DB set to a postgresql:// URL and DISPATCHER_BROKER to an amqp:// one:

    pip install asyncpg fastapi greenlet uvicorn
    uvicorn app:app &
    dispatcher run &
    dispatcher worker jobs --pool async &
    curl -X POST 'localhost:8000/orders?total=19.99&wait=true'
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from decimal import Decimal

from database import Base, Order, engine, sessions
from fastapi import FastAPI, HTTPException
from jobs import write_receipt

import dispatcher

CARD_LIMIT = 1000


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    async with dispatcher.configure():
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=201)
async def place_order(total: Decimal, wait: bool = False) -> dict[str, str]:
    async with sessions.begin() as session:
        session.add(order := Order(total=total))
        await session.flush()
        run = await write_receipt.using(connection=session).aenqueue(order.id)
        if total > CARD_LIMIT:
            # This rolls back the order, and the run with it.
            raise HTTPException(402, "the card was declined")
    answer = {"order": str(order.id), "run": run.id}
    if wait:
        answer["receipt"] = (await run.aresult(timeout="30s")).text
    return answer
