"""The `publish` option of a job, and the checks on it when the job is defined."""

import base64
import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from dispatcher.broker.properties import MAX_NAME_BYTES, check_properties
from dispatcher.common.errors import InvalidInput, short_repr
from dispatcher.common.models import Model, without_none
from dispatcher.common.values import pack_checked, unpack
from dispatcher.common.zones import parse_zone
from dispatcher.formats.placeholders import PLACEHOLDER, at_its_longest
from dispatcher.formats.plain_json import check_json

Format = Literal["json", "msgpack", "text", "bytes", "cloudevents", "celery", "dramatiq", "forward"]

HEADER_PREFIX = "dispatcher-"

_DEFAULT_QUEUES = {"celery": "celery", "dramatiq": "default"}
_ONLY_FOR = {
    "task": ("celery", "dramatiq"),
    "args": ("celery", "dramatiq"),
    "body": ("text", "bytes"),
    "type": ("cloudevents",),
    "source": ("cloudevents",),
    "subject": ("cloudevents",),
}
_OUR_PROPERTIES = {
    "message_id": "it is the run's id; remove it",
    "delivery_mode": "messages are always persistent; remove it",
    "headers": "write headers = {...} beside properties",
}
_TRACE_HEADERS = frozenset({"traceparent", "tracestate"})
# A Celery worker acts on each of these, and a malformed one can end its process.
_CELERY_HEADERS = frozenset(
    {"lang", "task", "id", "root_id", "parent_id", "group", "group_index", "retries", "eta"}
    | {"expires", "timelimit", "argsrepr", "kwargsrepr", "origin", "ignore_result", "shadow"}
    | {"compression", "stamps", "stamped_headers", "replaced_task_nesting"}
)


def as_stored(value: object, field: str) -> Any:
    return unpack(pack_checked(value, field))


def _name(value: str, field: str) -> str:
    name = value.strip()
    if not name and field not in ("exchange", "routing_key"):
        raise InvalidInput(f"{field} is empty; give it some text")
    if not name.isprintable():
        raise InvalidInput(f"{field} {short_repr(value)} holds an unprintable character; remove it")
    filled = name
    if field in ("routing_key", "subject"):
        filled = at_its_longest(name)
    if (size := len(filled.encode())) > MAX_NAME_BYTES:
        raise InvalidInput(
            f"{field} {short_repr(value)} comes to {size} bytes; use at most {MAX_NAME_BYTES}"
        )
    return name


def _users_properties(properties: dict[str, Any], _: str) -> dict[str, Any]:
    for name, advice in _OUR_PROPERTIES.items():
        if name in properties:
            raise InvalidInput(f"properties cannot set {name}: {advice}")
    # AMQP carries the expiration as text.
    if type(properties.get("expiration")) is int:
        properties["expiration"] = str(properties["expiration"])
    return without_none(properties)


Text = Annotated[str, _name]


