"""Reads serialized Java objects as inert fields. No class is loaded, and no code is run."""

import io
import struct
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from javaobj.v2.beans import BlockData, JavaArray, JavaEnum, JavaInstance, JavaString
from javaobj.v2.core import JavaStreamParser

from dispatcher.common.errors import short_repr
from dispatcher.common.times import from_micros
from dispatcher.definitions.read_file import MEBIBYTE
from dispatcher.importers.draft import NotCarried, Remarks
from dispatcher.importers.quartz.properties import parse_properties

MAX_BLOB_BYTES = 4 * MEBIBYTE

_MAGIC = b"\xac\xed"
_DEEPEST = 50
_NUMBERS = {f"java.lang.{name}" for name in ("Byte", "Short", "Integer", "Long", "Float", "Double")}
_MAPS = {f"java.util.{name}" for name in ("HashMap", "TreeMap", "Hashtable")}
_LISTS = {f"java.util.{name}" for name in ("ArrayList", "LinkedList", "HashSet", "TreeSet")}
# Each of these wraps an array or another collection, in the field that is named.
_WRAPPERS = {
    "java.util.Arrays$ArrayList": "a",
    "java.util.Vector": "elementData",
    "java.util.Collections$UnmodifiableCollection": "c",
    "java.util.Collections$UnmodifiableMap": "m",
    "org.quartz.utils.DirtyFlagMap": "map",
}
# The errors that a damaged stream can cause in the code that walks its fields.
DAMAGED = (AttributeError, LookupError, TypeError, ValueError, ArithmeticError, struct.error)


def load_object(blob: bytes) -> Any:
    if len(blob) > MAX_BLOB_BYTES:
        raise NotCarried(f"It is stored in over {MAX_BLOB_BYTES // MEBIBYTE} MiB.")
    try:
        # Unlike `javaobj.loads`, the bare parser unpacks no gzip and converts nothing.
        return JavaStreamParser(io.BytesIO(blob), []).run()[0]
    except Exception:  # The parser has no error class of its own.
        raise NotCarried(
            "It holds a Java object that is damaged, or that only its own class can read."
        ) from None


def class_name(value: Any) -> str:
    return str(getattr(getattr(value, "classdesc", None), "name", None) or "Java object")


def members(collection: Any) -> list[Any]:
    """The objects that a collection wrote after its fields. For a map, keys and values in turn."""
    name, written = next((cd.name, each) for cd, each in collection.annotations.items() if each)
    objects = [each for each in written if not isinstance(each, BlockData)]
    return objects[1:] if name == "java.util.TreeSet" else objects  # First is its comparator.


def instant_in(java_date: Any) -> datetime:
    [milliseconds] = struct.unpack(">q", _block(java_date))
    return from_micros(milliseconds * 1000)


def read_data_map(blob: bytes, remarks: Remarks) -> dict[str, Any]:
    """A job's or trigger's data, stored as properties or serialized, without what isn't plain."""
    if blob.startswith(b"{"):
        raise NotCarried("Its data is JSON, which only a custom job store writes.")
    if not blob.startswith(_MAGIC):
        return parse_properties(blob.decode("latin-1"))
    data, reader = {}, _PlainValues(len(blob))
    try:
        stored = load_object(blob)
        pairs = members(
            stored.map if "org.quartz.utils.DirtyFlagMap" in _classes(stored) else stored
        )
        for key, value in zip(map(reader.read, pairs[::2]), pairs[1::2], strict=True):
            try:
                data[str(key)] = reader.read(value)
            except NotCarried as what:
                remarks.parts_left_out.append(f"The data's {short_repr(key)}, which holds {what}.")
    except (*DAMAGED, StopIteration):
        raise NotCarried("Its data is not a map that Quartz wrote.") from None
    return data


class _PlainValues:
    def __init__(self, size: int) -> None:
        # Objects can refer to each other, so a small stream could otherwise expand without end.
        self._room = max(2 * size, MEBIBYTE)

    def read(self, value: Any, depth: int = 0) -> Any:
        self._room -= len(value.value) + 1 if isinstance(value, JavaString) else 1
        if depth > _DEEPEST or self._room < 0:
            raise NotCarried("too many values, or itself")
        if isinstance(value, JavaString):
            return value.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        if isinstance(value, JavaEnum):
            return self.read(value.value)
        if isinstance(value, JavaArray):
            items = [self.read(item, depth + 1) for item in value]
            return bytes(item & 255 for item in items) if class_name(value) == "[B" else items
        if isinstance(value, int | float | str | None):
            return value
        if isinstance(value, JavaInstance):
            return self._instance(value, depth + 1)
        raise NotCarried("a Java class")

    def _instance(self, value: Any, depth: int) -> Any:
        name, classes = class_name(value), _classes(value)
        # A subclass of the user's may mean something else by the same fields.
        if not name.startswith(("java.", "org.quartz.")):
            raise NotCarried(f"a {name}")
        if name in _NUMBERS or name in ("java.lang.Boolean", "java.lang.Character"):
            return value.value
        # List.of, Set.of and Map.of all write this class, whose tag says which.
        is_immutable = name == "java.util.CollSer"
        if classes & _MAPS or (is_immutable and value.tag & 255 == 3):
            items = [self.read(each, depth) for each in members(value)]
            return dict(zip(map(str, items[::2]), items[1::2], strict=True))
        if classes & _LISTS or is_immutable:
            return [self.read(each, depth) for each in members(value)]
        if wrappers := classes & _WRAPPERS.keys():
            inner = getattr(value, _WRAPPERS[wrappers.pop()])
            if name == "java.util.Vector":
                return [self.read(each, depth) for each in inner[: value.elementCount]]
            return self.read(inner, depth)
        try:
            return _simple_value(name, value)
        except DAMAGED:
            raise NotCarried(f"a {name} that is out of range") from None


def _simple_value(name: str, value: Any) -> Any:
    if name == "java.util.Date":
        return instant_in(value)
    if name == "java.util.UUID":
        return str(UUID(bytes=struct.pack(">qq", value.mostSigBits, value.leastSigBits)))
    if name == "java.math.BigInteger":
        return str(_big_integer(value))
    if name == "java.math.BigDecimal":
        return str(Decimal(f"{_big_integer(value.intVal)}E{-value.scale}"))
    if name == "java.time.Ser":
        # Every class of java.time is written as this one, with a first byte that says which.
        kind, content = _block(value)[0], _block(value)[1:]
        if kind == 2:
            seconds, nanoseconds = struct.unpack(">qi", content)
            return from_micros(seconds * 1_000_000 + nanoseconds // 1000)
        if kind == 3:
            return date(*struct.unpack(">ibb", content)).isoformat()
        raise NotCarried("a java.time value other than an Instant or a LocalDate")
    raise NotCarried(f"a {name}")


def _big_integer(value: Any) -> int:
    return int(value.signum) * int.from_bytes(bytes(each & 255 for each in value.magnitude))


def _block(value: Any) -> bytes:
    return bytes(next(iter(value.annotations.values()))[0].data)


def _classes(value: Any) -> set[str]:
    return {*(cd.name for cd in value.field_data), *(cd.name for cd in value.annotations)}
