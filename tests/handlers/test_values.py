"""Arguments and results arrive as they are annotated, or the call says that they would not."""

import math
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import IPv4Address
from pathlib import Path
from typing import (
    Annotated,
    Any,
    Generic,
    Literal,
    NamedTuple,
    NewType,
    NotRequired,
    TypedDict,
    TypeVar,
    Unpack,
)
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    HttpUrl,
    PrivateAttr,
    RootModel,
    SecretStr,
    computed_field,
    model_validator,
)
from typing_extensions import TypeAliasType

from consumers import Context, handler
from dispatcher import InvalidInput, NoResult
from dispatcher.common.values import pack, pack_checked, unpack
from dispatcher.protocol.messages import JobMessage
from dispatcher.testing.inline_execution import execute

ID = UUID("0b0e7a2c-51d4-4f0e-9c3b-7d1f6a5e8b42")
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
T = TypeVar("T")
OrderId = NewType("OrderId", UUID)
Ids = TypeAliasType("Ids", list[UUID])


class Size(Enum):
    SMALL = "s"
    LARGE = "l"


@dataclass(frozen=True)
class Line:
    item: UUID
    price: Decimal = Decimal(1)


@dataclass(eq=False)
class Reading:
    value: float
    parts: list["Reading"] = field(default_factory=list)


class Order(BaseModel):
    id: UUID
    lines: list[Line] = []
    note: Any = None

    @computed_field
    def count(self) -> int:
        return len(self.lines)


class GiftOrder(Order):
    wrapping: str


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")
    id: UUID
    sizes: set[Size]
    scan: bytes
    placed: datetime


class Aliased(BaseModel):
    both: int = Field(alias="bothWays")
    read: int = Field(validation_alias="readOnly")
    written: int = Field(serialization_alias="writtenOnly")


class Page(BaseModel, Generic[T]):
    items: list[T]


class Login(BaseModel):
    password: SecretStr


class Hidden(BaseModel):
    left_out: int = Field(0, exclude=True)
    _private: int = PrivateAttr(0)


class Shipment(TypedDict):
    order: UUID
    day: NotRequired[date]


class Address(TypedDict):
    city: str
    floor: "NotRequired[int]"


class Point(NamedTuple):
    x: Decimal
    y: int


class Connection: ...


def taking(annotation):
    """Return a handler that takes and returns one value, and the list of the values it got."""
    got = []

    def echo(value):
        got.append(value)
        return value

    echo.__annotations__ = {"value": annotation, "return": annotation}
    return handler(echo), got


def run(function, data):
    message = JobMessage(
        run_id="1",
        attempt=1,
        job="j",
        handler=function.name,
        scheduled_for=0,
        lease=0,
        data=pack(data),
    )
    return execute(message, "delivery")


@pytest.mark.parametrize(
    ("annotation", "value", "plain"),
    [
        (UUID, ID, str(ID)),
        ("UUID | None", ID, str(ID)),
        (list["UUID"], [ID], [str(ID)]),
        (OrderId, ID, str(ID)),
        (Ids, [ID], [str(ID)]),
        (Annotated[UUID, "a note"], ID, str(ID)),
        (Decimal, Decimal("19.90"), "19.90"),
        (date, date(2030, 1, 2), "2030-01-02"),
        (time, time(9, 30), "09:30:00"),
        (timedelta, timedelta(hours=2), "PT2H"),
        (datetime, NOON, NOON),
        (datetime, datetime(2030, 1, 1, 12), "2030-01-01T12:00:00"),
        (Size, Size.LARGE, "l"),
        (Path, Path("a"), "a"),
        (IPv4Address, IPv4Address("127.0.0.1"), "127.0.0.1"),
        (HttpUrl, HttpUrl("https://example.com/a"), "https://example.com/a"),
        (set[int], {30, 1, 200}, [1, 30, 200]),
        (frozenset[Line], frozenset({Line(ID)}), [{"item": str(ID), "price": "1"}]),
        (tuple[int, bytes], (1, b"\xff"), [1, b"\xff"]),
        (tuple[int], (2**70,), [str(2**70)]),
        (Iterable[UUID], [ID], [str(ID)]),
        (dict[int, str], {200: "ok"}, {"200": "ok"}),
        (dict[Size, date], {Size.SMALL: date(2030, 1, 2)}, {"s": "2030-01-02"}),
        (int | Decimal, Decimal("1.5"), "1.5"),
        (Point, Point(Decimal("0.1"), 2), ["0.1", 2]),
        (list[Shipment], [{"order": ID}], [{"order": str(ID)}]),
        (Order, Order(id=ID), {"id": str(ID)}),
        (Page[UUID], Page[UUID](items=[ID]), {"items": [str(ID)]}),
        (RootModel[dict[str, UUID]], RootModel[dict[str, UUID]]({"a": ID}), {"a": str(ID)}),
        (
            Strict,
            Strict(id=ID, sizes={Size.SMALL, Size.LARGE}, scan=b"\xff", placed=NOON),
            {"id": str(ID), "sizes": ["l", "s"], "scan": b"\xff", "placed": NOON},
        ),
        (
            Aliased,
            Aliased(bothWays=1, readOnly=2, written=3),
            {"both": 1, "read": 2, "written": 3},
        ),
        (Address, {"city": "Oslo"}, {"city": "Oslo"}),
        (Connection | str, "main", "main"),
        ("NotImported", [1], [1]),
    ],
)
def test_a_value_travels_plain_and_arrives_as_annotated(annotation, value, plain):
    echo, got = taking(annotation)
    assert echo.request(value).data == echo.request(value=value).data == {"value": plain}
    assert echo.to_plain({"value": plain}) == {"value": plain}

    report = run(echo, {"value": plain})

    for arrived in (got[0], echo.read_result(unpack(report.result))):
        assert (arrived, type(arrived)) == (value, type(value))


