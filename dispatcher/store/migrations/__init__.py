"""Alembic migrations. Revisions are numbered, and never edited once released.

A revision's `upgrade()` is one short transaction. Long work belongs in `finish(begin, say)`, which
a revision may also have. That makes its own transactions, and must be safe to run any number of
times. CONTRIBUTING.md has the rules.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from sqlalchemy import Connection

from dispatcher.common.errors import StoreBusy
from dispatcher.store.database.transaction import Database
from dispatcher.store.schema import SCHEMA_VERSION, VERSION_TABLE

Begin = Callable[[], AbstractContextManager[Connection]]
Say = Callable[[str], None]

TRIES = 8
# This lets the work that queued behind one try go through before the next.
PAUSE_SECONDS = 2.0

# Alembic keeps the running migration in module globals.
_one_at_a_time = threading.Lock()


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep Alembic's many steps out of the log. An application's own migrations still show."""
    logger = logging.getLogger("alembic")
    if is_ours_to_set := logger.level == logging.NOTSET and not logger.isEnabledFor(logging.DEBUG):
        logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        if is_ours_to_set:
            logger.setLevel(logging.NOTSET)


# Importing it logs too.
with _quietly():
    from alembic import command
    from alembic.config import Config
    from alembic.runtime.migration import MigrationContext
    from alembic.script import ScriptDirectory


@_quietly()
def create(database: Database) -> None:
    """Create the store in one transaction, unless another process has just done so."""
    with database.for_migration() as connection:
        if not _version(connection):
            _upgrade(lambda: nullcontext(connection), lambda _: None, database.address, is_new=True)


@_quietly()
def upgrade(database: Database, say: Say) -> None:
    """Bring an existing store up to date, going on from wherever an earlier call stopped."""
    for tries_left in reversed(range(TRIES)):
        try:
            _upgrade(database.for_migration, say, database.address, is_new=False)
            return
        except StoreBusy as busy:
            if not tries_left:
                raise StoreBusy(
                    f"cannot migrate {database.address}: {busy}; "
                    "end that transaction, and run `dispatcher migrate` again"
                ) from None
            say(f"Waiting: {busy}.")
            time.sleep(PAUSE_SECONDS)


def _upgrade(begin: Begin, say: Say, address: str, is_new: bool) -> None:
    config = Config(attributes={"address": address, "is_new": is_new})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    revisions = {
        int(each.revision): each for each in ScriptDirectory.from_config(config).walk_revisions()
    }
    with begin() as connection:
        found = _version(connection)
    for version in range(found or 1, SCHEMA_VERSION + 1):
        with begin() as connection, _one_at_a_time:
            # Another process may be migrating too.
            if _version(connection) < version:
                config.attributes["connection"] = connection
                command.upgrade(config, revisions[version].revision)
        if version > found:
            say(f"Changed the tables to schema version {version}.")
        if finish := getattr(revisions[version].module, "finish", None):
            finish(begin, say)


def _version(connection: Connection) -> int:
    context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
    return int(context.get_current_revision() or 0)
