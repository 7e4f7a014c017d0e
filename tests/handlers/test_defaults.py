"""A default makes no call differ, and an unset field does not travel."""

from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

from consumers import Context, handler


class Line(BaseModel):
    sku: str
    note: str | None = None
    tags: list[str] = Field(default_factory=list)


class Order(BaseModel):
    kind: Literal["order"] = "order"
    day: date = Field(default_factory=lambda: date(2030, 1, 1))
    lines: list[Line]


@dataclass
class Options:
    copies: int = 1


class Cat(BaseModel):
    lives: int = 9


class Dog(BaseModel):
    tricks: int = 0


def test_giving_a_default_equals_leaving_it_out(manual_scheduler):
    @handler(unique_for="1h")
    def charge(amount: Decimal, currency: str = "EUR", fee: Decimal = Decimal("1.0")): ...

    @handler
    def parent(context: Context):
        context.enqueue(charge.request(Decimal(5), "EUR"))

    assert charge.enqueue(Decimal(5)).created
    manual_scheduler.assert_enqueued(charge, {"currency": "EUR"})
    manual_scheduler.assert_not_enqueued(charge, {"currency": "USD"})
    assert not charge.enqueue(Decimal(5), "EUR", Decimal("1.0")).created
    assert not manual_scheduler.enqueue(charge, {"amount": "5", "currency": "EUR"}).created
    parent.enqueue().result()
    manual_scheduler.assert_enqueued(charge, times=1)
    assert charge.enqueue(Decimal(5), "USD").created
    assert charge.enqueue(Decimal(5), fee=Decimal("1.00")).created

    manual_scheduler.add_job(charge.name, charge, data={"currency": "GBP"})
    assert charge.enqueue(Decimal(6)).created
    assert charge.enqueue(Decimal(6), "EUR").created


def test_the_same_holds_for_fields(manual_scheduler):
    @handler(unique_for="1h")
    def ship(lines: list[Line], options: Options, pet: Cat | Dog | None = None): ...

    assert ship.enqueue([Line(sku="a")], Options()).created
    assert not ship.enqueue([Line(sku="a", note=None)], Options(1)).created
    # This is what a release with no such field sent.
    assert not manual_scheduler.enqueue(ship, {"lines": [{"sku": "a"}], "options": {}}).created
    assert ship.enqueue([Line(sku="a", note="x")], Options()).created
    assert ship.enqueue([], Options(), Cat()).created
    assert ship.enqueue([], Options(), Dog()).created


def test_only_unset_fields_with_fixed_defaults_stay_behind(manual_scheduler):
    @handler
    def ship(order: Order):
        return [sorted(line.model_fields_set) for line in order.lines]

    order = Order(lines=[Line(sku="a"), Line(sku="b", note=None), Line(sku="c")])
    order.lines[2].tags.append("late")
    lines = [{"sku": "a"}, {"sku": "b", "note": None}, {"sku": "c", "tags": ["late"]}]
    assert ship.request(order).data["order"] == {
        "kind": "order",
        "day": "2030-01-01",
        "lines": lines,
    }
    assert ship.enqueue(order).result() == [["sku"], ["note", "sku"], ["sku", "tags"]]
