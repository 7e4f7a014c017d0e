"""The command that creates a store or upgrades its schema."""

from dispatcher.cli.options import Db, Json, open_scheduler
from dispatcher.cli.output import note, print_json, say


def migrate(db: Db = None, as_json: Json = False) -> None:
    """Create the store, or upgrade its schema.

    It is safe to interrupt, and to run again. Progress goes to standard error.

    Example: dispatcher migrate --db postgresql://app@db/app
    """
    with open_scheduler(db) as scheduler:
        before, after = scheduler.store.migrate(note)
        address = scheduler.store.database.address
    if as_json:
        print_json({"store": address, "before": before, "after": after})
    elif before is None:
        say(f"Created the store {address}, with schema version {after}.")
    elif before == after:
        say(f"The store {address} is up to date, with schema version {after}.")
    else:
        say(f"Upgraded the store {address} from schema version {before} to {after}.")
