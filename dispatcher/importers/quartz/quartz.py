"""Imports Quartz's jobs and triggers, from a file or from its database."""

from collections.abc import Mapping
from datetime import datetime

from dispatcher.common.errors import short_repr
from dispatcher.formats.publish import Publish
from dispatcher.importers.draft import Draft, Imported
from dispatcher.importers.quartz.entries import Entries
from dispatcher.importers.quartz.model import Host
from dispatcher.importers.quartz.properties import misfire_threshold
from dispatcher.importers.quartz.scheduling_data import read_scheduling_data
from dispatcher.importers.quartz.spring import read_spring
from dispatcher.importers.quartz.xml_tree import parse_xml
from dispatcher.schedules import parse_zone


def import_quartz(
    content: bytes,
    now: datetime,
    *,
    timezone: str | None = None,
    publish: str | None = None,
    properties: Mapping[str, str] | None = None,
) -> Imported:
    """Import a file. `timezone` is the host's. With `publish`, jobs send to that queue."""
    root = parse_xml(content)
    options = (now, timezone, publish, properties)
    if root.name == "beans":
        entries = _entries("Imported from Spring's beans for Quartz.", *options)
        entries.add(*read_spring(root, properties or {}, entries.host))
    elif root.name in ("job-scheduling-data", "quartz"):
        entries = _entries("Imported from Quartz's job-scheduling-data.", *options)
        entries.add(*read_scheduling_data(root, entries.host))
    else:
        raise root.fault(
            f"the root element is {short_repr(root.name)}; give Quartz's <job-scheduling-data>, "
            "or Spring's <beans>"
        )
    entries.draft.note(
        'Annotations aren\'t in the XML. For @DisallowConcurrentExecution add overlap = "wait", '
        "and for @PersistJobDataAfterExecution add persist_state = true."
        + ("" if publish is None else " Both need replies and a timeout.")
    )
    return entries.draft.finish()


def import_quartz_tables(
    url: str,
    now: datetime,
    *,
    prefix: str | None = None,
    scheduler: str | None = None,
    timezone: str | None = None,
    publish: str | None = None,
    properties: Mapping[str, str] | None = None,
) -> Imported:
    """Import what one scheduler keeps in a JDBC job store."""
    # This needs the extra `quartz`, which files don't.
    from dispatcher.importers.quartz.tables import add_from_tables

    entries = _entries("Imported from Quartz's tables.", now, timezone, publish, properties)
    add_from_tables(entries, url, "QRTZ_" if prefix is None else prefix, scheduler)
    return entries.draft.finish()


def _entries(
    title: str,
    now: datetime,
    timezone: str | None,
    publish: str | None,
    properties: Mapping[str, str] | None,
) -> Entries:
    if publish is not None:
        Publish.parse({"routing_key": publish})
    draft = Draft(title, now)
    host = Host(None if timezone is None else parse_zone(timezone), draft)
    return Entries(draft, host, publish, misfire_threshold(properties or {}))
