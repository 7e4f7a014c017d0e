"""Finds the PostgreSQL schema that holds a store's tables, or makes one for a new store."""

from typing import Any

from psycopg.sql import SQL, Identifier

from dispatcher.common.errors import StoreRefused
from dispatcher.store.schema import VERSION_TABLE

DEFAULT_SCHEMA = "dispatcher"

_STORES = f"""SELECT nspname, pg_table_is_visible(pg_class.oid)
FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
WHERE relname = '{VERSION_TABLE}'"""
_RIGHTS = """SELECT
(SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = %s),
has_database_privilege(current_database(), 'CREATE'),
(SELECT nspname FROM pg_namespace
 WHERE nspname = current_schema() AND has_schema_privilege(oid, 'CREATE'))"""


def find_schema(cursor: Any, named: str | None, address: str) -> str | None:
    """Return the schema of the store, or None if there is no store.

    The first release made its tables wherever the search path led, and they stay there.
    """
    stores = dict(cursor.execute(_STORES, prepare=False).fetchall())
    if named is not None:
        return named if named in stores else None
    found = sorted(name for name, on_path in stores.items() if on_path or name == DEFAULT_SCHEMA)
    if len(found) > 1:
        raise StoreRefused(
            f"{address} has stores in the schemas {found[0]!r} and {found[1]!r}; "
            "say which to use by adding ?schema=NAME to the URL"
        )
    return found[0] if found else "public" if "public" in stores else None


def make_schema(cursor: Any, named: str | None, address: str) -> str:
    """Return the schema in which to create a store, having created it if necessary."""
    if (encoding := cursor.connection.info.parameter_status("server_encoding")) != "UTF8":
        raise StoreRefused(
            f"the database {address} has the encoding {encoding}, and a store needs UTF8; "
            "use a database made with `createdb --encoding UTF8 --template template0`"
        )
    wanted = named or DEFAULT_SCHEMA
    may_use, may_create, usable = cursor.execute(_RIGHTS, [wanted], prepare=False).fetchone()
    if may_use:
        return wanted
    if may_use is None and may_create:
        cursor.execute(SQL("CREATE SCHEMA {}").format(Identifier(wanted)), prepare=False)
        return wanted
    if named is None and usable is not None:
        return str(usable)
    role = Identifier(cursor.connection.info.user).as_string(cursor)
    schema = Identifier(wanted).as_string(cursor)
    fix = (
        f"CREATE SCHEMA {schema} AUTHORIZATION"
        if may_use is None
        else f"GRANT ALL ON SCHEMA {schema} TO"
    )
    raise StoreRefused(
        f"the role {role} may not create a store in {address}; "
        f"have the database's owner run: {fix} {role}"
    )