def test_values_that_equal_nothing_still_travel():
    echo, got = taking(Reading)
    run(echo, echo.request(Reading(1, [Reading(math.nan)])).data)
    assert math.isnan(got[0].parts[0].value)

    repeated = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))
    echo, got = taking(tuple[datetime])
    run(echo, echo.request((repeated,)).data)
    assert got[0][0].isoformat() == "2030-10-27T01:30:00+00:00"


def test_equal_sets_give_equal_data():
    echo, _ = taking(set[int | Size])
    # These numbers collide in a small set, so its order follows the order of adding.
    assert echo.request({0, 64, Size.SMALL}).data == echo.request({Size.SMALL, 64, 0}).data


def test_a_request_keeps_what_it_was_given():
    echo, _ = taking(list[int])
    batch = [1]
    request = echo.request(batch)
    batch.clear()
    assert request.data == {"value": [1]}


def with_private():
    hidden = Hidden()
    hidden._private = 1
    return hidden


def endless():
    reading = Reading(1)
    reading.parts.append(reading)
    return reading


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (int, "5", "is '5', but is annotated int"),
        (str, None, "is None, but is annotated str"),
        (list[str], "abc", r"annotated list\[str\]"),
        (Sequence[int], [1, "2"], "annotated"),
        (Literal["a", "b"], "c", "annotated Literal"),
        (Address, {"floor": 1}, "annotated Address"),
        (Any, ID, "is a UUID.*annotate it with its type"),
        (dict, {1: 2}, "has the key 1; annotate it"),
        (Any, datetime(2030, 1, 1), "no time zone"),
        ("NotImported", ID, "NotImported.*outside `if TYPE_CHECKING`"),
        (Connection, Connection(), "is a Connection.*pass its id"),
        (UUID, "seven", "is 'seven', which does not fit UUID"),
        (str | UUID, ID, "would arrive as a str"),
        (Annotated[int, Field(gt=0)], 0, "greater than 0"),
        (SecretStr, SecretStr("hunter2"), "is a SecretStr.*look it up in the handler"),
        (Login, Login(password="hunter2"), r"\['password'\] is a SecretStr"),
        (Order, GiftOrder(id=ID, wrapping="red"), "annotate it as GiftOrder"),
        (Order, Order(id=ID, note=ID), r"\['note'\] is a UUID.*would arrive as a str"),
        (Order, Order(id=ID, note=Connection()), "cannot be sent as Order"),
        (Hidden, Hidden(left_out=1), r"\['left_out'\] is 1, but would arrive as 0"),
        (Hidden, with_private(), r"\['_private'\] is 1"),
        (Reading, endless(), "Reading"),
    ],
)
def test_a_value_that_would_not_come_back_equal_is_refused(annotation, value, words):
    echo, _ = taking(annotation)
    for call in (echo.request, lambda value: echo.to_plain({"value": value})):
        with pytest.raises(InvalidInput, match=f"echo's argument 'value'.*{words}") as refused:
            call(value)
        assert "\n" not in str(refused.value) and "hunter2" not in str(refused.value)


