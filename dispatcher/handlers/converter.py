"""Converts one argument or result between its annotated type and what msgpack carries."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from dispatcher.common.data import DataPath
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.values import pack_checked, refuse_if_never_sent, unpack
from dispatcher.handlers.annotations import Shape, name_of

if TYPE_CHECKING:
    from dispatcher.handlers.pydantic_adapter import Adapter

_ANNOTATE = "annotate it with its type, so that it is converted, or use a plain value"


class Converter:
    """Each method takes `field`, which is what its errors call the value.

    `unresolved` is why the annotation could not be evaluated, if so. `hint` is then `Any`.
    """

    def __init__(self, hint: Any, unresolved: str | None = None) -> None:
        self.hint = hint
        shape = Shape(hint)
        self.is_plain, self._fits = shape.is_plain, shape.fits
        self._fix = _ANNOTATE
        if unresolved:
            self._fix = (
                f"the annotation cannot be read ({unresolved}), so import its type at the top "
                "of the module, outside `if TYPE_CHECKING`"
            )

    def to_plain(self, value: object, field: str, *, exact: bool) -> Any:
        """Return a plain copy of an argument.

        Unless `exact`, it may be given as it travels: text for a UUID, or a dict for a model.
        """
        adapter = self._adapter_for(value)
        if adapter is None:
            plain = unpack(pack_checked(value, field, fix=self._fix))
            if self._fits and not self._fits(plain):
                raise InvalidInput(
                    f"{field} is {short_repr(value)}, but is annotated {name_of(self.hint)}; "
                    "change the value or the annotation"
                )
            return plain
        if not exact:
            try:
                packed = pack_checked(value, field)
            except InvalidInput:
                # It may be plain in part, such as a dict of UUIDs for a model.
                try:
                    value = adapter.load(value, field)
                except InvalidInput:
                    refuse_if_never_sent(value, field)
                    raise
            else:
                adapter.load(unpack(packed), field)
                return unpack(packed)
        return adapter.dump(value, field, without_unset=True)

    def default_paths(self, plain: object) -> list[DataPath]:
        """Return the paths of the fields that could be left out of `plain` to no effect."""
        adapter = self._adapter_for(plain)
        return adapter.default_paths(plain) if adapter else []

    def pack_result(self, value: object) -> bytes:
        """Encode a result. One that is not as annotated is still kept if msgpack can carry it."""
        if adapter := self._adapter_for(value):
            try:
                value = adapter.dump(value, "result")
            except InvalidInput as error:
                with suppress(InvalidInput):
                    return pack_checked(value, "result", number_keys=True)
                raise error from None
        return pack_checked(value, "result", fix=self._fix, number_keys=True)

    def from_plain(self, plain: object, field: str, *, whole: bool = True) -> Any:
        """Return the value as annotated. With `whole`, a field that would be dropped is refused."""
        adapter = self._adapter_for(plain)
        return adapter.load(plain, field, whole=whole) if adapter else plain

    def from_foreign(self, plain: object, field: str) -> Any:
        """Convert even for a plain annotation, since no caller has checked this value."""
        adapter = None if self._fits and self._fits(plain) else self._adapter
        return adapter.load(plain, field, whole=False) if adapter else plain

    def _adapter_for(self, value: object) -> "Adapter | None":
        return None if self.is_plain or (self._fits and self._fits(value)) else self._adapter

    @cached_property
    def _adapter(self) -> "Adapter | None":
        # Imported here, so that a worker whose handlers are all plain never loads pydantic.
        from dispatcher.handlers.pydantic_adapter import Adapter

        try:
            return Adapter(self.hint)
        except Exception as error:
            # Values then pass as they are, as they do with no annotation.
            reason = str(error).partition("\n")[0].partition(". ")[0]
            self._fix = (
                f"pass its id, or use a dataclass or a Pydantic model (Pydantic says: {reason})"
            )
            return None
