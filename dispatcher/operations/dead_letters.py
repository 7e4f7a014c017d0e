"""Keeps messages that could not be used, and lists, replays and purges them."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self
from uuid import UUID

from dispatcher.broker.interface import Message
from dispatcher.broker.properties import check_properties
from dispatcher.common.chunks import CHUNK
from dispatcher.common.errors import InvalidInput, NotFound, short_repr
from dispatcher.common.masking import masked_text
from dispatcher.common.models import without_none
from dispatcher.common.times import from_micros
from dispatcher.common.values import EMPTY_MAP, pack, readable, unpack
from dispatcher.formats.delayed_message import restored, storable_properties
from dispatcher.store import dead_letters
from dispatcher.store.database.transaction import Transaction
from dispatcher.store.dead_letters import DeadLetterRow
from dispatcher.store.ids import new_id

log = logging.getLogger("dispatcher")


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that could not be used. Only `get_dead_letter` fills in its properties and body."""

    id: str
    created_at: datetime
    # It was read from this queue, and a replay sends it there.
    queue: str
    reason: str
    # This is the run that the message carries or answers.
    run_id: str | None
    exchange: str
    routing_key: str
    size: int
    # A replay was asked for, and no scheduler has sent it yet.
    replaying: bool
    properties: Mapping[str, Any] | None = None
    body: bytes | None = None

    @property
    def text(self) -> str:
        """The body as text, with a backslash escape for each byte that is not UTF-8."""
        return (self.body or b"").decode(errors="backslashreplace")

    @classmethod
    def of(cls, row: DeadLetterRow) -> Self:
        """Make the record of a stored letter."""
        content = (restored(unpack(row.properties)), row.body) if row.properties else (None, None)
        facts = (row.queue, row.reason, row.run_id, row.exchange, row.routing_key, row.size)
        return cls(row.id, from_micros(row.created_at), *facts, bool(row.replaying), *content)


def keep(
    tx: Transaction, message: Message, queue: str, reason: str, run_id: str | None = None
) -> None:
    """Store a message as a dead letter. Nothing in a message can make this fail."""
    try:
        properties = pack(storable_properties(message))
        unpack(properties)
    except Exception:
        # The properties may be the message's very fault.
        properties = EMPTY_MAP
    letter_id, reason = new_id(tx.now), masked_text(reason, 2000)
    queue, exchange, key = (
        readable(str(name), 1000) for name in (queue, message.exchange, message.routing_key)
    )
    facts = (queue, reason, run_id, exchange, key, len(message.body))
    dead_letters.insert(
        tx, DeadLetterRow(letter_id, tx.now, *facts, False, properties, message.body)
    )
    log.error("a message from %s is kept as dead letter %s: %s", queue, letter_id, reason)


def _checked_id(letter: object) -> str:
    letter_id = getattr(letter, "id", letter)
    try:
        return str(UUID(str(letter_id).strip()))
    except ValueError:
        raise _missing(letter_id) from None


def _missing(letter_id: object) -> NotFound:
    return NotFound(
        f"there is no dead letter {short_repr(letter_id)}; "
        "take an id from `dispatcher dead-letters`"
    )


def listed(tx: Transaction, queue: str | None, after: object, limit: int) -> list[DeadLetter]:
    queue = None if queue is None else readable(str(queue), 1000)
    rows = dead_letters.page(tx, queue, None if after is None else _checked_id(after), limit)
    return list(map(DeadLetter.of, rows))


def get(tx: Transaction, letter: object) -> DeadLetter:
    if (row := dead_letters.whole(tx, _checked_id(letter))) is None:
        raise _missing(letter)
    return DeadLetter.of(row)


def chosen_ids(
    tx: Transaction, letters: Sequence[object], queue: str | None, every: bool
) -> Iterator[list[str]]:
    """Yield the ids of these letters, or of a queue's, or of every one, some at a time."""
    if [bool(letters), queue is not None, every].count(True) != 1:
        raise InvalidInput("say which dead letters are meant: give their ids, a queue, or all")
    if letters:
        ids = list(dict.fromkeys(map(_checked_id, letters)))
        for missing in set(ids) - {row.id for row in dead_letters.some(tx, ids)}:
            raise _missing(missing)
        yield ids
        return
    after = None
    while page := listed(tx, queue, after, CHUNK):
        yield [letter.id for letter in page]
        after = page[-1].id


def mend(
    tx: Transaction,
    letters: Sequence[object],
    body: bytes | None,
    headers: Mapping[str, Any] | None,
) -> None:
    """Replace a letter's body, or some of its headers. A header that is None is removed."""
    if len(letters) != 1 or not isinstance(body, bytes | None):
        raise InvalidInput("a new body or header is for one dead letter; give its id alone")
    letter = get(tx, letters[0])
    check_properties({"headers": without_none(headers or {})})
    properties = dict(letter.properties or {})
    properties["headers"] = without_none(properties.get("headers", {}) | dict(headers or {}))
    content = Message("", "", letter.body or b"" if body is None else body, properties)
    dead_letters.set_content(tx, letter.id, pack(storable_properties(content)), content.body)
