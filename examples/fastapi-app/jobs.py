"""The shop's jobs. One worker process runs them all on one event loop."""

from collections.abc import AsyncIterator
from uuid import UUID

from database import Order, engine, sessions
from pydantic import BaseModel

from consumers import handler, lifespan


class Receipt(BaseModel):
    order: UUID
    text: str


@lifespan
async def close_database() -> AsyncIterator[None]:
    yield
    await engine.dispose()


@handler(retries=5, backoff="1s")
async def write_receipt(order_id: UUID) -> Receipt:
    async with sessions.begin() as session:
        # The run was committed with its order, so the order is there.
        order = await session.get_one(Order, order_id)
        order.receipt = f"Received {order.total:.2f}, with thanks"
        return Receipt(order=order.id, text=order.receipt)
