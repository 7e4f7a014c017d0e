"""The reference page of the HTTP API, made from its OpenAPI document."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from fastapi import APIRouter, Request, Response

from dispatcher.web.pages.rendering import page
from dispatcher.web.rights import needs
from dispatcher.web.urls import prefix

router = APIRouter()

Schema = dict[str, Any]

_FORMATS = {"date-time": "instant", "binary": "bytes"}
_BOUNDS = {"minimum": "from {:,.0f}", "maximum": "up to {:,.0f}", "maxItems": "(at most {:,})"}


class Field(NamedTuple):
    """A parameter, or a field of a body or an answer. `record` names a type that has fields."""

    name: str
    type: str
    record: str | None
    is_required: bool
    default: str | None
    description: str


class Record(NamedTuple):
    """An object's fields. Only in a request can one be required, or have a default."""

    description: str
    fields: list[Field]
    is_input: bool


class Route(NamedTuple):
    """All that the page says of one route. `answer` is None if that is plain text."""

    id: str
    method: str
    path: str
    description: str
    roles: list[str]
    # They are grouped by their place: path, query or header.
    parameters: dict[str, list[Field]]
    body: Record | None
    answer: Record | None
    paging: str | None
    example: str


@router.get("/reference")
@needs("nothing")
def reference(request: Request) -> Response:
    api = Reference(request.app.openapi())
    groups = api.routes(f"{request.url.scheme}://{request.url.netloc}{prefix(request)}")
    return page(request, "reference.html", live=False, groups=groups, records=api.records())


class Reference:
    """Reads an OpenAPI document."""

    def __init__(self, document: Schema) -> None:
        self._paths = document["paths"]
        self._schemas: dict[str, Schema] = document["components"]["schemas"]
        self._mentioned: set[str] = set()

    def routes(self, address: str) -> dict[str, list[Route]]:
        """Return the routes by their tag, with examples for a server at this address."""
        groups = defaultdict(list)
        for path, methods in self._paths.items():
            for method, stated in methods.items():
                route = self._route(address, method.upper(), path, stated)
                groups[stated.get("tags", ["other"])[0]].append(route)
        return groups

    def records(self) -> dict[str, Record]:
        """Return the types that the routes' fields have mentioned, and those that they mention."""
        found: dict[str, Record] = {}
        while unread := self._mentioned - found.keys():
            found |= {name: self._record(self._schemas[name]) for name in unread}
        return dict(sorted(found.items()))

    def _route(self, address: str, method: str, path: str, stated: Schema) -> Route:
        parameters = defaultdict(list)
        for each in stated.get("parameters", ()):
            field = self._field(each["name"], each["schema"], each["required"])
            # A parameter can be left out, but it can't be null.
            parameters[each["in"]].append(field._replace(type=field.type.removesuffix(" or null")))
        body = self._content(stated.get("requestBody", {}))
        answer = self._content(next(v for k, v in stated["responses"].items() if k[0] == "2"))
        paging = None
        if answer and "next" in answer.get("properties", ()):
            paging = "Everything comes in one answer, so `next` is always null."
            if any(each.name == "after" for each in parameters.get("query", ())):
                paging = "For the following page, send `next` as `after`. On the last, it is null."
        return Route(
            stated["operationId"],
            method,
            path,
            stated.get("description") or f"{stated['summary'].capitalize()}.",
            stated.get("x-roles", []),
            parameters,
            None if body is None else self._record(body),
            None if answer is None else self._answer(answer),
            paging,
            self._curl(method, address, path, stated.get("parameters", []), body),
        )

    def _content(self, message: Schema) -> Schema | None:
        found = message.get("content", {}).get("application/json")
        return None if found is None else self._followed(found["schema"])

    def _followed(self, schema: Schema) -> Schema:
        return self._schemas[_name(schema)] if "$ref" in schema else schema

    def _record(self, schema: Schema, opening: str = "") -> Record:
        required = schema.get("required", ())
        fields = [
            self._field(opening + name, each, name in required)
            for name, each in schema.get("properties", {}).items()
        ]
        # Only the bodies of requests refuse further fields.
        is_input = schema.get("additionalProperties") is False
        return Record(schema.get("description", ""), fields, is_input)

    def _answer(self, schema: Schema) -> Record:
        """A listing is about its items, so their fields are given in place."""
        item = self._followed(schema.get("properties", {}).get("items", {}).get("items", {}))
        own = self._record(schema)
        return own._replace(fields=own.fields + self._record(item, "items[].").fields)

    def _field(self, name: str, schema: Schema, is_required: bool) -> Field:
        record = next(self._records_in(schema), None)
        self._mentioned.update(self._records_in(schema))
        default = None if schema.get("default") in (None, "") else json.dumps(schema["default"])
        description = schema.get("description", "")
        return Field(name, self._type(schema), record, is_required, default, description)

    def _records_in(self, schema: Schema) -> Iterator[str]:
        if "$ref" in schema and "properties" in self._followed(schema):
            yield _name(schema)
        for part in (*schema.get("anyOf", ()), schema.get("items"), _values(schema)):
            yield from self._records_in(part) if part else ()

    def _type(self, schema: Schema) -> str:
        if "properties" in self._followed(schema):
            # Pydantic adds this to an answer's type if a request's has the same name.
            return _name(schema).removesuffix("-Output")
        schema = self._followed(schema)
        if "anyOf" in schema:
            words = " or ".join(map(self._type, schema["anyOf"]))
        elif "enum" in schema or "const" in schema:
            words = " or ".join(map(json.dumps, schema.get("enum") or [schema["const"]]))
        elif schema.get("items"):
            words = f"list of {self._type(schema['items'])}"
        elif values := _values(schema):
            words = f"object of {self._type(values)}"
        else:
            words = _FORMATS.get(schema.get("format", "")) or schema.get("type", "any")
        bounds = (form.format(schema[name]) for name, form in _BOUNDS.items() if name in schema)
        return " ".join((words, *bounds))

    def _curl(
        self, method: str, address: str, path: str, parameters: list[Schema], body: Schema | None
    ) -> str:
        query = {}
        for each in parameters:
            if each["required"] or "examples" in each["schema"]:
                value = self._example(each["schema"], each["name"])
                text = value if isinstance(value, str) else json.dumps(value)
                if each["in"] == "path":
                    path = path.replace(f"{{{each['name']}}}", quote(text, safe="/*"))
                elif each["in"] == "query":
                    query[each["name"]] = text
        url = address + path + (f"?{urlencode(query, safe='/:*')}" if query else "")
        lines = [
            f"curl {f'-X {method} ' * (method != 'GET')}{shlex.quote(url)}",
            '-H "Authorization: Bearer $DISPATCHER_WEB_TOKEN"',
        ]
        if body is not None:
            content = shlex.quote(json.dumps(self._example(body, "body")))
            lines += ["-H 'Content-Type: application/json'", f"-d {content}"]
        return " \\\n  ".join(lines)

    def _example(self, schema: Schema, name: str) -> Any:
        """An object's example has its required fields, and those that state an example."""
        schema = self._followed(schema)
        if "examples" in schema:
            return schema["examples"][0]
        if "properties" not in schema:
            return name.upper()
        return {
            field: self._example(each, field)
            for field, each in schema["properties"].items()
            if field in schema.get("required", ()) or "examples" in each
        }


def _name(schema: Schema) -> str:
    return str(schema["$ref"].rpartition("/")[2])


def _values(schema: Schema) -> Schema | None:
    values = schema.get("additionalProperties")
    return values if isinstance(values, dict) else None
