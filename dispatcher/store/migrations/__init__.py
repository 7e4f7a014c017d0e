"""Alembic migrations. Revisions are numbered, and never edited once released."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from sqlalchemy import Connection

from dispatcher.store.schema import VERSION_TABLE

# Alembic keeps the running migration in module globals.
_one_at_a_time = threading.Lock()


def upgrade(connection: Connection, only_if_empty: bool) -> int:
    """Bring the schema up to date within the caller's transaction, and return its version."""
    if not (only_if_empty and _version(connection)):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
        with _one_at_a_time:
            command.upgrade(config, "head")
    return _version(connection)


def _version(connection: Connection) -> int:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return int(context.get_current_revision() or 0)
