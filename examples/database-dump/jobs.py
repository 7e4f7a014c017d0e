"""Try it: dispatcher dev schedule.toml jobs, and then dispatcher fire ops/dump --wait"""

import sqlite3
from contextlib import closing
from pathlib import Path
from zoneinfo import ZoneInfo

from consumers import Context, handler


@handler
def dump_database(context: Context, database: str, to: str) -> str:
    # Named for the day it was due, so a late or repeated run writes the same file.
    day = context.scheduled_for.astimezone(ZoneInfo("America/New_York")).date()
    target = Path(to, f"{day}.sql")
    target.parent.mkdir(exist_ok=True)
    partial = target.with_suffix(".partial")
    with closing(sqlite3.connect(database)) as source, partial.open("w", encoding="utf-8") as dump:
        dump.writelines(f"{line}\n" for line in source.iterdump())
    partial.replace(target)
    return str(target)