class Publish(Model):
    """Where a job sends its message, and in what form. Only delays use the format `forward`."""

    other_options: ClassVar[frozenset[str]] = frozenset({"body_base64"})

    format: Format = "json"
    exchange: Text = ""
    routing_key: Text = ""
    headers: Annotated[dict[str, Any], as_stored] | None = None
    properties: Annotated[dict[str, Any], as_stored, _users_properties] | None = None
    replies: bool = False
    task: Text | None = None
    args: Annotated[list[Any], as_stored] | None = None
    body: Annotated[Any, as_stored] = None
    type: Text | None = None
    source: Text | None = None
    subject: Text | None = None
    timezone: Annotated[str, lambda name, _: str(parse_zone(name))] | None = None

    @property
    def place(self) -> str:
        """Where its consumer reads from. Any of an exchange's keys may lead to the same queue."""
        return f"exchange {self.exchange}" if self.exchange else self.routing_key

    @property
    def queue(self) -> str | None:
        """The queue that it always goes to, if that can be told from the definition."""
        is_plain = self.format != "forward" and not PLACEHOLDER.search(self.routing_key)
        return self.routing_key if is_plain and not self.exchange else None

    @classmethod
    def _filled_in(cls, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        fields = without_none(fields)
        if queue := _DEFAULT_QUEUES.get(str(fields.get("format")).strip().lower()):
            fields.setdefault("routing_key", queue)
        if "body_base64" in fields:
            if "body" in fields:
                raise InvalidInput("body and body_base64 are both given; remove one")
            fields["body"] = _from_base64(fields.pop("body_base64"))
        return fields

    def _check(self) -> None:
        if self.format == "forward":
            if self.to_fields(defaults=False).keys() - {"format", "exchange"}:
                raise InvalidInput(
                    'format "forward" belongs to delays, and takes only an exchange; '
                    'write [delays."NAME"] with forward_to, or choose another format'
                )
            return
        for option, formats in _ONLY_FOR.items():
            if getattr(self, option) is not None and self.format not in formats:
                raise InvalidInput(
                    f"{option} is for format {' or '.join(map(repr, formats))}, "
                    f"not {self.format!r}; remove it, or change the format"
                )
        if not self.exchange and not self.routing_key:
            raise InvalidInput(
                'no destination is given; add routing_key = "QUEUE", or name an exchange'
            )
        if not isinstance(self.body, str | bytes | None):
            raise InvalidInput(f"body is {short_repr(self.body)}; give it as text")
        if self.format == "text" and isinstance(self.body, bytes):
            raise InvalidInput('body is bytes; give text, or use format = "bytes"')
        if self.source is not None and not re.fullmatch(r"[!#-;=?-\[\]_a-z~]+", self.source):
            raise InvalidInput(
                f"source {short_repr(self.source)} is not a URI reference; "
                'write one such as "/billing", with spaces and accents percent-encoded'
            )
        if self.format in _DEFAULT_QUEUES:
            self._check_task()
        self._check_nothing_is_overridden()
        check_properties({**(self.properties or {}), "headers": self.headers})

    def _check_task(self) -> None:
        if self.task is None:
            raise InvalidInput(
                f'format {self.format!r} needs task = "NAME", as the worker has registered it'
            )
        check_json(self.args, "args")
        if self.format != "dramatiq":
            return
        if self.replies:
            raise InvalidInput("a Dramatiq worker never replies; remove replies = true")
        # The body names the queue too, and a wrong name there kills a worker's thread.
        if self.exchange:
            raise InvalidInput(
                f"exchange {short_repr(self.exchange)} cannot be used with Dramatiq; "
                "remove it, and give the queue's name as routing_key"
            )
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9._-]*", self.routing_key):
            raise InvalidInput(
                f"routing_key {short_repr(self.routing_key)} is not a Dramatiq queue's name; "
                "use letters, digits, '.', '_' and '-'"
            )

    def _check_nothing_is_overridden(self) -> None:
        for name in self.headers or ():
            if name.lower().startswith(HEADER_PREFIX) or name.lower() in _TRACE_HEADERS:
                raise InvalidInput(f"header {short_repr(name)} is set by Dispatcher; rename it")
            if self.format == "celery" and name in _CELERY_HEADERS:
                raise InvalidInput(
                    f"header {short_repr(name)} is part of Celery's protocol; rename it"
                )
        for name in self.properties or ():
            if self.replies and name in ("reply_to", "correlation_id"):
                raise InvalidInput(f"property {name} is set by replies = true; remove one of them")
            fixed = self.format in ("celery", "dramatiq", "cloudevents")
            if fixed and name in ("content_type", "content_encoding"):
                raise InvalidInput(f"property {name} is set by format {self.format!r}; remove it")


def _from_base64(text: object) -> bytes:
    try:
        if isinstance(text, str):
            return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        pass
    raise InvalidInput(
        f"body_base64 {short_repr(text)} is not Base64; encode it again, with padding"
    )
