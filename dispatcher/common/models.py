"""The base of validated models. It turns every error into one line, with the value and fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from dispatcher.common.errors import InvalidInput, refuse_unknown, short_repr
from dispatcher.common.times import format_duration, parse_duration


def _duration(value: object, info: ValidationInfo) -> timedelta:
    return parse_duration(value, info.field_name or "duration")


def _word(value: object) -> object:
    return value.strip().lower().replace("-", "_") if isinstance(value, str) else value


def _listed(value: object) -> object:
    return (value,) if isinstance(value, str) else value


Span = Annotated[
    timedelta,
    PlainValidator(_duration, json_schema_input_type=str),
    PlainSerializer(format_duration),
]
Priority = Annotated[int, Field(ge=0, le=255, strict=True)]
Flag = Annotated[bool, Field(strict=True)]

# Lets a `Literal` of policy names be written in any letter case.
AnyCase = BeforeValidator(_word)
# Lets a tuple of text be written as a single item.
OneOrMore = BeforeValidator(_listed)


def without_none(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` before the message of any `InvalidInput` that the block raises."""
    try:
        yield
    except InvalidInput as error:
        raise type(error)(f"{subject}: {error}") from None


class Model(BaseModel):
    """An immutable set of options, which refuses names that it doesn't know."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    # These options are taken out before validation. They are listed for spelling hints.
    other_options: ClassVar[frozenset[str]] = frozenset()

    @model_validator(mode="before")
    @classmethod
    def _known_options_only(cls, fields: Any) -> Any:
        if isinstance(fields, Mapping):
            refuse_unknown(fields, cls.model_fields.keys() | cls.other_options)
        return fields

    @classmethod
    def parse(cls, fields: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            raise InvalidInput(_one_line(error)) from None

    def to_fields(self) -> dict[str, Any]:
        """The plain values that `parse` reads back as an equal model."""
        return self.model_dump(exclude_none=True)


def _one_line(error: ValidationError) -> str:
    first = error.errors()[0]
    field = ".".join(part for part in first["loc"] if isinstance(part, str))
    if isinstance(cause := first.get("ctx", {}).get("error"), InvalidInput):
        named = not field or str(cause).startswith(field.rpartition(".")[2])
        return str(cause) if named else f"{field}: {cause}"
    if first["type"] == "missing":
        return f"{field} is missing; add it"
    if first["type"] in ("model_type", "dict_type"):
        return f"{field} is {short_repr(first['input'])}; it should be a table of options"
    wanted = first["msg"].replace("Input should", "it should").replace("valid tuple", "list")
    return f"{field} is {short_repr(first['input'])}; {wanted}"