@pytest.mark.parametrize(
    ("annotation", "given", "arrives"),
    [
        (UUID, str(ID), ID),
        (Decimal, 19.99, Decimal("19.99")),
        (datetime, "2030-01-01T13:00:00+01:00", NOON),
        (Order, {"id": ID, "count": 0}, Order(id=ID)),
        (Annotated[int, AfterValidator(lambda number: number * 2)], 2, 4),
    ],
)
def test_only_data_by_name_may_be_given_as_it_travels(annotation, given, arrives):
    echo, got = taking(annotation)
    run(echo, echo.to_plain({"value": given}))
    assert got == [arrives]
    with pytest.raises(InvalidInput, match="would arrive as"):
        echo.request(given)


def test_defaults_and_other_keywords():
    @handler
    def tag(first: UUID = None, size: Size = Size.SMALL, **days: date):  # noqa: RUF013
        return repr((first, size, days))

    @handler
    def ship(**shipment: Unpack[Shipment]):
        return repr(shipment)

    data = tag.request(None, due=date(2030, 1, 2)).data
    assert data == {"first": None, "due": "2030-01-02"}
    assert unpack(run(tag, data).result) == tag(due=date(2030, 1, 2))
    assert unpack(run(ship, ship.request(order=ID).data).result) == ship(order=ID)


def test_text_annotations_may_name_local_types():
    @dataclass
    class Local:
        id: UUID

    @handler
    def keep(context: "Context", value: "Local"):
        return [value.id == ID, context.data]

    report = run(keep, keep.request(Local(ID)).data)
    assert unpack(report.result) == [True, {"value": {"id": str(ID)}}]


LINE = {"item": str(ID), "colour": "red"}


@pytest.mark.parametrize(
    ("annotation", "data", "words"),
    [
        (int, {"value": 1, "gift": True}, "data has 'gift'"),
        (UUID, {"value": 1, "gift": True}, "data has 'gift'"),
        (int, {}, "data lacks 'value'"),
        (Order, {"value": {}}, "['id'] is missing"),
        (Order, {"value": {"id": str(ID), "gift": True}}, "Order has no such field"),
        (Order, {"value": {"id": str(ID), "lines": [LINE]}}, "['lines'][0] has 'colour'"),
        (dict[int, Line], {"value": {"1": LINE}}, "['1'] has 'colour'"),
        (set[Line], {"value": [LINE]}, "has 'colour'"),
        (Shipment, {"value": {"order": str(ID), "gift": True}}, "has 'gift'"),
        (Size, {"value": "xl"}, "is 'xl'"),
    ],
)
def test_data_for_another_release_is_handed_back(annotation, data, words):
    echo, got = taking(annotation)
    report = run(echo, data)
    assert (report.type, report.signature, got) == ("unhandled", echo.signature, [])
    assert words in report.error


def test_data_that_is_wrong_fails_for_good():
    echo, got = taking(UUID)
    report = run(echo, {"value": "seven"})
    assert (report.outcome, report.final, got) == ("failed", True, [])
    assert "argument 'value' is 'seven'" in report.error


def test_a_model_may_say_what_becomes_of_other_fields():
    class Ignoring(BaseModel, extra="ignore"):
        new: int = 0

    class Renaming(BaseModel):
        new: int

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return {"new": data.get("new") or data["old"]}

    for model, new in [(Ignoring, 0), (Renaming, 5)]:
        echo, got = taking(model)
        run(echo, {"value": {"old": 5}})
        assert got[0].new == new


def test_the_signature_follows_fields_and_choices():
    def signature(*sizes, **fields):
        inner = type("Inner", (BaseModel,), {"__annotations__": fields})
        return taking(dict[Enum("Size", sizes), list[inner]])[0].signature

    assert signature("s", a=int) == signature("s", a=int)
    variants = [signature("s", a=int), signature("s", a=int, b=int), signature("s", "l", a=int)]
    assert len(set(variants)) == 3


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (Any, Decimal(5), "result is a Decimal.*annotate it"),
        (Any, {1, 2}, "result is a set"),
        (Any, "x" * 2**20, "over the limit of 1 MiB"),
        (Order, GiftOrder(id=ID, wrapping="red"), "annotate it as GiftOrder"),
    ],
    ids=["decimal", "set", "large", "subclass"],
)
def test_a_result_that_cannot_be_stored_fails_nothing(manual_scheduler, annotation, value, words):
    @handler
    def follow(): ...

    @handler
    def work(context: Context) -> annotation:
        context.enqueue(follow.request())
        return value

    made = manual_scheduler.enqueue(work.request())
    with pytest.raises(NoResult, match=words):
        made.result()
    assert made.record().state == "succeeded"
    manual_scheduler.assert_ran(follow)


