"""The types of messages' fields. Each is annotated with the rule that checks a received value."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, NewType

from dispatcher.common.errors import short_repr
from dispatcher.common.masking import masked_text
from dispatcher.common.times import LONGEST_DURATION, to_micros
from dispatcher.common.values import MAX_NESTING, MAX_VALUE_BYTES, unpack
from dispatcher.protocol.scanning import MAP_HEADS, NIL, UNREADABLE, MalformedMessage, split_list

MAX_ENTRIES = 100_000
MAX_FOLLOW_UPS = 1_000
MAX_FOLLOW_UP_MEMBERS = 10_000
MAX_PROGRESS_ENTRIES = 2_000
MAX_PROGRESS_TEXT = 200
MAX_AMOUNT = 2**63
MAX_PATHS = 1_000
MAX_ERROR_LENGTH = 2_000
MAX_TRACEBACK_LENGTH = 20_000
MAX_TRACE_BYTES = MAX_META_BYTES = 16 * 1024

# One msgpack value, still encoded. On the wire it stands inline, not as nested bytes.
Packed = NewType("Packed", bytes)


class Rule(NamedTuple):
    """`read` takes a value and its field's name, and returns what to keep or raises."""

    read: Callable[[Any, str], Any]
    # The value is read and written as encoded bytes.
    is_packed: bool = False


def unexpected(value: object, name: str, expected: str) -> MalformedMessage:
    return MalformedMessage(f"{name} is {short_repr(value)}; expected {expected}")


def identifier(value: object, name: str, limit: int = 128) -> str:
    """Check text that is compared or routed on, and so must be refused instead of repaired."""
    if type(value) is str and 0 < len(value) <= limit and "\0" not in value:
        return value
    raise unexpected(value, name, f"1 to {limit} characters, no NUL")


def prose(limit: int) -> Rule:
    """Text for people, which is masked, shortened and escaped instead of refused."""

    def read(value: object, name: str) -> str:
        if type(value) is not str:
            raise unexpected(value, name, "text")
        return masked_text(value, limit)

    return Rule(read)


def integer(start: int, stop: int) -> Rule:
    def read(value: object, name: str) -> int:
        if type(value) is int and start <= value < stop:
            return value
        # JavaScript encoders write large whole numbers as floats.
        if type(value) is float and start <= value < stop:
            return int(value)
        raise unexpected(value, name, f"a number from {start} to {stop - 1}")

    return Rule(read)


def one_of(*choices: object) -> Rule:
    kind = type(choices[0])

    def read(value: object, name: str) -> object:
        if type(value) is kind and value in choices:
            return value
        raise unexpected(value, name, f"one of {', '.join(map(str, choices)).lower()}")

    return Rule(read)


def list_of(read_item: Callable[[Any, str], Any], limit: int) -> Rule:
    def read(value: object, name: str) -> list[Any]:
        if type(value) is not list or len(value) > limit:
            raise unexpected(value, name, f"a list of up to {limit}")
        return [read_item(item, name) for item in value]

    return Rule(read)


def entries(limit: int) -> Rule:
    """A list of maps. It is read as the bytes of each entry, so that each can fail alone."""
    return Rule(lambda value, name: split_list(value, name, limit), is_packed=True)


def packed(limit: int = MAX_VALUE_BYTES, *, is_map: bool = True, is_stored: bool = False) -> Rule:
    """A user's value. One that is stored is test-decoded now, so that its readers cannot fail."""

    def read(value: bytes, name: str) -> bytes | None:
        if is_map and value[0] not in MAP_HEADS:
            if value == NIL:
                return None
            raise MalformedMessage(f"{name} is not a map")
        if len(value) > limit:
            size = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit} bytes"
            raise MalformedMessage(f"{name} is {len(value)} bytes, over the limit of {size}")
        if is_stored:
            _check_decodable(value, name)
        return value

    return Rule(read, is_packed=True)


def _check_decodable(value: bytes, name: str) -> None:
    try:
        level = [unpack(value)]
    except UNREADABLE as error:
        raise MalformedMessage(f"{name} cannot be decoded ({short_repr(error)})") from None
    # Each level takes at least one byte, so a short value cannot be too deep.
    if len(value) <= MAX_NESTING:
        return
    for _ in range(MAX_NESTING + 1):
        nested = [each for each in level if type(each) is list or type(each) is dict]
        if not nested:
            return
        level = [
            item for each in nested for item in (each.values() if type(each) is dict else each)
        ]
    raise MalformedMessage(f"{name} is nested over {MAX_NESTING} levels deep")


def read_amount(value: Any, name: str) -> float:
    if type(value) in (int, float) and 0 <= value < MAX_AMOUNT:
        return value  # type: ignore[no-any-return]
    raise unexpected(value, name, "a number, 0 or more")


def _name(value: object, name: str) -> str:
    return identifier(value, name, 512)


def _path(value: object, name: str) -> list[str | int]:
    if type(value) is list and value and all(type(key) in (str, int) for key in value):
        return value
    raise unexpected(value, name, "a list of keys and positions")


read_count = integer(0, 2**31).read

Id = Annotated[str, Rule(identifier)]
Name = Annotated[str, Rule(_name)]
Names = Annotated[list[str], list_of(_name, 10_000)]
Paths = Annotated[Iterable[list[str | int]], list_of(_path, MAX_PATHS)]
Flag = Annotated[bool, one_of(True, False)]
Count = Annotated[int, Rule(read_count)]
Priority = Annotated[int, integer(-(2**31), 2**31)]
# Microseconds since the Unix epoch, in the years 2 to 9998 so that any time zone can show it.
Instant = Annotated[int, integer(-62_104_060_800_000_000, 253_370_764_800_000_000)]
# Microseconds.
Duration = Annotated[int, integer(0, to_micros(LONGEST_DURATION) + 1)]
StoredMap = Annotated[Packed, packed(is_stored=True)]
# W3C trace context, as a map of text.
Trace = Annotated[Packed, packed(MAX_TRACE_BYTES)]
Meta = Annotated[Packed, packed(MAX_META_BYTES, is_stored=True)]
