"""What a typed `enqueue` with a model costs the caller, beside a plain one with the same data."""

import time
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID, uuid4

from pydantic import BaseModel

import dispatcher
from benchmarks import fillings
from benchmarks.trial import apart
from consumers import handler

ROUNDS = 20


class Line(BaseModel):
    item: UUID
    quantity: int
    price: Decimal


class Order(BaseModel):
    id: UUID
    customer: str
    placed: datetime
    lines: list[Line]


@handler(name="receipt")
def receipt(order: Order):
    pass


def costs(trial, store, count):
    """The caller's processor time for one call of each kind, in microseconds."""
    return apart(_time_calls, trial.database(store, fillings.jobs).url, count)


def _time_calls(url, count):
    lines = [Line(item=uuid4(), quantity=1, price=Decimal("19.90")) for _ in range(3)]
    order = Order(id=uuid4(), customer="Ada", placed=datetime.now(UTC), lines=lines)
    data, each_round = receipt.request(order).data, max(1, count // ROUNDS)
    with dispatcher.configure(url) as scheduler:
        receipt.enqueue(order)
        calls = {
            "typed": lambda: receipt.enqueue(order),
            "plain": lambda: scheduler.enqueue("receipt", data),
        }
        spent = dict.fromkeys(calls, 0.0)
        # They take turns, so that a change in the machine's load affects both alike.
        for _ in range(ROUNDS):
            for name, call in calls.items():
                began = time.process_time()
                for _ in range(each_round):
                    call()
                spent[name] += time.process_time() - began
    return {name: seconds * 1e6 / (ROUNDS * each_round) for name, seconds in spent.items()}
