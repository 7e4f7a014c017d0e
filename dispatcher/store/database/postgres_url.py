"""Reads a PostgreSQL store's URL: how to connect, which schema it names, and how to show it."""

import re
from typing import Any, NamedTuple

from sqlalchemy import URL, make_url
from sqlalchemy.dialects.postgresql import psycopg as psycopg_dialect
from sqlalchemy.exc import ArgumentError

from dispatcher.common.errors import InvalidInput, short_repr

_DEFAULTS = {
    "connect_timeout": 5,
    "application_name": "dispatcher",
    "client_encoding": "UTF8",
    # Of several hosts, this picks the primary.
    "target_session_attrs": "read-write",
}
_HOST_LIST = re.compile(r"[^/]+//(?:[^@]*@)?([^/?@]*,[^/?@]*)(?:[/?][^@]*)?")
_HOST = re.compile(r"(?:\[([^\]]+)\]|([^:\[\]]+))(?::(\d+))?")
_SCHEMA = re.compile(r"(?!pg_)\w[\w$ -]{0,62}", re.ASCII)


class PostgresUrl(NamedTuple):
    # This has no password, so messages may show it.
    address: str
    settings: dict[str, Any]
    schema: str | None


def read_url(text: str, schema: str | None) -> PostgresUrl:
    """Raises ValueError or ArgumentError if the text is no URL."""
    # SQLAlchemy takes a list of hosts only as options.
    if listed := _HOST_LIST.fullmatch(text):
        url = _with_hosts(make_url(text[: listed.start(1)] + text[listed.end(1) :]), listed[1])
    else:
        url = make_url(text)
    schema = _chosen_schema(schema, url.query.get("schema"))
    dialect: Any = psycopg_dialect.dialect
    try:
        _, given = dialect().create_connect_args(url.difference_update_query(["schema"]))
    except ArgumentError:
        raise InvalidInput("db has a host or port option that cannot be read; mend it") from None
    shown = url.set(drivername="postgresql", query={"schema": schema} if schema else {})
    address = shown.render_as_string()
    if listed:
        address = shown.set(host="HOSTS").render_as_string().replace("HOSTS", listed[1], 1)
    return PostgresUrl(address, _DEFAULTS | given, schema)


def _with_hosts(url: URL, listed: str) -> URL:
    hosts, ports = [], []
    for each in listed.split(","):
        if not (found := _HOST.fullmatch(each)):
            raise ValueError("a host cannot be read")
        hosts.append(found[1] or found[2])
        ports.append(found[3] or "5432")
    return url.update_query_dict({"host": ",".join(hosts), "port": ",".join(ports)})


def _chosen_schema(given: object, in_url: object) -> str | None:
    if given is not None and in_url is not None and given != in_url:
        raise InvalidInput(
            f"schema is {short_repr(given)}, but the URL says {short_repr(in_url)}; give only one"
        )
    schema = in_url if given is None else given
    if schema is None or (isinstance(schema, str) and _SCHEMA.fullmatch(schema)):
        return schema
    raise InvalidInput(
        f"schema {short_repr(schema)} is not a valid name; "
        "use up to 63 letters, digits and underscores, and don't begin with pg_"
    )