def test_results_are_kept_whenever_they_can_be(manual_scheduler):
    @handler
    def count():
        return {200: 5}

    @handler
    async def total() -> Decimal:
        return Decimal("19.90")

    @handler
    def mistaken() -> UUID:
        return "seven"

    assert manual_scheduler.enqueue(count.request()).result() == {200: 5}
    assert manual_scheduler.enqueue(total.request()).result() == Decimal("19.90")
    made = manual_scheduler.enqueue(mistaken.request())
    with pytest.raises(NoResult, match="does not fit UUID"):
        made.result()
    assert made.record().result == "seven"


def test_limits_name_the_part_at_fault():
    nested = shared = []
    for _ in range(101):
        nested = [nested]
    for _ in range(60):
        shared = [shared, shared]
    for value, words in [
        ({"a": [1, {"b": 2**64}]}, r"data\['a'\]\[1\]\['b'\] is an integer beyond 64 bits"),
        (nested, "data is nested over 100 levels"),
        (shared, "data is over the limit of 1 MiB"),
    ]:
        with pytest.raises(InvalidInput, match=words):
            pack_checked(value, "data")


WORKER = """
from __future__ import annotations
import sys
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, TypedDict
import consumers.worker
from consumers import Context, handler
from dispatcher.testing.inline_execution import execute
from dispatcher.common.values import pack
from dispatcher.protocol.messages import JobMessage

@handler(retries=2, cron="0 9 * * *", data={"a": None, "b": {"kind": "x"}, "c": datetime.now(UTC)})
def plain(
    context: Context, a: list[int] | None, b: Annotated[Row, "note"], c: datetime, **rest: Any
) -> dict[str, float]:
    context.enqueue(plain.request(a, b, c))
    return {"a": 1.0}

@handler
def rich(box: Box): ...

class Row(TypedDict):
    kind: Literal["x", "y"]

@dataclass
class Box:
    tags: set[Literal["p", "q", "r"] | int]

def run(function, data):
    message = JobMessage(
        run_id="1", attempt=1, job="j", handler=function.name, scheduled_for=0, lease=0,
        data=pack(data)
    )
    loaded = lambda: sorted({"pydantic", "sqlalchemy", "sqlite3"} & sys.modules.keys())
    print(execute(message, "d").outcome, loaded())

print(plain.signature, rich.signature)
run(plain, {"a": [1], "b": {"kind": "x"}, "c": datetime.now(UTC)})
run(rich, {"box": {"tags": ["p"]}})
"""


def test_a_worker_loads_pydantic_only_for_an_annotation_that_needs_it(monkeypatch):
    outputs = set()
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        outputs.add(subprocess.check_output([sys.executable, "-c", WORKER], text=True))
    # The signatures are the same in both processes.
    [output] = outputs
    assert output.splitlines()[1:] == ["succeeded []", "succeeded ['pydantic']"]


def test_an_object_that_no_annotation_converts_gets_its_own_advice():
    from sqlalchemy import create_engine, orm, text

    class Base(orm.DeclarativeBase):
        pass

    class Invoice(Base):
        __tablename__ = "invoices"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    with (engine := create_engine("sqlite://")).connect() as connection:
        row, result = (
            connection.execute(text("SELECT 1")).one(),
            connection.scalars(text("SELECT 1")),
        )
    engine.dispose()
    cases = [(each, Invoice(), "pass its primary key") for each in (int, UUID, Invoice, Any)]
    cases += [
        (list[UUID], [Invoice()], r"\[0\] is a database row.*pass its primary key"),
        (int, row, "pass its primary key"),
        (list[int], result, r"pass list\(...\)"),
        (list[int], {1: 2}.keys(), r"pass list\(...\)"),
        (Any, IPv4Address(1), "is an IPv4Address"),
    ]
    for annotation, value, words in cases:
        echo, _ = taking(annotation)
        with pytest.raises(InvalidInput, match=words):
            echo.request(value)
        with pytest.raises(InvalidInput, match=words):
            echo.to_plain({"value": value})
