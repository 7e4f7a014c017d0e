"""Converts the values of one annotation with pydantic, and checks that nothing is lost."""

from collections import abc, deque
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Any, Literal, NotRequired, Required, Union, get_args, get_origin
from uuid import UUID

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python
from typing_extensions import TypedDict, is_typeddict

from dispatcher.common.data import DataPath, fingerprint, without_paths
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import describe_error, pack, refuse_if_never_sent
from dispatcher.handlers.annotations import UNIONS, bare, fields_of, has_optional_field, name_of
from dispatcher.handlers.defaults import default_paths
from dispatcher.handlers.losses import OtherRelease, difference, dropped_field, path_text

# Pydantic's Python mode keeps bytes and datetimes, which msgpack carries. Its JSON mode serves
# the types that only it can write. Names serve a model that writes other aliases than it reads.
_WAYS: list[tuple[Literal["python", "json"], bool]] = [
    ("python", True),
    ("python", False),
    ("json", True),
    ("json", False),
]
# These errors are about a field or a choice that another release may have.
_OF_ANOTHER_RELEASE = {
    "enum",
    "extra_forbidden",
    "literal_error",
    "missing",
    "missing_argument",
    "unexpected_keyword_argument",
    "union_tag_invalid",
}
_AS_THEY_ARE = frozenset({type(None), bool, float, str, bytes})


class Adapter:
    """Making one raises if pydantic has no way to convert the annotation."""

    def __init__(self, hint: Any) -> None:
        self._name = name_of(hint)
        adapter: TypeAdapter[Any] = TypeAdapter(_for_pydantic(hint, ()))
        adapter.rebuild()
        self._has_defaults = has_optional_field(hint)
        self._validate, self._dump = adapter.validator.validate_python, adapter.serializer.to_python

    def dump(self, value: object, field: str, *, without_unset: bool = False) -> Any:
        """Return the plain form of a value, once it has been seen to come back equal.

        `without_unset` leaves out unset fields, so that a release that lacks them takes the value.
        """
        refusals = []
        for mode, by_alias in _WAYS:
            try:
                plain = _plain(
                    self._dump(value, mode=mode, by_alias=by_alias, round_trip=True, warnings=False)
                )
                if without_unset and self._has_defaults:
                    paths = list(default_paths(value, plain, only_unset=True))
                    if paths and self._gives(shorter := without_paths(pack(plain), paths), value):
                        return shorter
                if lost := difference(value, self.load(plain, field)):
                    raise InvalidInput(f"{field}{lost}")
                return plain
            except InvalidInput as error:
                refusals.append(str(error))
            except Exception as error:
                refusals.append(
                    f"{field} is {short_repr(value)}, which cannot be sent as {self._name} "
                    f"({describe_error(error).splitlines()[0]}); change the value or the annotation"
                )
        refuse_if_never_sent(value, field)
        raise InvalidInput(refusals[0])

    def default_paths(self, plain: object) -> list[DataPath]:
        if not self._has_defaults:
            return []
        value = self.load(plain, "", whole=False)
        paths = list(default_paths(value, plain, only_unset=False))
        return paths if paths and self._gives(without_paths(pack(plain), paths), value) else []

    def _gives(self, plain: object, value: object) -> bool:
        """With fewer fields, a record may be read as another member of a union, or be refused."""
        with suppress(Exception):
            return difference(value, self.load(plain, "", whole=False)) is None
        return False

    def load(self, plain: object, field: str, *, whole: bool = True) -> Any:
        """Return the annotated form. With `whole`, a field that would be dropped is refused."""
        try:
            # Even a strict model has to take text for a UUID, since that is how one travels.
            value = self._validate(plain, strict=False, by_name=True)
        except ValidationError as error:
            raise self._refusal(error, field) from None
        if whole and (dropped := dropped_field(plain, value)):
            raise OtherRelease(f"{field}{dropped}")
        return value

    def _refusal(self, error: ValidationError, field: str) -> InvalidInput:
        problems = error.errors(include_url=False)
        foreign = [each for each in problems if each["type"] in _OF_ANOTHER_RELEASE]
        first = (foreign or problems)[0]
        # A missing field's input is the whole record, which may hold secrets.
        is_missing = first["type"].startswith("missing")
        found = "is missing" if is_missing else f"is {short_repr(first['input'])}"
        reason = " ".join(first["msg"].split())[:300]
        return (OtherRelease if foreign else InvalidInput)(
            f"{field}{path_text(first['loc'])} {found}, which does not fit {self._name}: {reason}"
        )


def _plain(value: Any) -> Any:
    """Finish what pydantic's dump began. Equal sets give equal lists."""
    if (kind := type(value)) is UUID or kind is Decimal:
        return str(value)
    if kind is int:
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, dict):
        plain = {}
        for key, item in value.items():
            name = key if type(key) is str else _plain_key(key)
            plain[name] = item if type(item) in _AS_THEY_ARE else _plain(item)
        return plain
    if isinstance(value, (list, tuple, deque)):
        return list(map(_plain, value))
    if kind in _AS_THEY_ARE or (kind is datetime and value.utcoffset() is not None):
        return value
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, set | frozenset):
        items = [_plain(item) for item in value]
        try:
            return sorted(items)
        except TypeError:
            return sorted(items, key=lambda item: fingerprint(pack(item)))
    if isinstance(value, datetime) and value.utcoffset() is not None:
        # msgpack refuses a subclass, such as pendulum's.
        return datetime.combine((utc := value.astimezone(UTC)).date(), utc.timetz())
    return bytes(value) if kind is bytearray else to_jsonable_python(value)


def _plain_key(key: object) -> str:
    [text] = to_jsonable_python({key: None})
    return str(text)


def _for_pydantic(hint: Any, within: tuple[object, ...]) -> Any:
    """Replace the annotations that pydantic refuses, or reads lazily, with their equivalents."""
    if (stripped := bare(hint)) in within:
        return hint
    origin, args, within = get_origin(stripped), get_args(stripped), (*within, stripped)
    if is_typeddict(stripped) and type(stripped).__module__ == "typing":
        # Before Python 3.12, pydantic takes only the TypedDict of typing_extensions.
        required: Any = Required
        optional: Any = NotRequired
        fields = {
            name: (required if is_required else optional)[_for_pydantic(each, within)]
            for name, (each, is_required) in fields_of(stripped).items()
        }
        return TypedDict(stripped.__name__, fields)  # type: ignore[operator]
    if origin in (None, Literal):
        return stripped
    count = 1 if origin is Annotated else len(args)
    parts = (*(_for_pydantic(each, within) for each in args[:count]), *args[count:])
    if origin in (abc.Iterable, abc.Collection):
        origin = abc.Sequence
    elif parts == args:
        return stripped
    generic: Any = Union if origin in UNIONS else origin
    return generic[parts]
