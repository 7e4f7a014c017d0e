"""Workers' announcements, and the declaration that stands for each handler."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import starmap
from typing import NamedTuple

from sqlalchemy import case, select

from dispatcher.definitions.announcement import Announcement, DeclarationRow, read_announcement
from dispatcher.store.database.sql import BulkInsert, among, any_row, constant, param
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.definition_index import Relation
from dispatcher.store.nodes import LIVE_FOR
from dispatcher.store.schema import announcements, declarations, meta, nodes, references, triggers

_ALL = select(declarations)
_BY_KEY = _ALL.where(among(declarations.c.key, "keys"))
_PUT = BulkInsert(
    declarations,
    DeclarationRow._fields,
    lambda new: {name: new[name] for name in DeclarationRow._fields[1:]},
)


def every(tx: Transaction) -> dict[str, DeclarationRow]:
    return {row.key: row for row in starmap(DeclarationRow, tx.tuples(_ALL))}


def get(tx: Transaction, handlers: Iterable[str]) -> dict[str, DeclarationRow]:
    found = tx.tuples(_BY_KEY, keys=keys) if (keys := list(handlers)) else []
    return {row.key: row for row in starmap(DeclarationRow, found)}


def put(tx: Transaction, rows: Sequence[DeclarationRow]) -> None:
    tx.change_each(_PUT, rows)


_FIRED = select(references.c.owner).where(
    references.c.relation == constant(Relation.DECLARES),
    any_row(triggers.c.key == references.c.target),
)
_REFUSED = select(declarations.c.key).where(declarations.c.problem.is_not(None))


def fired_and_refused(tx: Transaction) -> tuple[list[str], list[str]]:
    """Name the handlers whose declared triggers exist, and those that have a problem."""
    return sorted(set(tx.column(_FIRED))), tx.column(_REFUSED)


class Announcer(NamedTuple):
    """A worker that announces declarations, and has not been seen to go."""

    id: str
    digest: str
    started_at: int
    # It is false for one that may only seem silent, because nobody was listening.
    is_live: bool


_HEARD_SINCE = select(meta.c.marker_at).scalar_subquery() - LIVE_FOR
_ANNOUNCERS = select(nodes.c.id, nodes.c.announces, nodes.c.started_at, nodes.c.heartbeat_at).where(
    nodes.c.present_at >= _HEARD_SINCE
)
_CREDITED = nodes.c.present_at + param("gap")
_CREDIT = (
    nodes.update()
    .where(nodes.c.present_at >= param("since"))
    .values(present_at=case((param("now") > _CREDITED, _CREDITED), else_=param("now")))
)
_DISMISS = nodes.update().where(nodes.c.present_at >= 0).values(present_at=None)


def announcers(tx: Transaction) -> list[Announcer]:
    """Silence is judged against the markers, which show that heartbeats could have arrived."""
    return [
        Announcer(worker, digest, started_at, heard_at >= tx.now - LIVE_FOR)
        for worker, digest, started_at, heard_at in sorted(tx.tuples(_ANNOUNCERS))
        # A heartbeat far in the future came from a wrong clock.
        if heard_at < tx.now + LIVE_FOR
    ]


def excuse_silence(tx: Transaction, since: int, gap: int) -> None:
    """No heartbeat could arrive for this long. After a long gap, each worker's time starts anew."""
    gap = gap if 3 * gap < LIVE_FOR else gap + LIVE_FOR
    tx.change(_CREDIT, since=since - LIVE_FOR, gap=gap, now=tx.now)


def dismiss_announcers(tx: Transaction) -> None:
    tx.change(_DISMISS)


_DIGESTS = among(announcements.c.digest, "digests")
_KNOWN = select(announcements.c.digest).where(_DIGESTS)
_CONTENTS = select(announcements).where(_DIGESTS)
_ADD = BulkInsert(announcements, ("digest", "content"))
_PRUNE = announcements.delete().where(
    announcements.c.digest.not_in(
        select(declarations.c.origin).where(declarations.c.origin.is_not(None))
    ),
    announcements.c.digest.not_in(select(nodes.c.announces).where(nodes.c.present_at >= 0)),
)


def known(tx: Transaction, digests: Iterable[str]) -> set[str]:
    return set(tx.column(_KNOWN, digests=list(digests)))


def contents(tx: Transaction, digests: Iterable[str]) -> dict[str, Announcement]:
    found = tx.tuples(_CONTENTS, digests=list(digests))
    return {digest: read_announcement(content) for digest, content in found}


def add_announcements(tx: Transaction, by_digest: Mapping[str, bytes]) -> None:
    tx.change_each(_ADD, sorted(by_digest.items()))


def prune_announcements(tx: Transaction) -> None:
    """Delete those that nothing refers to. A worker that returns is asked for its own again."""
    tx.change(_PRUNE)
