"""Encodes users' data, results and state as msgpack, and checks that they read back the same."""

from collections.abc import Coroutine, Iterable, Iterator, MappingView
from datetime import datetime
from typing import Any

import msgpack

from dispatcher.common.errors import InvalidInput, a_type, short_repr

MAX_VALUE_BYTES = 1024 * 1024
MAX_NESTING = 100
EMPTY_MAP = b"\x80"

# No annotation converts these. They are known by name, so that no framework has to be imported.
_NEVER_SENT = {
    "django.Model": ("a model instance", "{} its primary key"),
    "django.QuerySet": ("a QuerySet", '{} list(...) of its values_list("pk", flat=True)'),
    "django.BaseManager": ("a manager", '{} list(...) of its values_list("pk", flat=True)'),
    "django.Promise": ("a lazy string", "{} str(...) of it"),
    "django.FieldFile": ("a stored file", "{} its name"),
    "sqlalchemy.Row": ("a database row", "{} its primary key, or its _asdict()"),
    "sqlalchemy.Query": ("a query", "{} list(...) of its primary keys"),
    "sqlalchemy.ResultInternal": ("a query's result", "{} list(...) of its primary keys"),
}
_ALWAYS_FIT = frozenset({type(None), bool, float})


def pack(value: object) -> bytes:
    """Encode a value that needs no checking."""
    packed: bytes = msgpack.packb(value, datetime=True)
    return packed


def unpack(packed: bytes) -> Any:
    """Decode a value. Workers in other languages may use numbers as map keys."""
    return msgpack.unpackb(packed, timestamp=3, strict_map_key=False)


def pack_checked(
    value: object, field: str, *, fix: str | None = None, number_keys: bool = False
) -> bytes:
    """Encode a user's value, or say which part of it cannot be encoded.

    `fix` replaces the advice for a value of a type that msgpack lacks.
    """
    try:
        _check(value, 0, MAX_VALUE_BYTES, (str, int) if number_keys else (str,))
        packed = pack(value)
    except _Refused as refused:
        path = "".join(f"[{short_repr(key)}]" for key in reversed(refused.keys))
        if isinstance(refused, _NeverSent):
            refused.advice = refused.advice.format("return" if field == "result" else "pass")
        advice = fix if fix and refused.is_type else refused.advice
        raise InvalidInput(f"{field}{path} {refused.problem}; {advice}") from None
    except RecursionError:
        raise InvalidInput(
            f"{field} is nested over {MAX_NESTING} levels deep; flatten it"
        ) from None
    except OverflowError:
        raise _too_large(field) from None
    except UnicodeEncodeError as error:
        raise InvalidInput(
            f"{field} holds text that is not valid Unicode, {short_repr(error.object)}; "
            "send it as bytes"
        ) from None
    if len(packed) > MAX_VALUE_BYTES:
        raise _too_large(field)
    return packed


def refuse_if_never_sent(value: object, field: str) -> None:
    """Refuse a value that is, or directly holds, an object such as an ORM's row."""
    parts = value.items() if isinstance(value, dict) else ()
    for key, part in enumerate(value) if isinstance(value, list | tuple) else parts:
        if _never_sent(part):
            pack_checked(part, f"{field}[{short_repr(key)}]")
    if _never_sent(value):
        pack_checked(value, field)


def _never_sent(value: object) -> tuple[str, str] | None:
    """Say what such an object is, and what to give instead. Its repr could run a query."""
    # A lazy object, such as Django's `request.user`, gives the class that it stands for.
    for kind in (*type(value).__mro__, *value.__class__.__mro__):
        if found := _NEVER_SENT.get(f"{kind.__module__.partition('.')[0]}.{kind.__name__}"):
            return found
    if hasattr(type(value), "__mapper__"):
        return "a database row", "{} its primary key"
    if isinstance(value, Coroutine):
        return "a coroutine", "await it, and {} what it gives"
    if isinstance(value, Iterator | MappingView | range) and not hasattr(value, "read"):
        return a_type(value), "{} list(...) of it"
    return None


def readable(text: str, limit: int) -> str:
    """Make text safe to store: escape NULs and lone surrogates, and cut the middle if too long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} [...] {text[-limit // 2 :]}"
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def describe_error(error: BaseException) -> str:
    """Return an error's type and message, as text that is safe to store."""
    return readable(f"{type(error).__name__}: {error}", 1000)


def _too_large(field: str) -> InvalidInput:
    return InvalidInput(f"{field} is over the limit of 1 MiB; store it elsewhere and pass its id")


class _Refused(Exception):
    """`keys` leads to the part at fault. It is filled in on the way out, innermost first."""

    def __init__(self, problem: str, advice: str, is_type: bool = True) -> None:
        self.problem, self.advice, self.is_type = problem, advice, is_type
        self.keys: list[object] = []


class _NeverSent(_Refused):
    """Its advice has a place for a verb."""


def _check(value: Any, depth: int, room: int, key_types: tuple[type, ...]) -> int:
    """Return the room left, so that a huge value is refused without being walked to its end."""
    items: Iterable[tuple[object, Any]]
    if isinstance(value, dict):
        items = value.items()
        for key in value:
            if type(key) is str:
                room -= len(key)
            elif isinstance(key, key_types):
                room -= _scalar_size(key)
            else:
                raise _Refused(f"has the key {short_repr(key)}", "keys must be text")
    elif isinstance(value, (list, tuple)):
        items = enumerate(value)
    else:
        return room - _scalar_size(value)
    if depth >= MAX_NESTING:
        raise RecursionError
    if (room := room - len(value)) < 0:
        raise OverflowError
    for key, item in items:
        # The commonest types are settled here, as a call costs more than their check.
        if (kind := type(item)) is str:
            room -= len(item)
        elif not (kind in _ALWAYS_FIT or (kind is int and -(2**63) <= item < 2**64)):
            try:
                room = _check(item, depth + 1, room, key_types)
            except _Refused as refused:
                refused.keys.append(key)
                raise
    if room < 0:
        raise OverflowError
    return room


def _scalar_size(value: object) -> int:
    if isinstance(value, (str, bytes, bytearray)):
        return len(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**64:
            raise _Refused("is an integer beyond 64 bits", "send it as text", is_type=False)
    elif type(value) is datetime:
        if value.utcoffset() is None:
            raise _Refused(f"is {value.isoformat()}, with no time zone", "add one", is_type=False)
    elif not (value is None or isinstance(value, float)):
        if found := _never_sent(value):
            raise _NeverSent(f"is {found[0]}, which cannot be stored", found[1], is_type=False)
        raise _Refused(
            f"is {a_type(value)}, {short_repr(value)}, which msgpack cannot carry",
            "use text, a number, bytes, an aware datetime, a list or a dict",
        )
    return 0
